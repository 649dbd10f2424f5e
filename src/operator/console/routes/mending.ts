// Requests to sagas, singly and in bulk.
import { z } from "zod";
import { createClient } from "../../../client/client.js";
import { SkaldError } from "../../../core/errors.js";
import { sagaKey } from "../../../core/names.js";
import type { Bus } from "../../../transport/bus.js";
import { explain } from "../../explain.js";
import { readJournal } from "../../journal.js";
import { mendAll, mendOne, planMending, type Remedy, type Target } from "../../mend.js";
import { afterRepeat, groupMended, type Mended, mendedFrom, mendedTone, mendedWords } from "../../mended.js";
import { type StepOffer, stepOffers } from "../../offers.js";
import { Previews } from "./previews.js";
import { payloadIn, route, SagaInput, text } from "./route.js";
import { FilterInput, filterOf } from "./sagas.js";

const maxNamedPerGroup = 20;

const Type = z.enum(["retry", "resolve", "cancel", "abandon"]);
const Details = z.object({
  requestId: text,
  reason: text,
  verdict: z.enum(["done", "failed"]).optional(),
  output: text,
  undoing: z.boolean().optional(),
});
const Signal = SagaInput.extend({ name: z.string(), requestId: z.string(), data: text, reason: text });

interface Bulk {
  readonly type: Remedy["type"];
  readonly step?: string;
  readonly targets: readonly Target[];
  /** The latest for each saga. Sent again, the action goes only to those that have not taken it. */
  readonly results: Map<string, Mended>;
}

export function mendingRoutes(bus: Bus, by: string) {
  const previews = new Previews<Bulk>();
  return {
    "POST mend": route(SagaInput.extend({ type: Type, step: text, ...Details.shape }), async (input) => {
      const mended = mendedFrom(await mendOne(bus, input.saga, input.id, remedyOf(by, input, input)));
      return { ...mended, words: mendedWords(input.type, mended), tone: mendedTone(mended) };
    }),
    "POST signal": route(Signal, async ({ saga, id, name, requestId, data, reason }) => {
      const signal = { name, signalId: requestId, data: payloadIn(data, "data"), by, reason };
      const { status } = await createClient(bus, { retryFor: "15s" }).signal(saga, id, signal);
      return { status };
    }),
    "POST plan": route(FilterInput.extend({ type: Type }), async ({ type, ...input }) => {
      const filter = filterOf(input);
      const { targets, groups, passedOver } = await planMending(bus, type, filter);
      const plan = previews.add({ type, step: filter.step, targets, results: new Map() });
      const [first] = targets;
      const offer = first && type === "resolve" ? await offerFor(bus, first) : undefined;
      return { plan, count: targets.length, groups, passedOver, first, offer };
    }),
    "GET progress": route(z.object({ plan: z.string() }), async ({ plan }) => ({
      answered: previews.get(plan).results.size,
    })),
    "POST apply": route(Details.extend({ plan: z.string() }), ({ plan, ...details }) =>
      previews.apply(plan, async (bulk) => {
        const { type, targets, results } = bulk;
        const remedy = remedyOf(by, bulk, { ...details, requestId: details.requestId ?? plan });
        const earlier = new Map(results);
        for (const [key, { error }] of earlier) if (error) results.delete(key);
        const left = targets.filter(({ saga, id }) => !results.has(sagaKey(saga, id)));
        await mendAll(bus, left, remedy, (mended) => {
          const key = sagaKey(mended.saga, mended.id);
          results.set(key, afterRepeat(earlier.get(key), mended));
        });
        const all = [...results.values()];
        const groups = groupMended(type, all).map(({ sagas, ...group }) => ({
          ...group,
          count: sagas.length,
          sagas: sagas.slice(0, maxNamedPerGroup).map(({ saga, id }) => ({ saga, id })),
        }));
        return { count: all.length, failed: all.filter(({ error }) => error).length, groups };
      }),
    ),
  };
}

function remedyOf(by: string, { type, step }: Pick<Bulk, "type" | "step">, details: z.infer<typeof Details>): Remedy {
  const { requestId, reason, verdict, output, undoing } = details;
  const request = { step, by, reason, requestId };
  if (type === "cancel" || type === "abandon") return { type, by, reason, requestId };
  if (type === "retry") return { type, ...request };
  if (!verdict || !reason?.trim()) throw new SkaldError("invalid", "a resolve needs a verdict and a reason");
  if (verdict === "failed" && output !== undefined) throw new SkaldError("invalid", "a failed step has no output");
  return { type, verdict, output: payloadIn(output, "output"), undoing, ...request };
}

/** The sagas of a plan are stuck at one op of one step, so the first speaks for all. */
async function offerFor(bus: Bus, { saga, id, stuckSteps }: Target): Promise<StepOffer> {
  const offers = stepOffers(await explain(bus, await readJournal(bus, saga, id)));
  const offer = offers.find(({ step }) => stuckSteps.includes(step));
  if (!offer) throw new SkaldError("conflict", "the sagas have moved on meanwhile: try again");
  return offer;
}
