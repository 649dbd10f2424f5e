// What the console's page may ask. Each route is one call into src/operator.
import { randomUUID } from "node:crypto";
import { z } from "zod";
import { countEventLetters } from "../../choreography/streams/letters.js";
import { toMs } from "../../core/duration.js";
import { SkaldError } from "../../core/errors.js";
import { type Json, toPayload } from "../../core/json.js";
import { fromJsonText, toJsonText } from "../../core/json-form.js";
import { parse } from "../../core/schema.js";
import type { Listed } from "../../persistence/selection.js";
import type { Bus } from "../../transport/bus.js";
import { explain } from "../explain.js";
import { checkHealth } from "../health.js";
import { readJournal } from "../journal.js";
import { listLetters } from "../letters.js";
import { type Filter, listSagas } from "../list.js";
import { mendAll, mendOne, operatorName, planMending, type Remedy } from "../mend.js";
import { actorTrees } from "../processes.js";
import { allStatuses } from "../statuses.js";
import { readDefinitions } from "../stored.js";
import { lineOf } from "../timeline.js";
import { Activity } from "./activity.js";

export type Route<Answer = unknown> = (input: unknown) => Promise<Answer>;

type Routes = ReturnType<typeof createRoutes>;

/** What each route answers. The page is compiled against this. */
export type Answers = { [Name in keyof Routes]: Awaited<ReturnType<Routes[Name]>> };

const pageSize = 50;
const maxPayloadLength = 2000;
const maxErrorsShown = 20;
const keptPlans = 4;

const text = z.string().optional();
const FilterInput = z.object({
  status: z.enum([...allStatuses, "all"]).optional(),
  saga: text,
  step: text,
  ref: text,
  olderThan: text,
  after: text,
});
const SagaInput = z.object({ saga: z.string(), id: z.string() });
const Type = z.enum(["retry", "resolve", "cancel", "abandon"]);
const Details = z.object({ reason: text, verdict: z.enum(["done", "failed"]).optional(), output: text });

function route<S extends z.ZodType, Answer>(schema: S, handle: (input: z.infer<S>) => Promise<Answer>): Route<Answer> {
  return async (input) => handle((await parse(schema, input as Json, "request")) as z.infer<S>);
}

function filterOf({ status, saga, step, ref, olderThan }: z.infer<typeof FilterInput>): Filter {
  const statuses = status === "all" ? allStatuses : status && [status];
  return { statuses, saga, step, ref, olderThanMs: olderThan === undefined ? undefined : toMs(olderThan, "the age") };
}

/** By method and path. */
export function createRoutes(bus: Bus, signal: AbortSignal, by = operatorName()) {
  const activity = new Activity(bus, signal);
  // A bulk action touches the sagas that were previewed, not those that match by the time that it is confirmed.
  const plans = new Map<string, { type: Remedy["type"]; step?: string; targets: readonly Listed[] }>();
  const remedyOf = (type: Remedy["type"], step: string | undefined, details: z.infer<typeof Details>): Remedy => {
    const { reason, verdict, output } = details;
    const author = { by: `${by} (console)`, reason };
    if (type !== "resolve") return { type, step, ...author };
    if (!verdict || !reason?.trim()) throw new SkaldError("invalid", "a resolve needs a verdict and a reason");
    return { type, step, verdict, output: output === undefined ? undefined : outputIn(output), ...author };
  };
  return {
    "GET health": () => checkHealth(bus),
    "GET activity": async () => activity.report(),
    "GET actors": () => actorTrees(bus),
    "GET sagas": route(FilterInput, (input) => {
      const status = input.status ?? (input.ref === undefined ? undefined : "all");
      return listSagas(bus, filterOf({ ...input, status }), pageSize, input.after);
    }),
    "GET saga": route(SagaInput, async ({ saga, id }) => {
      const journal = await readJournal(bus, saga, id);
      const timeline = journal.events
        .map(lineOf)
        .map(({ sentence, ...line }) => ({ ...line, payload: excerpt(line.payload) }));
      return { ...(await explain(bus, journal)), timeline };
    }),
    "GET find": route(SagaInput.partial({ saga: true }), ({ saga, id }) => find(bus, saga, id)),
    "GET letters": route(z.object({ open: text, page: z.coerce.number().int().min(0).default(0) }), async (input) => {
      const [letters, ofEvents] = await Promise.all([
        listLetters(bus, { open: input.open !== undefined }),
        countEventLetters(bus),
      ]);
      const from = input.page * pageSize;
      return { letters: letters.slice(from, from + pageSize), from, total: letters.length, ofEvents };
    }),
    "POST mend": route(SagaInput.extend({ type: Type, step: text, ...Details.shape }), (input) =>
      mendOne(bus, input.saga, input.id, remedyOf(input.type, input.step, input)),
    ),
    "POST plan": route(FilterInput.extend({ type: Type }), async (input) => {
      const { targets, groups, passedOver } = await planMending(bus, input.type, filterOf(input));
      const plan = randomUUID();
      plans.set(plan, { type: input.type, step: input.step, targets });
      for (const old of [...plans.keys()].slice(0, -keptPlans)) plans.delete(old);
      return { plan, count: targets.length, groups, passedOver, reason: targets[0]?.reason };
    }),
    "POST apply": route(Details.extend({ plan: z.string() }), async (input) => {
      const plan = plans.get(input.plan);
      if (!plan) throw new SkaldError("tooLate", "this preview has been used or replaced: make a new one");
      const remedy = remedyOf(plan.type, plan.step, input);
      plans.delete(input.plan);
      const results = await mendAll(bus, plan.targets, remedy);
      const failed = results.filter(({ error }) => error);
      return { count: results.length, failed: failed.length, errors: failed.slice(0, maxErrorsShown) };
    }),
  } satisfies Record<string, Route>;
}

/** An output comes as the text that was typed, since a browser would round a long integer. */
function outputIn(typed: string): Json {
  try {
    return toPayload(fromJsonText(typed.trim()), "the output");
  } catch (error) {
    throw error instanceof SyntaxError
      ? new SkaldError("invalid", `The output is not valid JSON: ${error.message}`)
      : error;
  }
}

function excerpt(payload: Json | undefined): string | undefined {
  const json = payload === undefined ? undefined : toJsonText(payload);
  return json && json.length > maxPayloadLength ? `${json.slice(0, maxPayloadLength)}…` : json;
}

/** The names of the sagas that have this id. */
async function find(bus: Bus, saga: string | undefined, id: string): Promise<string[]> {
  const names = saga ? [saga] : new Set([...(await readDefinitions(bus)).values()].map((entry) => entry.saga));
  const found: string[] = [];
  for (const name of names) {
    try {
      found.push((await readJournal(bus, name, id)).saga);
    } catch (error) {
      if (!(error instanceof SkaldError && error.code === "notFound")) throw error;
    }
  }
  return found;
}
