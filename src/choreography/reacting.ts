import { isSaga, type SagaDefinition } from "../core/definition.js";
import { SkaldError } from "../core/errors.js";
import type { Conversion } from "../core/kept.js";
import { checkName } from "../core/names.js";
import { clonePayload, type Payload, toPayload } from "../core/payload.js";
import { read as readPayload } from "../core/reading.js";
import type { Parsed, Schema } from "../core/schema.js";
import { recall } from "../participants/barrier/seen.js";
import { andThen, type MaybePromise } from "../runtime/maybe-promise.js";
import { anySaga, type Envelope, type EventType, endedTopic, isEventType, stuckTopic } from "./event-type.js";
import type { EndedContext, EndedFilter, EventContext, EventHandler, StuckContext } from "./handlers.js";
import type { Emits } from "./outgoing.js";
import type { EventRegistry, Outbox } from "./registry.js";
import { isErasedEnd } from "./streams/ended-sagas.js";
import type { EventData, Subscription } from "./subscription.js";

/** How a participant takes part in events. Call these before it is served. */
export interface Reacting<Tx> {
  /** Subscribes durably. Events come at least once and in any order, and the handler's effect lands once. */
  on<Data extends Schema, Result = unknown>(
    type: EventType<Data>,
    handler: EventHandler<EventContext<Parsed<Data>>, Tx, Result>,
  ): this;
  /** Subscribes durably to the ends of a saga, of any version. With "*", to those of every saga. */
  onEnded<Input = unknown, Output = unknown, Result = unknown>(
    saga: SagaDefinition<Input, Output> | string,
    handler: EventHandler<EndedContext<Input, Output>, Tx, Result> & EndedFilter,
  ): this;
  /** Subscribes durably to each time that a saga gets stuck and needs an operator. With "*", for every saga. */
  onStuck<Result = unknown>(
    saga: SagaDefinition<never, unknown> | string,
    handler: EventHandler<StuckContext, Tx, Result>,
  ): this;
  outbox(emits: Emits): Outbox<Tx>;
}

function nameOf(saga: unknown): string {
  return saga === anySaga ? saga : checkName(isSaga(saga) ? saga.name : saga, "the saga's name");
}

function copiesOf(members: object): EventData {
  const copy = (): object => clonePayload(members as Payload) as object;
  return { members: copy(), copy };
}

export function reacting<Tx>(registry: EventRegistry): Reacting<Tx> {
  return {
    on(type, handler) {
      if (!isEventType(type)) throw new SkaldError("invalid", "on() needs what event() returns");
      const read = async ({ data }: Envelope): Promise<EventData> => {
        const sent = toPayload(data, type.name);
        const { parsed, value, parsing } = await readPayload(type.data, sent, type.name);
        const copy = (): MaybePromise<object> =>
          andThen(recall(type.data, sent, { value, parsing }, type.name, false), (data) => ({ data }));
        return { members: { data: parsed }, copy, value, conversions: parsing?.conversions };
      };
      registry.subscribe({ topic: type.name, read }, handler as Subscription["handler"]);
      return this;
    },
    onEnded(definition, handler) {
      const saga = nameOf(definition);
      const read = async (envelope: Envelope): Promise<EventData> => {
        const { conversions, ...members } = envelope.data as { conversions?: Conversion[] };
        return { ...copiesOf(members), conversions, erased: isErasedEnd(envelope) };
      };
      registry.subscribe({ topic: endedTopic(saga), saga, read }, handler as Subscription["handler"]);
      return this;
    },
    onStuck(definition, handler) {
      const saga = nameOf(definition);
      const read = async ({ data }: Envelope): Promise<EventData> => copiesOf({ letter: data });
      registry.subscribe({ topic: stuckTopic(saga), saga, read }, handler as Subscription["handler"]);
      return this;
    },
    outbox: (emits) => registry.outbox(emits) as Outbox<Tx>,
  };
}
