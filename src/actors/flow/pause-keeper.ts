import { messageOf, SkaldError } from "../../core/errors.js";
import { noPauses, type Pauses, withPause, withResume } from "../../core/pauses.js";
import { type PauseRecord, readPauses, writePauses } from "../../persistence/pauses.js";
import type { Bus, Message, Subscription } from "../../transport/bus.js";
import { decode } from "../../transport/codec.js";
import { type PauseAnswer, readPauseRequest } from "../../transport/pause-requests.js";
import { answer, refuse } from "../../transport/wire.js";
import type { Outages } from "../cluster/outages.js";
import { Rerun } from "./rerun.js";

/** In case an engine dies between storing a pause and announcing it. */
const rereadEveryMs = 2000;
const retryMs = 100;

/** Holds this engine's copy of the namespace's pauses, and takes operators' requests to change them. */
export class PauseKeeper {
  pauses: Pauses = noPauses;
  readonly #bus: Bus;
  readonly #outages: Outages;
  readonly #targets: ReadonlySet<string>;
  readonly #listeners = new Set<() => void>();
  readonly #subscriptions: Subscription[];
  readonly #reading = new Rerun(() => this.#read());
  readonly #onCurrent: () => void;
  #changes = 0;
  #readAfterOutage = -1;
  /** Pausing one delivery frees a slot, which must not go to another that has yet to hear of the pause. */
  #spreading = false;
  #trouble = "";

  constructor(bus: Bus, outages: Outages, targets: ReadonlySet<string>, onCurrent: () => void) {
    this.#bus = bus;
    this.#outages = outages;
    this.#targets = targets;
    this.#onCurrent = onCurrent;
    this.#subscriptions = [
      bus.subscribe(bus.subjects.pause(), (message) => this.#serve(message), "engines"),
      bus.subscribe(bus.subjects.changed("pauses"), () => this.#reading.now()),
    ];
    outages.onEnd(() => this.#reading.now());
    void this.#reading.now();
  }

  /** False at first and after an outage, until the pauses have been read: one may have begun meanwhile. */
  get current(): boolean {
    return this.#readAfterOutage === this.#outages.count && !this.#spreading;
  }

  /** Returns a function that ends the calls. */
  onChange(listener: () => void): () => void {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  }

  stop(): void {
    this.#reading.stop();
    for (const subscription of this.#subscriptions) subscription.unsubscribe();
  }

  async #read(): Promise<number> {
    const outages = this.#outages.count;
    try {
      const stored = await readPauses(this.#bus, { rewrites: this.#changes > 0 });
      this.#take(stored);
      // The catalog was lost or restored. If it was only a deposed leader that answered, this write is refused.
      if (stored.changes < this.#changes) {
        await writePauses(this.#bus, { changes: this.#changes, pauses: this.pauses }, stored.seq);
      }
    } catch (thrown) {
      const error = messageOf(thrown);
      if (!this.current && this.#bus.connected && error !== this.#trouble) {
        this.#trouble = error;
        this.#bus.logger.warn({ error }, "no command is sent until the pauses can be read");
      }
      return this.current ? rereadEveryMs : retryMs;
    }
    this.#trouble = "";
    this.#readAfterOutage = outages;
    this.#onCurrent();
    return rereadEveryMs;
  }

  #take({ changes, pauses }: PauseRecord): void {
    if (changes <= this.#changes) return;
    this.#changes = changes;
    this.pauses = pauses;
    this.#spreading = true;
    try {
      for (const listener of this.#listeners) listener();
    } finally {
      this.#spreading = false;
    }
    this.#onCurrent();
  }

  async #serve(message: Message): Promise<void> {
    try {
      answer(this.#bus, message, await this.#change(decode(message.data)));
    } catch (error) {
      refuse(this.#bus, message, error);
    }
  }

  async #change(body: Record<string, unknown>): Promise<PauseAnswer> {
    const bus = this.#bus;
    const { target, paused, by, reason } = readPauseRequest(body);
    for (;;) {
      const stored = await readPauses(bus);
      this.#take(stored);
      const before = this.pauses;
      if (!this.#targets.has(target) && !before.has(target)) {
        const known = [...this.#targets].sort().join(", ");
        throw new SkaldError("notFound", `no saga or command is named ${target}; the engine has ${known}`);
      }
      const now = Date.now();
      const pauses = paused ? withPause(before, target, { from: now, by, reason }) : withResume(before, target, now);
      // It is written even if nothing changes, since only a write proves that the read was not stale.
      const record = { changes: this.#changes + 1, pauses };
      if (!(await writePauses(bus, record, stored.seq))) continue;
      this.#take(record);
      bus.publish(bus.subjects.changed("pauses"), new Uint8Array());
      if (pauses !== before) bus.logger.info({ target, by }, paused ? "paused" : "resumed");
      return { target, paused, changed: pauses !== before };
    }
  }
}
