import type { Loops } from "./loops.js";
import type { EventRegistry } from "./registry.js";
import type { Backlog, OutboxRow } from "./stores/outbox-row.js";

/** Sends some rows, and takes those that are durable elsewhere out of the outbox. Rejects if any is left. */
export type Send = (rows: readonly OutboxRow[]) => Promise<void>;

/** Rows that a killed replica had taken, or that could not be sent, are due again after this long. */
const leaseMs = 3000;
/** Finds rows that nobody announced: those of other processes, and those left by a crash. */
const pollMs = 500;
const rowsPerLease = 32;

const relayTasks: Record<OutboxRow["kind"], string> = {
  event: "publishing from the outbox",
  start: "starting sagas from the outbox",
  verdict: "reporting outside effects from the outbox",
};

/**
 * Empties a participant's outbox, whichever process has filled it. A row leaves only once it is durable elsewhere, so a
 * crash sends it twice and never loses it. The lease only spares replicas each other's work. Each kind of row has its own
 * loop, so that events do not wait for an engine.
 */
export class Relay {
  /** As of the last look, for the whole database. */
  backlog: readonly Backlog[] = [];
  readonly #registry: EventRegistry;
  readonly #namespace: string;
  readonly #loops: Loops;
  readonly #senders: Record<OutboxRow["kind"], Send>;
  readonly #wakers = new Map<OutboxRow["kind"], () => void>();

  constructor(registry: EventRegistry, namespace: string, loops: Loops, senders: Record<OutboxRow["kind"], Send>) {
    this.#registry = registry;
    this.#namespace = namespace;
    this.#loops = loops;
    this.#senders = senders;
  }

  start(): void {
    const loops = this.#loops;
    const wake = (kind: OutboxRow["kind"]): void => this.#wake(kind);
    this.#registry.relays.add(wake);
    const stopped = new Promise<undefined>((resolve) => {
      loops.signal.addEventListener("abort", () => {
        this.#registry.relays.delete(wake);
        for (const waker of this.#wakers.values()) waker();
        resolve(undefined);
      });
    });
    const watch = async (): Promise<void> => {
      do {
        this.backlog = await this.#registry.store.events.backlog();
        for (const each of this.backlog) if (this.isOwn(each)) wake(each.kind);
      } while (await loops.pause(pollMs, false));
    };
    // A look only reads, so a stop does not wait for a database that is away.
    loops.keep("reading the outbox", () => Promise.race([watch(), stopped]));
  }

  isOwn({ source, namespace }: Backlog): boolean {
    return source === this.#registry.name && (namespace === "" || namespace === this.#namespace);
  }

  #wake(kind: OutboxRow["kind"]): void {
    const waker = this.#wakers.get(kind);
    if (waker) waker();
    else this.#loops.keep(relayTasks[kind], () => this.#drain(kind));
  }

  async #drain(kind: OutboxRow["kind"]): Promise<void> {
    const { name: source, store } = this.#registry;
    while (!this.#loops.signal.aborted) {
      // Made before the outbox is read, so that a commit in between is not slept through.
      const news = new Promise<void>((resolve) => this.#wakers.set(kind, resolve));
      const rows = await store.events.lease(
        { source, namespace: this.#namespace, kind },
        Date.now(),
        leaseMs,
        rowsPerLease,
      );
      if (rows.length > 0) await this.#senders[kind](rows);
      if (rows.length < rowsPerLease) await news;
    }
  }
}
