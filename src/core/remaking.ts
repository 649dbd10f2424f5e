// Gives saga code the parts of a parsed value that no journal can hold, by running the schema again.

import { findStep, resultSchema, type SagaDefinition } from "./definition.js";
import { type Kept, likenessesIn, type Parsing, restore } from "./kept.js";
import { clonePayload, type Payload, samePayload } from "./payload.js";
import { parseKeptAgain, type Reading } from "./reading.js";
import type { Schema } from "./schema.js";
import type { SagaState } from "./state.js";
import { atOnce, drive, isThenable } from "./stepwise.js";

interface Fetched {
  readonly parsed: unknown;
  /** What its opaque parts looked like before saga code got them, if it has since they were last compared. */
  lentAs?: Payload[];
}

/** A decision cannot wait, so what an asynchronous schema gives is fetched before it, and kept while it is unchanged. */
const late = new WeakMap<Parsing, Fetched | { error: unknown }>();
const synchronous = new WeakSet<Parsing>();

export function remake(schema: Schema, kept: Kept, label: string): unknown {
  const { parsing } = kept;
  if (!parsing?.opaque) return clonePayload(kept.value);
  const known = late.get(parsing);
  if (known && "error" in known) throw known.error;
  if (known) {
    known.lentAs ??= likenessesIn(known.parsed, kept);
    return restore(kept, known.parsed);
  }
  const parsed = drive(parseKeptAgain(schema, parsing.sent, kept, label));
  return restore(kept, atOnce(parsed, "a schema that was synchronous for this payload is not any more"));
}

export function rememberLate(reading: Reading): Reading {
  if (reading.parsing?.opaque) late.set(reading.parsing, { parsed: reading.parsed });
  return reading;
}

/** Never fails: a value that cannot be remade must halt only the code that reads it, and not refuse a cancel. */
export function prepareRemaking(definition: SagaDefinition, state: SagaState): Promise<unknown> | undefined {
  const waits: Promise<unknown>[] = [];
  if (state.parsing?.opaque) prepare(definition.input, state.input, state.parsing, "input", waits);
  for (const list of [state.tasks, state.signals]) {
    for (const holder of list) {
      const { step, parsing } = holder;
      const schema = parsing?.opaque && resultSchema(findStep(definition, step));
      if (parsing && schema)
        prepare(schema, "output" in holder ? holder.output : holder.data, parsing, "output", waits);
    }
  }
  return waits.length > 0 ? Promise.all(waits) : undefined;
}

function prepare(
  schema: Schema,
  value: Kept["value"],
  parsing: Parsing,
  label: string,
  waits: Promise<unknown>[],
): void {
  if (synchronous.has(parsing) || isAsFetched(parsing)) return;
  const remember = (parsed: unknown): unknown => late.set(parsing, { parsed });
  const fail = (error: unknown): unknown => late.set(parsing, { error });
  late.delete(parsing);
  try {
    const parsed = drive(parseKeptAgain(schema, parsing.sent, { value, parsing }, label));
    if (isThenable(parsed)) waits.push(parsed.then(remember, fail));
    else synchronous.add(parsing);
  } catch (error) {
    fail(error);
  }
}

/** A change that saga code has made would last until the next replay, so the saga's way would depend on when that comes. */
function isAsFetched(parsing: Parsing): boolean {
  const known = late.get(parsing);
  if (!known || "error" in known) return false;
  if (known.lentAs && !samePayload(known.lentAs, likenessesIn(known.parsed, { parsing }))) return false;
  known.lentAs = undefined;
  return true;
}
