// One attempt of a handler, for a command or an event, with the crashes and freezes that can strike inside it.
import { inspect } from "node:util";
import type { Checkpoint, HandleOptions } from "../participants/barrier/barrier.js";
import type { Participant } from "../participants/implement.js";
import type { FaultKind } from "./faults.js";
import type { Subject } from "./player.js";
import type { Stage } from "./stage.js";

export interface Attempt<Result> {
  readonly subject: Subject;
  readonly participant: Participant;
  /** In the story's words, such as "run payment". */
  readonly what: string;
  /** Absent if no fault is to strike this attempt. */
  readonly place: string | undefined;
  handle(options: HandleOptions): Promise<Result>;
  /** `thrown` is what the handler or its barrier threw, if anything. */
  onResult(result: Result, thrown: unknown): unknown;
  onCrash?(): void;
  /** Returns the test of whether it is time to wake. */
  onFreeze(): () => boolean;
}

const moments: Record<Checkpoint, string> = {
  beforeCommit: "after its handler, before the commit",
  beforeCall: "after storing its intent, before the outside call",
  afterCall: "after the outside call, before storing the answer",
};

/** Returns once the participant has answered, crashed or frozen. */
export async function playAttempt<Result>(stage: Stage, attempt: Attempt<Result>): Promise<void> {
  const { subject, participant, what, place } = attempt;
  const rollsBack = await stage.coverage.rollsBack(participant);
  let crashed = false;
  let pause = (): void => {};
  const settled = (): Promise<unknown> => Promise.race([handling, new Promise<void>((resolve) => (pause = resolve))]);

  const checkpoint = (point: Checkpoint): Promise<void> | undefined => {
    if (place === undefined || (point === "beforeCommit" && !rollsBack)) return;
    const kinds: FaultKind[] = point === "beforeCall" ? ["crashParticipant", "freeze"] : ["crashParticipant"];
    const fault = stage.faults.choose(stage.faults.visit(`${place}, ${point}`), kinds);
    if (!fault) return;
    crashed = fault === "crashParticipant";
    stage.tellFault(subject, `${participant.name} ${crashed ? "crashes" : "freezes"} in ${what}, ${moments[point]}`);
    if (crashed) throw new Error("crashed");
    const isDue = attempt.onFreeze();
    return new Promise((thaw) => {
      const release = (): Promise<unknown> => {
        stage.tell(subject, `the frozen ${what} wakes, and makes its call`);
        thaw();
        return settled();
      };
      stage.held.push({ isDue, release, frozen: true });
      pause();
    });
  };

  const handle = async (): Promise<unknown> => {
    let thrown: unknown;
    const result = await attempt.handle({
      now: () => stage.story.now,
      checkpoint,
      onThrow: (error) => (thrown = error),
    });
    return crashed ? attempt.onCrash?.() : attempt.onResult(result, thrown);
  };
  const handling = Promise.resolve().then(handle);
  await settled();
}

/** With its stack and its causes, and unmasked, since a check's data is made up. */
export function describeException(thrown: unknown): string {
  return inspect(thrown, { depth: 3 });
}
