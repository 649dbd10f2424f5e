// Judges a schedule once nothing is left to happen.
import { fullAnswerOf } from "../core/answer.js";
import { isQueued } from "../core/key-queue.js";
import { brokenInvariants } from "./invariants.js";
import type { Player } from "./player.js";
import type { SimulatedEvents } from "./simulated-events.js";
import type { SimulatedNetwork } from "./simulated-network.js";
import type { Stage } from "./stage.js";
import type { Story } from "./story.js";

export interface Result {
  readonly story: Story;
  readonly problems: readonly string[];
  /** A saga or an event is stuck because the barrier would not reuse an old key. That is safe, but needs a person. */
  readonly needsOperator: boolean;
}

type Judged = Player & { readonly network: SimulatedNetwork };

export async function judge(stage: Stage, members: readonly Judged[], events: SimulatedEvents): Promise<Result> {
  const { story, coverage, isCalm } = stage;
  if (stage.problem !== undefined) return { story, problems: [stage.problem], needsOperator: false };
  const problems = events.problems;
  let needsOperator = events.hasLetters && problems.length === 0;
  for (const member of members) {
    const { saga, definition, entrant, oracle, network } = member;
    const { id, status, step = "", reason, failure } = fullAnswerOf(saga.state);
    coverage.record(member);
    problems.push(...oracle.breaches(definition, saga.state).map((breach) => `${id} breaks the promise: ${breach}`));
    if (saga.state.end) problems.push(...network.lastingExceptions);
    if (failure?.code === "timedOut" && isCalm && !entrant.mayTimeOut) {
      const advice = saga.letters.some(({ reasonCode }) => reasonCode === "queued")
        ? "Its command's limit left it no turn, so raise that limit or the step's timeout"
        : "Give the case its signals, or the world a finishPending";
      problems.push(
        `${id} neither completes nor is rejected, although nothing has gone wrong: it times out at ${failure.step}. ` +
          `${advice}. If this is meant, set mayTimeOut in the case.`,
      );
    }
    // One that is still queued waits for a stuck saga, which is judged for itself.
    if (saga.state.end || isQueued(saga.state)) continue;
    const told = saga.letters.some((letter) => letter.step === step && letter.next === "operator");
    // A key also grows old while its handler keeps throwing, and that is the handler's bug.
    const errors = network.errors.get(step) ?? [];
    const ownError = errors.findLast(({ code }) => code !== "keyExpired")?.describe();
    if (status !== "stuck" || !told) {
      problems.push(`${id} is ${status} at ${step}, with nothing to do and no dead letter`);
    } else if (errors.length > 0 && ownError === undefined && !isCalm) needsOperator = true;
    else problems.push(`${id} stays stuck at ${step} after every fault has healed and a retry: ${ownError ?? reason}`);
  }
  if (problems.length === 0 && !needsOperator) problems.push(...(await brokenInvariants(stage)));
  return { story, problems, needsOperator };
}
