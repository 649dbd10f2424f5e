// Part of skald-sagas/contract, which browsers load, so it is kept apart from the code that handles events.
import { SkaldError } from "../core/errors.js";
import { checkName } from "../core/names.js";
import { isSchema, type Schema } from "../core/schema.js";
import type { EventType } from "./event-type.js";

/** Declares an event. Name it in the past tense: it is a fact, and no subscriber can refuse it. */
export function event<Data extends Schema>(name: string, data: Data): EventType<Data> {
  checkName(name, "the event's name");
  if (!isSchema(data)) throw new SkaldError("invalid", `event ${name} needs a Standard Schema for its data`);
  return { name, data };
}
