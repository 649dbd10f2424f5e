import { isSaga, type SagaDefinition } from "../core/definition.js";
import { SkaldError } from "../core/errors.js";
import { cloneJson, toPayload } from "../core/json.js";
import type { Conversion } from "../core/kept.js";
import { checkName } from "../core/names.js";
import { read as readPayload } from "../core/reading.js";
import type { Parsed, Schema } from "../core/schema.js";
import { type Envelope, type EventType, endedTopic, isEventType } from "./event-type.js";
import type { EndedContext, EndedFilter, EventContext, EventHandler } from "./handlers.js";
import type { Emits } from "./outgoing.js";
import type { EventRegistry, Outbox } from "./registry.js";
import type { EventData, Subscription } from "./subscription.js";

/** How a participant takes part in events. Call these before it is served. */
export interface Reacting<Tx> {
  /** Subscribes durably. Events come at least once and in any order, and the handler's effect lands once. */
  on<Data extends Schema, Result = unknown>(
    type: EventType<Data>,
    handler: EventHandler<EventContext<Parsed<Data>>, Tx, Result>,
  ): this;
  /** Subscribes durably to the ends of a saga, of any version. */
  onEnded<Input = unknown, Output = unknown, Result = unknown>(
    saga: SagaDefinition<Input, Output> | string,
    handler: EventHandler<EndedContext<Input, Output>, Tx, Result> & EndedFilter,
  ): this;
  outbox(emits: Emits): Outbox<Tx>;
}

export function reacting<Tx>(registry: EventRegistry): Reacting<Tx> {
  return {
    on(type, handler) {
      if (!isEventType(type)) throw new SkaldError("invalid", "on() needs what event() returns");
      const read = async ({ data }: Envelope): Promise<EventData> => {
        const { parsed, value, parsing } = await readPayload(type.data, toPayload(data, type.name), type.name);
        return { members: { data: parsed }, value, conversions: parsing?.conversions };
      };
      registry.subscribe({ topic: type.name, read }, handler as Subscription["handler"]);
      return this;
    },
    onEnded(definition, handler) {
      const saga = checkName(isSaga(definition) ? definition.name : definition, "the saga's name");
      const read = async ({ data }: Envelope): Promise<EventData> => {
        const { conversions, ...members } = cloneJson(data) as { conversions?: Conversion[] };
        return { members, conversions };
      };
      registry.subscribe({ topic: endedTopic(saga), saga, read }, handler as Subscription["handler"]);
      return this;
    },
    outbox: (emits) => registry.outbox(emits) as Outbox<Tx>,
  };
}
