import { setTimeout as sleep } from "node:timers/promises";
import type { LogPosition } from "../../core/protocol.js";
import type { Bus, Subscription } from "../../transport/bus.js";
import { decode, encode } from "../../transport/codec.js";
import { isNoResponders } from "../../transport/requester.js";
import { readPosition } from "../../transport/wire.js";

/**
 * Asks the participants how far they have seen each log reach. Skald cannot see that its broker was restored from a
 * backup, but their databases remember. One that is away is heard later, and checks for itself before it runs anything.
 */
export class Witnesses {
  readonly #bus: Bus;
  readonly #inbox: string;
  readonly #subscription: Subscription;
  readonly #timer: NodeJS.Timeout;
  /** The newest of each partition of each namespace, whoever saw it. */
  readonly #newest = new Map<string, LogPosition>();
  #round: { readonly heard: Promise<unknown>; readonly end: AbortController } | undefined;

  constructor(bus: Bus, onHeard: (positions: readonly LogPosition[]) => void) {
    this.#bus = bus;
    this.#inbox = bus.newInbox();
    this.#subscription = bus.subscribe(this.#inbox, (message) => {
      if (isNoResponders(message)) return this.#round?.end.abort();
      const { positions } = decode(message.data);
      if (!Array.isArray(positions)) return;
      const read = positions.map(readPosition);
      for (const position of read) this.remember(position);
      onHeard(read);
    });
    this.#timer = setInterval(() => void this.ask(), bus.timings.askWitnessesEveryMs);
  }

  /** An engine is a witness too, of the logs that it has owned. */
  remember(position: LogPosition): void {
    const { namespaceId, partition, epoch, seq } = position;
    const name = `${namespaceId} ${partition}`;
    const known = this.#newest.get(name);
    if (!known || (epoch - known.epoch || seq - known.seq) > 0) this.#newest.set(name, position);
  }

  /** All that is known once the participants have had a moment to answer. */
  async ask(): Promise<LogPosition[]> {
    if (!this.#round) {
      const end = new AbortController();
      const heard = sleep(this.#bus.timings.hearWitnessesMs, undefined, { signal: end.signal })
        .catch(() => {})
        .finally(() => {
          this.#round = undefined;
        });
      this.#round = { heard, end };
      this.#bus.publish(this.#bus.subjects.survey("positions"), encode({}), this.#inbox);
    }
    await this.#round.heard;
    return [...this.#newest.values()];
  }

  stop(): void {
    clearInterval(this.#timer);
    this.#round?.end.abort();
    this.#subscription.unsubscribe();
  }
}
