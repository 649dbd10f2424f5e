import { randomBytes } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { endsWait } from "../../core/answer.js";
import { pathOf } from "../../core/definition.js";
import { SkaldError } from "../../core/errors.js";
import type { Answer } from "../../core/protocol.js";
import type { Bus } from "../../transport/bus.js";
import { NoAnswer } from "../../transport/requester.js";
import { ask } from "../../transport/wire.js";
import type { Input } from "./inputs.js";
import type { Result } from "./loop.js";

export interface Tally {
  /** Sagas whose start an engine confirmed. */
  accepted: number;
  stuck: number;
  /** Sagas that were or may have been accepted, and were then neither seen to end nor to get stuck. */
  unaccounted: number;
  /** The ids of the first few of those. */
  readonly unaccountedIds: string[];
  /** Requests that failed and could be sent again, by error code. */
  readonly errors: Record<string, number>;
}

const longestWaitMs = 5000;
const answerMarginMs = 5000;
const retryPauseMs = 100;
const maxIdsListed = 10;

/**
 * Starts sagas and follows each to its end. It speaks the wire protocol itself: the client would hide refusals by
 * retrying them, and here they are counted.
 */
export class Driver {
  /** Each saga's id is this and its number. */
  readonly idPrefix = `load-${randomBytes(8).toString("hex")}-`;
  readonly tally: Tally = { accepted: 0, stuck: 0, unaccounted: 0, unaccountedIds: [], errors: {} };
  readonly #bus: Bus;
  readonly #subjects: { readonly start: string; readonly get: string };
  readonly #inputs: readonly Input[];
  readonly #timeoutMs: number;

  constructor(bus: Bus, saga: string, inputs: readonly Input[], timeoutMs: number) {
    this.#bus = bus;
    this.#subjects = { start: bus.subjects.request("start", saga), get: bus.subjects.request("get", saga) };
    this.#inputs = inputs;
    this.#timeoutMs = timeoutMs;
  }

  /** Fails at once if no engine is there, which would otherwise take the whole timeout to show. */
  async probe(): Promise<void> {
    await ask(this.#bus, this.#subjects.get, { id: this.idPrefix }, answerMarginMs).catch((error: SkaldError) => {
      if (error instanceof NoAnswer) throw error;
    });
  }

  async send(index: number): Promise<Result> {
    const id = this.idPrefix + index;
    const input = this.#inputs[index % this.#inputs.length] as Input;
    const deadline = performance.now() + this.#timeoutMs;
    let last: Answer | undefined;
    let refusal: SkaldError | undefined;
    let mayHaveStarted = false;
    for (let leftMs = this.#timeoutMs; leftMs > 0; leftMs = deadline - performance.now()) {
      const waitMs = Math.ceil(Math.min(leftMs, longestWaitMs));
      try {
        // Once it is accepted we only ask: another start would make a lost saga anew, and hide the loss.
        const answer: Answer = last
          ? await ask(this.#bus, this.#subjects.get, { id, waitMs }, waitMs + answerMarginMs)
          : await ask(this.#bus, this.#subjects.start, { id, input: input.value, waitMs }, waitMs + answerMarginMs);
        if (!last) this.tally.accepted++;
        last = answer;
        if (endsWait(answer)) return this.#outcome(answer);
      } catch (error) {
        if (!(error instanceof SkaldError)) throw error;
        if (last && error.code === "notFound") return this.#unaccounted(id, "lost");
        if (!error.retryable) throw last ? error : blame(error, input);
        refusal = error;
        mayHaveStarted ||= error instanceof NoAnswer ? error.why !== "noResponders" : error.code !== "busy";
        this.tally.errors[error.code] = (this.tally.errors[error.code] ?? 0) + 1;
        await sleep(retryPauseMs * (0.5 + Math.random()));
      }
    }
    if (last) return this.#unaccounted(id, `still ${last.status}${at(last.step)}`);
    if (mayHaveStarted) return this.#unaccounted(id, "start not confirmed");
    return { kind: `refused: ${refusal?.code}`, finished: false };
  }

  #outcome({ status, failure, step }: Answer): Result {
    if (status !== "stuck") {
      return { kind: failure ? `${status}: ${failure.code}${at(failure.step)}` : status, finished: true };
    }
    this.tally.stuck++;
    return { kind: `stuck${at(step)}`, finished: false };
  }

  #unaccounted(id: string, why: string): Result {
    if (this.tally.unaccounted++ < maxIdsListed) this.tally.unaccountedIds.push(id);
    return { kind: `unaccounted: ${why}`, finished: false };
  }
}

/** Without item keys, or every item would be a kind of its own. */
function at(step: string | undefined): string {
  return step === undefined ? "" : ` at ${pathOf(step)}`;
}

function blame(error: SkaldError, { place }: Input): SkaldError {
  const aboutInput = error.code === "invalid" || error.code === "tooLarge";
  return aboutInput ? new SkaldError(error.code, `${place} was refused: ${error.message}`) : error;
}
