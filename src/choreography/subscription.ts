import { AttemptError } from "../core/causes.js";
import type { Command } from "../core/contract.js";
import { toMs } from "../core/duration.js";
import type { Conversion } from "../core/kept.js";
import { describeThrown } from "../core/thrown.js";
import type { Barrier, HandleOptions } from "../participants/barrier/barrier.js";
import { LocalBarrier } from "../participants/barrier/local.js";
import { OutsideBarrier } from "../participants/barrier/outside.js";
import { bareClaim, type Row } from "../participants/barrier/row.js";
import type { TransactionContext } from "../participants/handlers.js";
import type { RowChanger, Store } from "../participants/stores/store.js";
import { andThen, type MaybePromise } from "../runtime/maybe-promise.js";
import { MissingKey } from "../transport/keys.js";
import { eventClaim, reactionTerms } from "./event-row.js";
import { attemptsWithin, digest, type Envelope, type EventLetterCause, type Topic } from "./event-type.js";
import type { EndedFilter, EventHandler } from "./handlers.js";
import type { Emits, Origin } from "./outgoing.js";

export interface DeliverOptions extends HandleOptions {
  /** Runs the handler even if the row that would show a repeat may have been pruned. */
  readonly despiteAge?: boolean;
}

/** Why an event was not handled. Only `failed` is worth another attempt. */
export interface HandlerFailure {
  readonly cause: EventLetterCause;
  readonly message: string;
  /** Set if no repeat can help with this failure either. */
  readonly final?: boolean;
}

export interface Source {
  readonly topic: Topic;
  /** Set if it subscribes to a saga's ends or to its getting stuck, and not to an event. It may be `anySaga`. */
  readonly saga?: string;
  /** Throws if the event's data does not fit. */
  read(envelope: Envelope): Promise<EventData>;
}

export interface EventData {
  /** The members of the handler's context that come from the event's data. */
  readonly members: object;
  /** The same members again, whatever a handler has done to them. */
  copy(): MaybePromise<object>;
  /** Their values as a payload, which an error's text must not show. */
  readonly value?: unknown;
  readonly conversions?: readonly Conversion[];
  /** Set for the end of a saga whose payloads are gone. No handler may be given what is left. */
  readonly erased?: boolean;
}

export const erasedUnheard = "the saga was erased before this subscriber had handled its end";

class TooOld extends Error {}
class Erased extends Error {}
class NoRow extends Error {}

type EventRef = Pick<Envelope, "eventId" | "source" | "at">;

/** What a subscription needs of its participant. */
interface Subscriber {
  readonly name: string;
  readonly store: Store;
  sending(
    emits: Emits,
    causeOf: (row: Row) => Omit<Origin, "source" | "namespace">,
    conversions?: readonly Conversion[],
  ): RowChanger;
}

/** One handler of one topic, behind a barrier that has a row for each event. */
export class Subscription {
  readonly source: Source;
  readonly handler: EventHandler<object, unknown> & EndedFilter;
  /** What its rows are filed under. */
  readonly command: string;
  readonly maxAttempts: number;
  readonly #subscriber: Subscriber;
  readonly #terms: Command;

  constructor(subscriber: Subscriber, source: Source, handler: Subscription["handler"]) {
    const { name: participant } = subscriber;
    const name = `on.${source.topic}`;
    this.source = source;
    this.handler = handler;
    this.command = `${participant}.${name}`;
    this.maxAttempts = attemptsWithin(toMs(handler.retryFor ?? "1h", `retryFor of ${this.command}`));
    if (handler.outside) toMs(handler.keyLifetime, `keyLifetime of ${this.command}`);
    this.#subscriber = subscriber;
    this.#terms = reactionTerms(participant, name);
  }

  /** Resolves with nothing once the event has had its effect, now or earlier. It rejects only with `MissingKey`. */
  async deliver(envelope: Envelope, options: DeliverOptions = {}): Promise<HandlerFailure | undefined> {
    const { namespace = "skald", now = Date.now } = options;
    const { format: _, data: __, trace: ___, sensitive: ____, ...event } = envelope;
    const key = this.keyOf(event, namespace);
    let data: EventData;
    try {
      data = await this.source.read(envelope);
    } catch (error) {
      return { cause: "invalid", message: describeThrown(error, [envelope.data]) };
    }
    const payloads = [envelope.data, data.value];
    try {
      const context = { ...data.members, event, key };
      const renew = (): MaybePromise<object> => andThen(data.copy(), (members) => Object.assign(context, members));
      const barrier = this.#barrier(context, beforeRepeats(this.#rows(envelope, data, options), renew));
      const claim = eventClaim(this.command, key, namespace, event, Math.floor(now()));
      await barrier.handle({ op: "run", attempt: 1 }, claim, { ...options, payloads });
      return undefined;
    } catch (error) {
      if (error instanceof MissingKey) throw error;
      if (error instanceof Erased) return { cause: "missed", message: erasedUnheard };
      options.onThrow?.(error);
      if (error instanceof AttemptError && error.final)
        return { cause: "failed", message: describeThrown(error, payloads), final: true };
      return { cause: error instanceof TooOld ? "tooOld" : "failed", message: describeThrown(error, payloads) };
    }
  }

  /** Dates the row of an event that was given up, if it has one. Until it is pruned, a copy still finds its intent. */
  async release(event: EventRef, namespace: string): Promise<void> {
    const { rows, events } = this.#subscriber.store;
    const key = this.keyOf(event, namespace);
    try {
      await rows.change(bareClaim(this.command, key, namespace, event.at), (row, { context }) => {
        if (row.state === "claimed") throw new NoRow();
        return andThen(events.markHandled(context.tx, this.command, key, event.at), () => row);
      });
    } catch (error) {
      if (!(error instanceof NoRow)) throw error;
    }
  }

  keyOf({ source, eventId }: EventRef, namespace: string): string {
    return digest(namespace, this.command, source, eventId);
  }

  #barrier(context: object, rows: RowChanger): Barrier {
    const { handler } = this;
    const inTransaction = ({ tx, publish, start }: TransactionContext<unknown>): TransactionContext<unknown> => ({
      ...context,
      tx,
      publish,
      start,
    });
    const nothing = (): undefined => undefined;
    if (!handler.outside) {
      const run = (context: TransactionContext<unknown>): unknown =>
        andThen(handler.run(inTransaction(context)), nothing);
      return new LocalBarrier(this.#terms, { run, undo: nothing }, rows);
    }
    const { run, reconcile, record, keyLifetime } = handler;
    // A result that nothing records need not be JSON.
    const calling = (hook: typeof run) => (): unknown =>
      andThen(hook.call(handler, context), record ? (result) => result : nothing);
    return new OutsideBarrier(
      this.#terms,
      {
        outside: true,
        keyLifetime,
        run: calling(run),
        reconcile: reconcile && calling(reconcile),
        record: ({ verdict, ...context }) =>
          verdict.outcome === "done" && record?.call(handler, { ...inTransaction(context), result: verdict.output }),
        undo: nothing,
      },
      rows,
    );
  }

  /** Dates each finished row by its event, and takes no event for new whose row may have been pruned. */
  #rows(
    { eventId, correlationId, hops, at }: Envelope,
    { conversions, erased }: EventData,
    { despiteAge }: DeliverOptions,
  ): RowChanger {
    const { events } = this.#subscriber.store;
    const rows = this.#subscriber.sending(
      this.handler,
      () => ({ causationId: eventId, correlationId, hops: hops + 1 }),
      conversions,
    );
    return {
      change: (claimed, decide) =>
        rows.change(claimed, (row, session) => {
          const { command, namespace, key, state } = row;
          if (erased && state !== "done") throw new Erased();
          const { tx } = session.context;
          const isNew = state === "claimed" && !despiteAge;
          return andThen(isNew ? events.readMark(tx, { command, namespace, name: "horizon" }) : 0, (horizon = 0) => {
            if (at <= horizon) throw new TooOld("rows as old as this event have been pruned, so it may be a repeat");
            return andThen(decide(row, session), (next) =>
              // Only `record` reads an outside call's result, and it has.
              next.state === "done" && next !== row
                ? andThen(
                    events.markHandled(tx, command, key, at),
                    (): Row => ({ ...next, reply: { outcome: "done" } }),
                  )
                : next,
            );
          });
        }),
    };
  }
}

/** A store may run a transaction's work again, and the handler must not find its data as the first run left it. */
function beforeRepeats(rows: RowChanger, renew: () => MaybePromise<unknown>): RowChanger {
  return {
    change(claimed, decide) {
      let runs = 0;
      return rows.change(claimed, (row, session) => andThen(runs++ > 0 && renew(), () => decide(row, session)));
    },
  };
}
