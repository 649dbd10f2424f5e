// Erasing one ended saga, or all that have a ref.
import { z } from "zod";
import { createClient } from "../../../client/client.js";
import type { Bus } from "../../../transport/bus.js";
import { listSagas } from "../../list.js";
import { endedStatuses } from "../../statuses.js";
import { requiredReason, route, SagaInput, text } from "./route.js";

const maxPreviewed = 500;

const Ref = z.object({ ref: z.string(), saga: text });

export function erasureRoutes(bus: Bus, by: string) {
  const client = createClient(bus, { retryFor: "15s" });
  return {
    "GET erasable": route(Ref, async (filter) => {
      const [ended, live] = await Promise.all([
        listSagas(bus, { ...filter, statuses: endedStatuses }, maxPreviewed),
        listSagas(bus, filter, 0),
      ]);
      return {
        ended: ended.rows.map(({ saga, id }) => ({ saga, id })),
        more: ended.next !== undefined,
        live: live.groups.reduce((sum, { count }) => sum + count, 0),
      };
    }),
    "POST erase": route(SagaInput.extend({ reason: requiredReason }), ({ saga, id, reason }) =>
      client.erase(saga, id, { by, reason }),
    ),
    "POST erase-ref": route(Ref.extend({ reason: requiredReason }), ({ reason, ...target }) =>
      client.erase(target, { by, reason }),
    ),
  };
}
