// Part of skald-sagas/contract, which browsers load, so it is kept apart from the code that handles events.
import { SkaldError } from "../core/errors.js";
import { checkName } from "../core/names.js";
import { checkOptions } from "../core/options.js";
import { isSchema, type Schema } from "../core/schema.js";
import { readSensitive, type SentField } from "../core/sensitive.js";
import type { EventType } from "./event-type.js";

export interface EventOptions<Data extends Schema> {
  /** Fields of the data that operators must ask to see, such as `card.number`. */
  readonly sensitive?: readonly SentField<Data>[];
}

/** Declares an event. Name it in the past tense: it is a fact, and no subscriber can refuse it. */
export function event<Data extends Schema>(
  name: string,
  data: Data,
  options: EventOptions<NoInfer<Data>> = {},
): EventType<Data> {
  checkName(name, "the event's name");
  if (!isSchema(data)) throw new SkaldError("invalid", `event ${name} needs a Standard Schema for its data`);
  checkOptions(`event ${name}`, options, { sensitive: true });
  return { name, data, sensitive: readSensitive(`event ${name}`, options.sensitive) };
}
