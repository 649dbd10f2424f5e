import { ensureFlowStream, markFlow, readMark, showsLoss } from "../../persistence/flow-mark.js";
import type { Namespace } from "../../persistence/namespace.js";
import type { Bus, Subscription } from "../../transport/bus.js";
import type { Outages } from "../cluster/outages.js";
import type { OwnerInquiry } from "./owner-inquiry.js";

/**
 * The stream of tickets and quotas, as one engine uses it. It holds nothing that the journals and the engines do not know,
 * so whenever it may have lost something, each of them looks for its own part and stores that again.
 */
export class FlowStream {
  /** Rises whenever the stream may have lost something: its server may have restarted, or it was made again. */
  doubts = 0;
  readonly onDoubt = new Set<() => void>();
  /** Called when any engine misses the ticket of a saga that has its turn. */
  readonly onAwaited = new Set<() => void>();
  readonly #bus: Bus;
  readonly #namespace: Namespace;
  readonly #owners: OwnerInquiry;
  readonly #subscriptions: Subscription[];
  readonly #unwatch: () => void;
  /** How many of this engine's own alerts have yet to come back to it. */
  #echoesDue = 0;
  #made: Promise<void> | undefined;
  #marking: Promise<void> | undefined;
  #restored: Promise<void> | undefined;

  constructor(bus: Bus, namespace: Namespace, outages: Outages, owners: OwnerInquiry) {
    this.#bus = bus;
    this.#namespace = namespace;
    this.#owners = owners;
    this.#subscriptions = [
      bus.subscribe(bus.subjects.changed("flow"), () => {
        // If another engine's alert is taken for the echo, the echo follows and stands in for it.
        if (this.#echoesDue > 0) this.#echoesDue--;
        else this.#doubt();
      }),
      bus.subscribe(bus.subjects.changed("turns"), () => {
        for (const listener of this.onAwaited) listener();
      }),
    ];
    this.#unwatch = outages.onEnd((kind) => {
      if (kind !== "reconnected") return;
      this.#echoesDue = 0;
      this.#doubt();
    });
  }

  ensure(): Promise<void> {
    this.#made ??= this.#make().catch((error) => {
      this.#made = undefined;
      throw error;
    });
    return this.#made;
  }

  /**
   * Resolves once places and turns may be given. After a loss, that waits for every partition to be served,
   * since only a ticket keeps the key of a saga that a held partition's log has forgotten.
   */
  async restored(): Promise<void> {
    for (let doubts = -1; doubts !== this.doubts; ) {
      doubts = this.doubts;
      this.#restored ??= this.#lookForLoss();
      await this.#restored.catch((error) => {
        if (doubts === this.doubts) this.#restored = undefined;
        throw error;
      });
    }
  }

  /** Has every engine store the missing tickets of its sagas that have their turn. */
  callForTickets(): void {
    this.#bus.publish(this.#bus.subjects.changed("turns"), new Uint8Array());
  }

  /** Resolves once a loss of any ticket that is stored by now would show, or a doubt has risen. Callers that come together share one write. */
  async mark(): Promise<void> {
    await this.#marking?.catch(() => {});
    this.#marking ??= this.#mark().finally(() => {
      this.#marking = undefined;
    });
    return this.#marking;
  }

  /** For a sign of a loss that came with no doubt: the stream's server need not be the one that an engine is connected to. */
  alertAll(): void {
    this.#doubt();
    this.#echoesDue++;
    this.#bus.publish(this.#bus.subjects.changed("flow"), new Uint8Array());
  }

  stop(): void {
    for (const subscription of this.#subscriptions) subscription.unsubscribe();
    this.#unwatch();
  }

  async #make(): Promise<void> {
    if ((await ensureFlowStream(this.#bus, this.#namespace)).wasLost) this.alertAll();
  }

  async #mark(): Promise<void> {
    const { doubts } = this;
    const mark = await readMark(this.#bus);
    // A new sentinel would wipe out the sign.
    if (!(await showsLoss(this.#bus, mark))) await markFlow(this.#bus, mark);
    else if (doubts === this.doubts) this.alertAll();
  }

  async #lookForLoss(): Promise<void> {
    const { doubts } = this;
    await this.ensure();
    if (!(await showsLoss(this.#bus, await readMark(this.#bus)))) return;
    this.#bus.logger.warn("the broker has lost tickets, so queues wait while the engines store them again");
    // Another engine may have met no sign of it.
    this.callForTickets();
    await this.#owners.ticketsRestored();
    const mark = await readMark(this.#bus);
    if (doubts === this.doubts) await markFlow(this.#bus, mark);
  }

  #doubt(): void {
    this.doubts++;
    this.#restored = undefined;
    for (const listener of this.onDoubt) listener();
  }
}
