import { commandName } from "../core/contract.js";
import type { SagaDefinition } from "../core/definition.js";
import { SkaldError } from "../core/errors.js";
import type { Conversion } from "../core/kept.js";
import { checkOptions } from "../core/options.js";
import type { Row } from "../participants/barrier/row.js";
import { conversionsIn } from "../participants/barrier/seen.js";
import type { TransactionContext } from "../participants/handlers.js";
import { type RowChanger, type Store, wrappedWork } from "../participants/stores/store.js";
import { andThen, type MaybePromise } from "../runtime/maybe-promise.js";
import { isEndedTopic, type Topic } from "./event-type.js";
import type { Flow, Reaction } from "./flow.js";
import { checkEventHandler } from "./handlers.js";
import { checkEmits, type Emits, type Origin, OutboxDraft, type Outgoing } from "./outgoing.js";
import type { OutboxRow } from "./stores/outbox-row.js";
import { type Source, Subscription } from "./subscription.js";

/** Sends events and starts sagas from the service's own code, such as an HTTP route. */
export interface Outbox<Tx> {
  /** Runs the work in a transaction of the participant's store. A throw rolls it back, and nothing is sent. */
  transaction<T>(work: (context: TransactionContext<Tx>) => MaybePromise<T>): Promise<T>;
  /**
   * Writes into a transaction that the caller has begun on the same database, and will commit or roll back.
   * On SQLite, with synchronous work and schemas, it has written or thrown by the time it returns.
   */
  join(tx: Tx, work: (outgoing: Outgoing) => unknown): Promise<void>;
}

/** What one participant subscribes to and may send. It is empty for one that uses no events. */
export class EventRegistry {
  readonly name: string;
  readonly store: Store;
  readonly subscriptions = new Map<Topic, Subscription>();
  /** Those that it may start, by name. */
  readonly sagas = new Map<string, SagaDefinition>();
  /** The fields that the events which it may publish have marked. */
  readonly sensitive = new Set<string>();
  /** The relays in this process, to be woken by a commit. */
  readonly relays = new Set<(kind: OutboxRow["kind"]) => void>();
  readonly #reactions: Reaction[] = [];
  readonly #servedIn: () => string[];

  constructor(name: string, store: Store, servedIn: () => string[]) {
    this.name = name;
    this.store = store;
    this.#servedIn = servedIn;
  }

  get flow(): Flow {
    return { participant: this.name, reactions: this.#reactions };
  }

  subscribe(source: Source, handler: Subscription["handler"]): void {
    const label = `${this.name} on ${source.topic}`;
    checkEventHandler(label, handler, isEndedTopic(source.topic));
    if (this.subscriptions.has(source.topic)) throw new SkaldError("invalid", `${label} has two handlers`);
    const subscription = new Subscription(this, source, handler);
    this.#declare(label, { on: source.topic }, handler);
    this.subscriptions.set(source.topic, subscription);
  }

  /** The rows for a command's barrier. */
  rowsFor(command: string, emits: Emits, rows: RowChanger): RowChanger {
    if (!emits.publishes && !emits.starts) return rows;
    this.#declare(`${this.name}.${command}`, { command }, emits);
    return this.sending(emits, ({ id, key }) => ({ correlationId: id, causationId: key, hops: 0 }), undefined, rows);
  }

  /** Rows whose transactions also write what the handler sends. An event's row does not know its `conversions`. */
  sending(
    emits: Emits,
    causeOf: (row: Row) => Omit<Origin, "source" | "namespace">,
    conversions?: readonly Conversion[],
    rows: RowChanger = this.store.rows,
  ): RowChanger {
    const { events } = this.store;
    return {
      change: (claim, decide, hints) => {
        let draft: OutboxDraft | undefined;
        const stored = andThen(events.open(), () =>
          rows.change(
            claim,
            (row, session) => {
              const { tx } = session.context;
              const origin = { source: this.name, namespace: row.namespace, ...causeOf(row) };
              const own = new OutboxDraft(emits, origin, events.guardOf(tx));
              draft = own;
              const rollBack = (): MaybePromise<unknown> => andThen(session.rollBack(), () => own.clear());
              const next = decide(row, {
                ...session,
                context: { tx, publish: own.publish, start: own.start },
                rollBack,
              });
              return andThen(next, (changed) =>
                andThen(own.write(events, tx, conversions ?? conversionsIn(changed)), () => changed),
              );
            },
            hints,
          ),
        );
        return andThen(stored, (row) => this.#committed(draft, row));
      },
    };
  }

  outbox(emits: Emits): Outbox<unknown> {
    checkOptions(`the outbox of ${this.name}`, emits, { publishes: true, starts: true });
    this.#declare(`the outbox of ${this.name}`, {}, emits ?? {});
    const { store } = this;
    const begin = (tx: unknown): OutboxDraft => {
      const [namespace = "", other] = new Set(this.#servedIn());
      if (other) throw new SkaldError("invalid", `${this.name} is served in two namespaces, and its outbox needs one`);
      return new OutboxDraft(emits ?? {}, { source: this.name, namespace, hops: 0 }, store.events.guardOf(tx));
    };
    return {
      transaction: async (work) => {
        let draft: OutboxDraft | undefined;
        await store.events.open();
        // A store may run the work again, and what the attempt that it rolled back had sent must go with it.
        const attempt = (tx: unknown) => {
          const own = begin(tx);
          draft = own;
          return andThen(work({ tx, publish: own.publish, start: own.start }), (value) =>
            andThen(own.write(store.events, tx), () => value),
          );
        };
        wrappedWork.set(attempt, work);
        const result = await store.transaction(attempt);
        return this.#committed(draft, result);
      },
      // Only the caller knows when it commits, so the relay finds these rows on its next round.
      join: (tx, work) => {
        const draft = begin(tx);
        const admitted = andThen(work({ publish: draft.publish, start: draft.start }), () => store.events.admit(tx));
        const written = andThen(admitted, () => draft.write(store.events, tx));
        return Promise.resolve(written).then(() => {});
      },
    };
  }

  #committed<T>(draft: OutboxDraft | undefined, result: T): T {
    if (draft?.size) for (const kind of draft.kinds) for (const wake of this.relays) wake(kind);
    return result;
  }

  #declare(label: string, trigger: Pick<Reaction, "on" | "command">, emits: Emits): void {
    checkEmits(emits, label);
    if (this.#servedIn().length > 0) throw new SkaldError("invalid", `${label} must be declared before it is served`);
    const publishes = (emits.publishes ?? []).map(({ name }) => name);
    const starts = (emits.starts ?? []).map((saga) => ({ saga: saga.name, commands: commandsOf(saga) }));
    for (const saga of emits.starts ?? []) this.sagas.set(saga.name, saga);
    for (const field of (emits.publishes ?? []).flatMap(({ sensitive = [] }) => sensitive)) this.sensitive.add(field);
    this.#reactions.push({ ...trigger, publishes, starts });
  }
}

function commandsOf({ paths }: SagaDefinition): string[] {
  return [...new Set([...paths.values()].flatMap((step) => ("command" in step ? [commandName(step.command)] : [])))];
}
