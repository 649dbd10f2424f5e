// Asks a world's invariants about a schedule's end, unless they have been asked about the same before.
import { inspect, types } from "node:util";
import { fullAnswerOf } from "../core/answer.js";
import { messageOf, SkaldError } from "../core/errors.js";
import { toStoredText } from "../core/json-form.js";
import { clonePayload, isMap, type Payload } from "../core/payload.js";
import type { SagaState } from "../core/state.js";
import type { Outcome, World } from "./check.js";
import { onceEach } from "./decision-memory.js";
import type { Stage } from "./stage.js";
import type { WorldCalls } from "./world-memory.js";

export async function brokenInvariants({ players, world, calls }: Stage): Promise<readonly string[]> {
  const states = players.map(({ saga }) => saga.state);
  const known = causeOf(states, calls);
  if (calls.recalls || (calls.defers && calls.knows(known))) return calls.recall(known);
  await calls.catchUp();
  // Schedules share their states, and invariants may sort or empty what they are given.
  const outcomes = states.map((state) => clonePayload(outcomeOf(state) as Outcome & Payload));
  const problems = await ask(
    world,
    outcomes.map((outcome) => watched(outcome, calls)),
  );
  calls.record(causeOf(states, calls), problems, problems, false);
  return problems;
}

function outcomeOf(state: SagaState): Outcome {
  return { ...fullAnswerOf(state), input: state.input };
}

const textsOf = onceEach((state: SagaState) => {
  const { startedAt, endedAt, failure, ...rest } = outcomeOf(state);
  return {
    rest: toStoredText([rest, failure !== undefined]),
    times: `${startedAt} ${endedAt}`,
    failure: toStoredText([failure]),
  };
});

/** Times and failures differ most among schedules, so they count only for invariants that have been seen to read them. */
function causeOf(states: readonly SagaState[], { dependence, readsFailures }: WorldCalls): string {
  const told = states
    .map(textsOf)
    .map(({ rest, times, failure }) => `${rest} ${dependence.clock ? times : ""} ${readsFailures ? failure : ""}`);
  return `judge ${told}`;
}

function watched(outcome: Outcome, calls: WorldCalls): Outcome {
  const plain = { ...outcome };
  for (const name of ["startedAt", "endedAt", "failure"] as const) {
    if (name === "failure" && !plain.failure) continue;
    const get = (): unknown => {
      if (name === "failure") calls.recordFailureRead();
      else calls.read.clock = true;
      return plain[name];
    };
    Object.defineProperty(outcome, name, { get });
  }
  // So that a log shows values, not getters.
  return Object.defineProperty(outcome, inspect.custom, { value: () => ({ ...outcome }) });
}

async function ask(world: World, outcomes: readonly Outcome[]): Promise<readonly string[]> {
  let found: unknown;
  try {
    found = await world.invariants(outcomes);
  } catch (error) {
    return [messageOf(error)];
  }
  if (found === undefined) return [];
  if (found instanceof Error) return [messageOf(found)];
  // A set of problems, or a generator's, is as good as a list.
  if (typeof found === "object" && found !== null && Symbol.iterator in found && !types.isMap(found)) {
    return Array.from(found as Iterable<unknown>, (each) => (isMap(each) ? inspect(each) : String(each)));
  }
  // `() => expect(a).toBe(b)` returns Chai's own object under Vitest, although its type is void.
  if (typeof found === "object" && found !== null && "__flags" in found) return [];
  const what = found === null ? "null" : typeof found === "object" ? "an object" : `a ${typeof found}`;
  throw new SkaldError("invalid", `invariants must throw, return a list of problems, or return nothing, not ${what}`);
}
