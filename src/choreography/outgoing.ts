import { randomUUID } from "node:crypto";
import type { StartOptions } from "../client/client.js";
import { refuseRepeat } from "../core/conversions.js";
import { isSaga, type SagaDefinition } from "../core/definition.js";
import { readDelay, startTimeOptions } from "../core/delayed-start.js";
import { SkaldError } from "../core/errors.js";
import { toStoredText } from "../core/json-form.js";
import type { Conversion } from "../core/kept.js";
import { checkId } from "../core/names.js";
import { checkOptions } from "../core/options.js";
import { clonePayload, type Payload, toPayload } from "../core/payload.js";
import { parse, type Schema, type Sent } from "../core/schema.js";
import { drive } from "../core/stepwise.js";
import { mayQuote } from "../core/thrown.js";
import type { TransactionGuard } from "../participants/stores/transaction-guard.js";
import { andThen, type MaybePromise, orElse } from "../runtime/maybe-promise.js";
import { activeTrace } from "../telemetry/tracer.js";
import { type Envelope, type EventType, eventFormat, isEventType } from "./event-type.js";
import { type OutboxRow, startPrefix } from "./stores/outbox-row.js";
import type { EventTables } from "./stores/tables.js";

/** What a handler may send. Nothing else is let out, so that the drawn flow is the real one. */
export interface Emits {
  readonly publishes?: readonly EventType[];
  readonly starts?: readonly SagaDefinition[];
}

/** Both write to the outbox in the open transaction: what they send leaves if, and only if, that commits. */
export interface Outgoing {
  /** `correlationId` defaults to that of the event being handled, or to the saga's id. */
  readonly publish: <Data extends Schema>(
    type: EventType<Data>,
    data: NoInfer<Sent<Data>>,
    options?: { readonly correlationId?: string | number },
  ) => void;
  readonly start: <Input>(saga: SagaDefinition<Input>, options: StartOptions<NoInfer<Input>>) => void;
}

/** Where the events of one transaction come from. */
export interface Origin extends Pick<Envelope, "source" | "causationId" | "hops"> {
  /** Empty if it is whichever namespace serves the participant. */
  readonly namespace: string;
  readonly correlationId?: string;
}

/** Past this many unsent rows, the transactions that would add to them fail. */
export const maxOutboxRows = 100_000;

function notListed(list: keyof Emits, name: string | undefined): SkaldError {
  return new SkaldError("invalid", `${name} is not listed in this handler's ${list}`);
}

/** For handlers that list nothing. */
export const nothingOutgoing: Outgoing = {
  publish(type) {
    throw notListed("publishes", type?.name);
  },
  start(saga) {
    throw notListed("starts", saga?.name);
  },
};

export function checkEmits({ publishes = [], starts = [] }: Emits, label: string): void {
  if (!Array.isArray(publishes) || !publishes.every(isEventType)) {
    throw new SkaldError("invalid", `${label} needs a list of what event() returns for publishes`);
  }
  if (!Array.isArray(starts) || !starts.every(isSaga)) {
    throw new SkaldError("invalid", `${label} needs a list of finished sagas for starts`);
  }
}

function check(
  schema: Schema,
  payload: Payload,
  label: string,
  conversions: readonly Conversion[],
): MaybePromise<unknown> {
  const noRepeat = (): unknown => conversions.length > 0 && drive(refuseRepeat(schema, payload, conversions, label));
  return orElse(
    () => andThen(parse(schema, clonePayload(payload), label), noRepeat),
    (error) => {
      throw mayQuote(error, [payload]);
    },
  );
}

/** Gathers what one transaction sends and writes it at the end, so that a handler has no promise to forget. */
export class OutboxDraft implements Outgoing {
  readonly #emits: Emits;
  readonly #origin: Origin;
  readonly #guard: TransactionGuard | undefined;
  #items: { row: OutboxRow; schema: Schema; payload: Payload }[] = [];
  #closed = false;

  /** There is a `guard` if the transaction is one that a SQL store began. */
  constructor(emits: Emits, origin: Origin, guard: TransactionGuard | undefined) {
    this.#guard = guard;
    this.#emits = emits;
    this.#origin = origin;
  }

  get size(): number {
    return this.#items.length;
  }

  get kinds(): Set<OutboxRow["kind"]> {
    return new Set(this.#items.map(({ row }) => row.kind));
  }

  readonly publish: Outgoing["publish"] = (type, given, options) => {
    checkOptions("publish()", options, { correlationId: true });
    if (!this.#emits.publishes?.some(({ name }) => name === type?.name)) throw notListed("publishes", type?.name);
    const { source, causationId, hops, correlationId: inherited } = this.#origin;
    const eventId = randomUUID();
    const correlationId = checkId(options?.correlationId ?? inherited ?? eventId, "correlationId");
    const data = toPayload(given, type.name);
    const info = { eventId, type: type.name, source, correlationId, causationId, hops, at: Date.now() };
    const envelope: Envelope = { format: eventFormat, ...info, data, trace: activeTrace(), sensitive: type.sensitive };
    this.#add({ id: eventId, kind: "event", name: type.name }, envelope, type.data, data);
  };

  readonly start: Outgoing["start"] = (saga, options) => {
    checkOptions("start()", options, { id: true, input: true, ref: true, ...startTimeOptions });
    const { id, input: given, ref } = options;
    if (!this.#emits.starts?.some(({ name }) => name === saga?.name)) throw notListed("starts", saga?.name);
    const input = toPayload(given, "input");
    const trace = activeTrace();
    const request = {
      id: checkId(id),
      input,
      ref: ref === undefined ? undefined : checkId(ref, "ref"),
      trace,
      ...readDelay(options),
    };
    this.#add(
      { id: startPrefix(saga.name, request.id) + randomUUID(), kind: "start", name: saga.name },
      request,
      saga.input,
      input,
    );
  };

  clear(): void {
    this.#items = [];
  }

  /** `conversions` are the transforms that the sender's own data has been through. */
  write<Tx>(tables: EventTables<Tx>, tx: Tx, conversions: readonly Conversion[] = []): MaybePromise<unknown> {
    this.#closed = true;
    if (this.size === 0) return;
    const { source } = this.#origin;
    let done: MaybePromise<unknown> = andThen(tables.holdsMore(tx, source, maxOutboxRows - 1), (full) => {
      if (full) throw new SkaldError("busy", `the outbox of ${source} is full, with ${maxOutboxRows} unsent messages`);
    });
    for (const { row, schema, payload } of this.#items) {
      done = andThen(done, () => check(schema, payload, row.name, conversions));
    }
    for (const { row } of this.#items) done = andThen(done, () => tables.add(tx, row));
    return done;
  }

  #add(head: Pick<OutboxRow, "id" | "kind" | "name">, body: object, schema: Schema, payload: Payload): void {
    if (this.#closed) {
      const error = new Error("this transaction has ended, so nothing more can be sent with it");
      // The handler may catch the error, and its other writes must not commit without this one.
      this.#guard?.check();
      this.#guard?.spoil(error);
      throw error;
    }
    const { source, namespace } = this.#origin;
    const row = { ...head, source, namespace, body: toStoredText(body), createdAt: Date.now() };
    const { length } = this.#items;
    this.#guard?.hold(() => this.#items.splice(length));
    this.#items.push({ row, schema, payload });
  }
}
