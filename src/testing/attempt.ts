// One attempt of a handler, for a command or an event, with the crashes and freezes that can strike inside it.
import { inspect } from "node:util";
import { toStoredText } from "../core/json-form.js";
import type { Checkpoint, HandleOptions } from "../participants/barrier/barrier.js";
import type { FaultKind } from "./faults.js";
import type { Action, Arrival, Stage } from "./stage.js";

export interface Attempt<Result> extends Arrival {
  /** All of the message that the participant's answer may depend on. */
  readonly content: string;
  /** Set for an outside handler. */
  readonly key: { readonly name: string; readonly lifetimeMs: number } | undefined;
  handle(options: HandleOptions): Promise<Result>;
  /** Whether a result for which no handler was called has left the barrier's row as it was. */
  isRepeat(result: Result): boolean;
  /** Whether the key's age no longer matters after this result. */
  closesKey(result: Result): boolean;
  /** Called before `onResult`, unless the attempt was such a repeat. */
  onChange?(result: Result): unknown;
  /** `thrown` is what the handler or its barrier threw, if anything. */
  onResult(result: Result, thrown: unknown): unknown;
  onCrash?(): void;
  /** Returns the test of whether it is time to wake. */
  onFreeze(): () => boolean;
  /** What the callbacks above go by, for a state's key. */
  state(): unknown;
}

interface Ending<Result> {
  readonly result: Result;
  readonly thrown: unknown;
}

/** The cause of the call from a checkpoint on, if nothing strikes there. */
const goOn = "go on";

/** The part of an ending that must be the same each time. */
function gistOf({ result, thrown }: Ending<unknown>): unknown {
  return [result ?? null, thrown !== undefined, String((thrown as { code?: unknown } | undefined)?.code)];
}

const moments: Record<Checkpoint, string> = {
  beforeCommit: "after its handler, before the commit",
  beforeCall: "after storing its intent, before the outside call",
  afterCall: "after the outside call, before storing the answer",
};

/** Returns once the participant has answered, crashed or frozen. */
export function playAttempt<Result>(stage: Stage, attempt: Attempt<Result>): unknown {
  const playing = new Playing(stage, attempt);
  if (stage.calls.recalls) return playing.recall();
  if (playing.mayDefer) return playing.defer();
  return stage.overlap?.take(stage, attempt, (hooks) => playing.handle(hooks)) ?? playing.play();
}

/** To the world's memory, an attempt is one call up to its first checkpoint, and another from each checkpoint on. */
class Playing<Result> {
  readonly #stage: Stage;
  readonly #attempt: Attempt<Result>;
  readonly #name: string;
  #cause: string;
  #reachedHandler = false;
  #crashed = false;

  constructor(stage: Stage, attempt: Attempt<Result>) {
    this.#stage = stage;
    this.#attempt = attempt;
    this.#name = attempt.participant.name;
    this.#cause = this.#withKeyAge(attempt.content);
  }

  /** Whether it is sure to run to an end that is known. */
  get mayDefer(): boolean {
    const { calls, faults } = this.#stage;
    const { place } = this.#attempt;
    if (!calls.defers || calls.wavered || (place !== undefined && faults.mayStrikeInside(place))) return false;
    return calls.knows(this.#cause, this.#name, (stop) => (typeof stop === "string" ? goOn : undefined));
  }

  defer(): unknown {
    const { calls, story } = this.#stage;
    const at = story.now;
    return this.recall((known) => {
      if (!this.#hasChanged(known)) return;
      calls.defer(this.#name, async () => {
        const { now } = story;
        story.now = at;
        const ending = await this.#call({ checkpoint() {} });
        story.now = now;
        calls.wavered ||= toStoredText(gistOf(ending)) !== toStoredText(gistOf(known));
      });
    });
  }

  recall(onEnding?: (ending: Ending<Result>) => void): unknown {
    for (;;) {
      const stop = this.#stage.calls.recall<Checkpoint | Ending<Result>>(this.#cause, this.#name);
      if (typeof stop !== "string") {
        onEnding?.(stop);
        return this.#end(stop);
      }
      if (this.#faultAt(stop) === "freeze") return this.#freeze(() => this.recall());
    }
  }

  play(): Promise<unknown> {
    const { calls } = this.#stage;
    let pause = (): void => {};
    const settled = (): Promise<unknown> => Promise.race([handling, new Promise<void>((resolve) => (pause = resolve))]);
    const checkpoint = (point: Checkpoint): Promise<void> | undefined => {
      calls.record(this.#cause, point, point, true, this.#name);
      const fault = this.#faultAt(point);
      if (!fault) return;
      if (this.#crashed) throw new Error("crashed");
      return new Promise((thaw) => {
        this.#freeze(async () => {
          await calls.catchUp(this.#name);
          thaw();
          return settled();
        });
        pause();
      });
    };
    const handling = calls.catchUp(this.#name).then(() => this.handle({ checkpoint }));
    return settled();
  }

  async handle(hooks: HandleOptions): Promise<unknown> {
    const { calls } = this.#stage;
    const ending = await this.#call(hooks);
    calls.record(this.#cause, ending, gistOf(ending), this.#hasChanged(ending), this.#name);
    if (calls.isParted && this.#hasChanged(ending)) await calls.askState(this.#name);
    return this.#end(ending);
  }

  async #call(hooks: HandleOptions): Promise<Ending<Result>> {
    const { calls, story } = this.#stage;
    let thrown: unknown;
    const result = await this.#attempt.handle({
      now: () => story.now,
      onThrow: (error) => (thrown = error),
      onReadAttempt(number) {
        calls.read.attempt = true;
        return number;
      },
      ...hooks,
    });
    return { result, thrown };
  }

  #hasChanged({ result, thrown }: Ending<Result>): boolean {
    return this.#reachedHandler || thrown !== undefined || !this.#attempt.isRepeat(result);
  }

  #end(ending: Ending<Result>): unknown {
    const attempt = this.#attempt;
    if (this.#hasChanged(ending)) {
      attempt.onChange?.(ending.result);
      if (attempt.key && attempt.closesKey(ending.result)) this.#stage.keyAges.forget(attempt.key.name);
      else this.#recordKey();
    }
    return this.#crashed ? attempt.onCrash?.() : attempt.onResult(ending.result, ending.thrown);
  }

  #faultAt(point: Checkpoint): FaultKind | undefined {
    const stage = this.#stage;
    const { subject, participant, what, place } = this.#attempt;
    if (!this.#reachedHandler) stage.recordHandling(this.#attempt);
    this.#reachedHandler = true;
    this.#cause = goOn;
    if (place === undefined || (point === "beforeCommit" && !stage.coverage.rollsBack(participant))) return;
    const kinds: FaultKind[] = point === "beforeCall" ? ["crashParticipant", "freeze"] : ["crashParticipant"];
    const fault = stage.faults.choose(stage.faults.visit(`${place}, ${point}`), kinds);
    if (!fault) return;
    this.#crashed = fault === "crashParticipant";
    if (this.#crashed) this.#cause = "crash";
    const verb = this.#crashed ? "crashes" : "freezes";
    stage.tellFault(subject, `${participant.name} ${verb} in ${what}, ${moments[point]}`);
    return fault;
  }

  #freeze(wake: Action): void {
    const [stage, attempt] = [this.#stage, this.#attempt];
    const waking = `wake what froze in ${stage.calls.digestOf(this.#name)}`;
    this.#recordKey();
    stage.delayed.push({
      frozen: true,
      isDue: attempt.onFreeze(),
      state: () => [waking, attempt.state()],
      release: () => {
        stage.tell(attempt.subject, `the frozen ${attempt.what} wakes, and makes its call`);
        this.#cause = this.#withKeyAge(waking);
        return wake();
      },
    });
  }

  #withKeyAge(cause: string): string {
    const { key } = this.#attempt;
    const expired = key && this.#stage.keyAges.lastExpired(key.name, this.#stage.story.now);
    return expired ? `${cause} ${expired}` : cause;
  }

  #recordKey(): void {
    const { key } = this.#attempt;
    const { keyAges, story, calls } = this.#stage;
    if (key) keyAges.record(key.name, { expiresAt: story.now + key.lifetimeMs, state: calls.digestOf(this.#name) });
  }
}

/** With its stack and its causes, and unmasked, since a check's data is made up. */
export function describeException(thrown: unknown): string {
  return inspect(thrown, { depth: 3 });
}
