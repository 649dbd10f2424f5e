// The audit, and the release of held partitions.
import { z } from "zod";
import type { Bus } from "../../../transport/bus.js";
import { audit } from "../../audit/audit.js";
import { findHeld } from "../../held.js";
import { planRelease, type Released, type ReleasePlan, release } from "../../release.js";
import { Previews } from "./previews.js";
import { requiredReason, route, text } from "./route.js";

const maxFindings = 500;
const maxForgottenShown = 5;

export function auditRoutes(bus: Bus, by: string) {
  const previews = new Previews<ReleasePlan & { readonly released: Map<number, Released> }>();
  return {
    "GET held": () => findHeld(bus),
    "GET audit": async () => ({ ...(await audit(bus, { limit: maxFindings })), at: Date.now() }),
    "POST release-plan": route(z.object({ partition: z.number().int().optional(), without: text }), async (input) => {
      const planned = await planRelease(bus, input.partition ?? "all", input.without?.split(/[\s,]+/));
      const partitions = planned.partitions.map(({ partition, message, forgotten }) => ({
        partition,
        message,
        count: forgotten.length,
        forgotten: forgotten.slice(0, maxForgottenShown),
      }));
      const { notChecked, otherFindings } = planned;
      return { plan: previews.add({ ...planned, released: new Map() }), partitions, notChecked, otherFindings };
    }),
    "POST release": route(z.object({ plan: z.string(), reason: requiredReason }), ({ plan, reason }) =>
      previews.apply(plan, async ({ partitions, witnessed, released }) => {
        for (const each of partitions.filter(({ partition }) => !released.has(partition))) {
          released.set(each.partition, await release(bus, each, { by, reason, witnessed }));
        }
        return [...released.values()];
      }),
    ),
  };
}
