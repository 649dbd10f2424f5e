import { setMaxListeners } from "node:events";
import { AttemptError } from "../../core/causes.js";
import { messageOf } from "../../core/errors.js";
import { concerns, isSameOwner } from "../../core/log-position.js";
import type { CommandMessage, LogPosition } from "../../core/protocol.js";
import type { Bus } from "../../transport/bus.js";
import { confirmClearNamespace } from "../namespace-keys.js";
import type { Ledger } from "../stores/ledger.js";
import { askEnded } from "./ended.js";

/**
 * A participant's rows outlive a restore of the broker. Before it obeys a partition's new owner, it has that owner prove
 * that the log still contains what the rows have seen.
 */
export class Witness {
  readonly #bus: Bus;
  readonly #ledger: Ledger;
  /** By partition, a position of the owner whose commands may run. */
  readonly #trusted = new Map<number, LogPosition>();
  readonly #checks = new Map<number, Promise<void>>();
  readonly #stopping = new AbortController();

  constructor(bus: Bus, ledger: Ledger) {
    this.#bus = bus;
    this.#ledger = ledger;
    // Each partition may have a question open.
    setMaxListeners(0, this.#stopping.signal);
  }

  /** Rejects if the command must not run. It gives a promise only at an owner's first commands. */
  admit(message: CommandMessage): Promise<void> | undefined {
    const { position } = message;
    return position && !this.#trusts(position) ? this.#meet(message, position) : undefined;
  }

  /** Refuses the commands that wait for an engine's proof. None has begun, and the engine sends each again. */
  stop(): void {
    this.#stopping.abort(new Error("this replica is stopping"));
  }

  #trusts(position: LogPosition): boolean {
    const trusted = this.#trusted.get(position.partition);
    return trusted !== undefined && isSameOwner(trusted, position);
  }

  async #meet(message: CommandMessage, position: LogPosition): Promise<void> {
    const { partition } = position;
    // A check that is under way may be about the owner before this one, so only a later one can refuse this command.
    await this.#checks.get(partition)?.catch(() => {});
    if (this.#trusts(position)) return;
    const check =
      this.#checks.get(partition) ?? this.#check(message, position).finally(() => this.#checks.delete(partition));
    this.#checks.set(partition, check);
    await check;
    if (this.#trusts(position)) return;
    throw new AttemptError("stale", `this attempt is not from the present owner of partition ${partition}`);
  }

  async #check({ saga, id }: CommandMessage, position: LogPosition): Promise<void> {
    const { partition } = position;
    if (this.#ledger.durable) await confirmClearNamespace(this.#bus);
    const witnessed = (await this.#ledger.positions(this.#bus.subjects.namespace)).filter((seen) =>
      concerns(seen, position),
    );
    if (witnessed.every((seen) => isSameOwner(seen, position))) {
      this.#trusted.set(partition, position);
      return;
    }
    const { positions } = await askEnded(this.#bus, saga, [id], witnessed, this.#stopping.signal).catch((error) => {
      const problem = `the log of partition ${partition} is not known to contain what this database has seen`;
      throw new AttemptError("unconfirmed", `${problem}: ${messageOf(error)}`);
    });
    const head = positions.find((each) => each.partition === partition);
    if (head) this.#trusted.set(partition, head);
  }
}
