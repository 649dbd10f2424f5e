// Lists of sagas, and one saga.
import { z } from "zod";
import { toMs } from "../../../core/duration.js";
import { SkaldError } from "../../../core/errors.js";
import type { SagaEvent } from "../../../core/events.js";
import type { Bus } from "../../../transport/bus.js";
import { explain } from "../../explain.js";
import { findSagas } from "../../find.js";
import { readJournal } from "../../journal.js";
import { type Filter, listSagas } from "../../list.js";
import { offersFor } from "../../offers.js";
import { readShape } from "../../shapes.js";
import { allStatuses, endedStatuses } from "../../statuses.js";
import type { StepView } from "../../steps.js";
import { lineOf } from "../../timeline.js";
import { mostUrgentFirst } from "../../urgency.js";
import { pageSize, payloadText, reveal, route, SagaInput, text } from "./route.js";

/** A longer payload is fetched when it is unfolded, and not at each refresh. */
const maxPayloadLength = 2000;
/** So few items are all shown, in their own order. */
const maxUnsortedItems = 4;

const Read = SagaInput.extend({ reveal });

export const FilterInput = z.object({
  status: z.enum([...allStatuses, "all"]).optional(),
  saga: text,
  step: text,
  ref: text,
  olderThan: text,
});

export function filterOf({ status, saga, step, ref, olderThan }: z.infer<typeof FilterInput>): Filter {
  const statuses = status === "all" ? allStatuses : status && [status];
  const olderThanMs = olderThan === undefined ? undefined : toMs(olderThan, "the age");
  // The counters count each saga once, and each opens the list of those that it has counted.
  return { statuses, stalledApart: true, saga, step: step?.trim(), ref, olderThanMs };
}

export function sagaRoutes(bus: Bus) {
  return {
    "GET sagas": route(FilterInput.extend({ after: text }), async ({ after, ...input }) => {
      const filter = filterOf({ ...input, status: input.status ?? (input.ref === undefined ? undefined : "all") });
      const asked = await listSagas(bus, filter, pageSize, after);
      const first = after === undefined || asked.rows.length === 0;
      const listing = after !== undefined && first ? await listSagas(bus, filter, pageSize) : asked;
      const idle = listing.rows.length === 0 && Object.values(input).every((value) => value === undefined);
      const recent = idle ? (await listSagas(bus, { statuses: endedStatuses }, pageSize)).rows : [];
      return { ...listing, first, recent };
    }),
    "GET saga": route(Read, async ({ saga, id, reveal }) => {
      const journal = await readJournal(bus, saga, id, { reveal });
      const explanation = await explain(bus, journal);
      const { steps, output, failure, exposed: _, ...rest } = explanation;
      return {
        ...rest,
        masked: journal.masked,
        output: payloadText(output),
        failure: failure && { ...failure, data: payloadText(failure.data) },
        steps: steps.map(withUrgentItemsFirst),
        offers: offersFor(explanation),
        timeline: journal.events.map(timelineEntry),
      };
    }),
    "GET payload": route(Read.extend({ seq: z.coerce.number().int().min(1) }), async ({ saga, id, seq, reveal }) => {
      const event = (await readJournal(bus, saga, id, { reveal })).events[seq - 1];
      if (!event) throw new SkaldError("notFound", `the journal has no event ${seq}`);
      return { payload: payloadText(lineOf(event).payload) };
    }),
    "GET shape": route(SagaInput.extend({ step: z.string() }), async ({ saga, id, step }) => ({
      shape: await readShape(bus, saga, id, step),
    })),
    "GET find": route(z.object({ id: z.string() }), ({ id }) => findSagas(bus, id)),
  };
}

function timelineEntry(event: SagaEvent, index: number) {
  const { sentence: _, payload, ...line } = lineOf(event);
  const json = payloadText(payload);
  const cut = json !== undefined && json.length > maxPayloadLength;
  return { ...line, seq: index + 1, payload: json?.slice(0, maxPayloadLength), cut };
}

function withUrgentItemsFirst(view: StepView): StepView {
  const steps = view.steps?.map(withUrgentItemsFirst);
  const sorts = steps?.[0]?.kind === "item" && steps.length > maxUnsortedItems;
  return { ...view, steps: sorts ? mostUrgentFirst(steps) : steps };
}
