// Plays the engine towards a participant that asks which sagas have ended, so that its pruning can be tried.
import { setTimeout as sleep } from "node:timers/promises";
import { SkaldError } from "../../core/errors.js";
import type { LogPosition } from "../../core/protocol.js";
import { trialSaga } from "../../operator/audit/participant-rows.js";
import { readNamespace } from "../../persistence/namespace.js";
import type { Bus, Subscription } from "../../transport/bus.js";
import { decode } from "../../transport/codec.js";
import { answer } from "../../transport/wire.js";

/** Its positions are made up, and stay in the participant's database. There they would hold a real namespace's partitions. */
const trialNamespace = "skald-verify";

/** What it says of a trial's saga. `stranger` is a namespace that was made again, and calls all that it never knew ended. */
export type Word = "live" | "ended" | "endedOnce" | "stranger";

export class StandInEngine {
  readonly #subscription: Subscription;
  readonly #prunesWithinMs: number;
  readonly #signal: AbortSignal;
  #telling: { readonly id: string; word: Word } | undefined;
  /** Past the horizon that an earlier verification has left. */
  #seq = Date.now();

  static async start(bus: Bus, prunesWithinMs: number, signal: AbortSignal): Promise<StandInEngine> {
    const isUsed = (): Promise<unknown> =>
      readNamespace(bus).catch((error) => {
        if (!(error instanceof SkaldError && error.code === "notFound")) throw error;
      });
    if (bus.subjects.namespace !== trialNamespace || (await isUsed())) {
      const advice = `serve the participant in namespace ${trialNamespace}, where no engine may have run`;
      throw new SkaldError("invalid", `--prunes-within plays the engine: ${advice}, and name that with --namespace`);
    }
    const engine = new StandInEngine(bus, prunesWithinMs, signal);
    await bus.flush();
    return engine;
  }

  private constructor(bus: Bus, prunesWithinMs: number, signal: AbortSignal) {
    this.#prunesWithinMs = prunesWithinMs;
    this.#signal = signal;
    this.#subscription = bus.subscribe(bus.subjects.ended(trialSaga), (request) => {
      const { ids } = decode(request.data);
      answer(bus, request, this.#answer(Array.isArray(ids) ? ids : []));
    });
  }

  /** Each is later than the last. */
  nextPosition(): LogPosition {
    return { namespaceId: trialNamespace, partition: 0, epoch: 1, seq: ++this.#seq };
  }

  /** Says this of one saga for as long as the participant takes to prune. All others are live. */
  async say(word: Word, id: string): Promise<void> {
    this.#telling = { id, word };
    try {
      await sleep(this.#prunesWithinMs, undefined, { signal: this.#signal });
    } catch {
      throw new Error("interrupted before every rule was tried");
    } finally {
      this.#telling = undefined;
    }
  }

  stop(): void {
    this.#subscription.unsubscribe();
  }

  #answer(ids: readonly unknown[]): object {
    const head = this.nextPosition();
    const telling = this.#telling;
    if (!telling || telling.word === "live" || !ids.includes(telling.id)) return { ended: [], positions: [head] };
    const namespaceId = telling.word === "stranger" ? `${trialNamespace}-again` : head.namespaceId;
    if (telling.word === "endedOnce") telling.word = "live";
    return { ended: [telling.id], positions: [{ ...head, namespaceId }] };
  }
}
