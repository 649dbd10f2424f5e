import { commandName } from "../core/contract.js";
import { messageOf, SkaldError } from "../core/errors.js";
import type { Bus, Message, Subscription } from "../transport/bus.js";
import { decode, encode } from "../transport/codec.js";
import { isDenied, NoAnswer } from "../transport/requester.js";
import { processId } from "../transport/survey.js";
import { answer } from "../transport/wire.js";
import { type Participant, serving } from "./implement.js";
import type { Ledger } from "./stores/ledger.js";

/** Without a reply subject, it only says that the sender is serving. */
interface Greeting {
  readonly id: string;
  readonly startedAt: number;
  /** Two processes may divide one participant's commands, each with a database of its own. */
  readonly commands: readonly string[];
  /** A token that the sender has just committed. A stored id would not do, since a copy of the file has it too. */
  readonly probe?: string;
  /** The only replica that is to answer. */
  readonly to?: string;
}

interface Recognition {
  readonly id: string;
  /** Whether it found the probe. */
  readonly shared?: boolean;
}

const othersRememberedMs = 86_400_000;

/** Throws if one is refused. One that cannot be compared yet, as when its database is away, runs no command until it is. */
export async function admitReplicas(
  bus: Bus,
  participants: readonly Participant[],
): Promise<Map<Participant, Replica>> {
  const replicas = new Map(participants.map((participant) => [participant, new Replica(bus, participant)]));
  await Promise.allSettled([...replicas.values()].map((replica) => replica.admit()));
  const refusal = [...replicas.values()].find((replica) => replica.refusal)?.refusal;
  if (!refusal) return replicas;
  for (const replica of replicas.values()) replica.stop();
  throw refusal;
}

/**
 * Keeps a replica from serving beside others that have another database. There, an undo or a settle would find no row
 * of a run whose reply was lost, and would fence an effect that stands.
 */
export class Replica {
  /** Resolves if the replica must stop serving. */
  readonly refused: Promise<SkaldError>;
  readonly #bus: Bus;
  readonly #participant: string;
  readonly #ledger: Ledger;
  readonly #self: Greeting;
  /** The comparisons with replicas that began earlier, by their ids. */
  readonly #elders = new Map<string, Promise<void>>();
  /** When a greeting last named each command. */
  readonly #lastServedAt = new Map<string, number>();
  readonly #greeter: NodeJS.Timeout;
  #subscription: Subscription | undefined;
  #joining: Promise<void> | undefined;
  #serving = false;
  #refusal: SkaldError | undefined;
  #onAdmitted: () => void = () => {};
  #onRefused: (refusal: SkaldError) => void = () => {};

  constructor(bus: Bus, participant: Participant) {
    const { name, contract, store } = participant;
    const subscriptions = [...participant[serving].registry.subscriptions.values()];
    const commands = [...Object.values(contract).map(commandName), ...subscriptions.map(({ command }) => command)];
    this.#bus = bus;
    this.#participant = name;
    this.#ledger = store.ledger;
    this.#self = { id: processId(), startedAt: Date.now(), commands };
    this.refused = new Promise((resolve) => {
      this.#onRefused = resolve;
    });
    // Replicas that began on two sides of a split network meet only later.
    this.#greeter = setInterval(() => this.#keepUp(), bus.timings.greetReplicasEveryMs).unref();
  }

  get refusal(): SkaldError | undefined {
    return this.#refusal;
  }

  /** Why it takes no work, if it does not. */
  get problem(): string | undefined {
    if (this.#refusal) return "does not share its replicas' database";
    return this.#serving ? undefined : "has not been compared with its replicas";
  }

  /** Gives a promise only until the replica has been compared with the others. Any failure but a refusal may pass. */
  admit(): Promise<void> | undefined {
    if (this.#refusal) return Promise.reject(this.#refusal);
    if (this.#serving) return;
    this.#joining ??= this.#join()
      .then(() => this.#onAdmitted())
      .finally(() => {
        this.#joining = undefined;
      });
    return this.#joining;
  }

  /** Whether the command is that of another process with which this one divides the participant, even one that is away for now. */
  readonly isOthers = (command: string): boolean =>
    !this.#self.commands.includes(command) &&
    performance.now() - (this.#lastServedAt.get(command) ?? -Infinity) < othersRememberedMs;

  /** Calls back once the replica has been compared with the others, which may be now. */
  whenAdmitted(listener: () => void): void {
    if (this.#serving) listener();
    else this.#onAdmitted = listener;
  }

  stop(): void {
    clearInterval(this.#greeter);
    this.#subscription?.unsubscribe();
  }

  get #subject(): string {
    return this.#bus.subjects.replicas(this.#participant);
  }

  async #join(): Promise<void> {
    // One that only publishes has no barrier to share.
    if (this.#self.commands.length === 0) return this.#serveUnchecked();
    // Asking before listening lets the server say at once that nobody is there, and puts the replicas in an order.
    const asking = this.#ask({});
    void this.#bus.flush();
    this.#subscription ??= this.#bus.subscribe(this.#subject, (message) => this.#hear(message));
    let other: Recognition | undefined;
    try {
      other = await asking;
    } catch (error) {
      if (!isDenied(error)) throw error;
      const details = { participant: this.#participant, error: messageOf(error) };
      this.#bus.logger.error(details, "it cannot be checked that the replicas share one database");
      return this.#serveUnchecked();
    }
    // All that are serving share one database, so the first to answer speaks for them.
    if (other && !(await this.#compare(undefined))) {
      throw new SkaldError("unavailable", "the other replicas have not said whether they share this database");
    }
    if (this.#refusal) throw this.#refusal;
    this.#serving = true;
    // Two that asked at the same instant have each found nobody.
    this.#greet();
    await this.#bus.flush();
    await Promise.all(this.#elders.values());
    if (this.#refusal) throw this.#refusal;
  }

  #serveUnchecked(): void {
    this.#serving = true;
    this.stop();
  }

  #keepUp(): void {
    if (this.#serving) this.#greet();
    else this.admit()?.catch(() => {});
  }

  #greet(): void {
    this.#bus.publish(this.#subject, encode(this.#self, "json"));
  }

  async #ask(more: Pick<Greeting, "probe" | "to">): Promise<Recognition | undefined> {
    const question = encode({ ...this.#self, ...more }, "json");
    try {
      const { data } = await this.#bus.request(this.#subject, question, this.#bus.timings.replicaAnswerMs);
      return decode(data) as unknown as Recognition;
    } catch (error) {
      // A frozen replica must not keep its successor out. If it wakes, it greets.
      if (error instanceof NoAnswer && error.why !== "disconnected") return undefined;
      throw error;
    }
  }

  /** Returns whether anybody answered. */
  async #compare(to: string | undefined): Promise<boolean> {
    const other = await this.#ledger.withProbe((probe) => this.#ask({ probe, to }));
    if (other?.shared === false) this.#refuse(other.id);
    return other !== undefined;
  }

  #refuse(other: string): void {
    this.#serving = false;
    this.#refusal ??= new SkaldError(
      "conflict",
      `${this.#participant} is already served by ${other}, which has another database: replicas must share one, ` +
        "so give them one PostgreSQL database or one SQLite file, or stop the other first",
    );
    this.stop();
    this.#onRefused(this.#refusal);
  }

  async #hear(message: Message): Promise<void> {
    const { id, startedAt, commands } = this.#self;
    const other = decode(message.data) as unknown as Greeting;
    for (const command of other.commands) this.#lastServedAt.set(command, performance.now());
    if (other.id === id || (other.to ?? id) !== id || !other.commands.some((each) => commands.includes(each))) return;
    if (!message.reply) {
      if (other.startedAt < startedAt || (other.startedAt === startedAt && other.id < id)) this.#meet(other.id);
      return;
    }
    if (!this.#serving) await this.#joining?.catch(() => {});
    if (!this.#serving) return;
    const shared = other.probe === undefined ? undefined : await this.#ledger.hasProbe(other.probe);
    answer(this.#bus, message, { id, shared } satisfies Recognition);
  }

  /** Of two that are serving already, the younger compares, and gives way. */
  #meet(elder: string): void {
    if (this.#elders.has(elder)) return;
    const comparing = this.#compare(elder).catch((error) => {
      const details = { participant: this.#participant, replica: elder, error: messageOf(error) };
      this.#bus.logger.warn(details, "another replica's database could not be compared with this one's");
    });
    this.#elders.set(
      elder,
      comparing.then((answered) => void (answered || this.#elders.delete(elder))),
    );
  }
}
