// Whether a saga's stored data is what another version's schemas would have given. Its code is typed to expect that.

import { kindOf } from "./conversions.js";
import { findStep, pathOf, resultSchema, type SagaDefinition, type Step } from "./definition.js";
import { formatPath, SkaldError } from "./errors.js";
import type { Kept } from "./kept.js";
import { copyWith, type Path, valueAt } from "./paths.js";
import { clonePayload, isDate, isMap, type Payload, samePayload } from "./payload.js";
import { type Reading, read } from "./reading.js";
import { pathsRefused, type Schema } from "./schema.js";
import type { SagaState } from "./state.js";
import type { Stepwise } from "./stepwise.js";
import { convertedFields, fieldAt } from "./stored-conversions.js";

interface Stored extends Kept {
  /** The path of its step, or "" for the saga's input. */
  readonly path: string;
  readonly label: "input" | "output" | "data";
  readonly schema: Schema | undefined;
  /** What it was parsed from. Of most values the journal does not keep that. */
  readonly sent?: Payload;
}

/** Throws `conflict` for the first value that `target` would read otherwise. `shared` is that of `Migrate`. */
export function* requireSameData(state: SagaState, target: SagaDefinition, shared: readonly string[]): Stepwise<void> {
  for (const stored of storedIn(state, target)) {
    const { path, label, schema } = stored;
    const problem = schema && (yield* misreading(schema, stored, shared.includes(path)));
    if (!problem) continue;
    const field = formatPath(label, problem.at).replace(/\[\d+\]/g, "[]");
    throw new SkaldError(
      "conflict",
      `version ${target.version} ${problem.words(path ? `${field} of ${path}` : field)}`,
    );
  }
}

/** The paths at which two definitions have the very same schema. */
export function sharedSchemas(source: SagaDefinition, target: SagaDefinition): string[] {
  const schemaOf = (step?: Step): Schema | undefined => (step?.kind === "saga" ? step.child.input : resultSchema(step));
  const steps = [...target.paths].filter(([path, step]) => schemaOf(step) === schemaOf(source.paths.get(path)));
  return [...(source.input === target.input ? [""] : []), ...steps.map(([path]) => path)];
}

function* storedIn({ input, sent, parsing, tasks, signals }: SagaState, target: SagaDefinition): Generator<Stored> {
  yield { path: "", label: "input", schema: target.input, value: input, sent, parsing };
  for (const task of tasks) {
    const [path, step] = [pathOf(task.step), findStep(target, task.step)];
    // A step that has changed its kind is refused for that.
    if (!step || step.kind !== task.kind) continue;
    if (step.kind === "saga") {
      yield { path, label: "input", schema: step.child.input, value: task.input, parsing: task.inputParsing };
    } else if (task.command !== undefined && task.phase === "done") {
      yield { path, label: "output", schema: resultSchema(step), value: task.output, parsing: task.parsing };
    }
  }
  for (const { step, data, parsing } of signals) {
    const wait = findStep(target, step);
    if (wait?.kind === "wait") yield { path: pathOf(step), label: "data", schema: wait.schema, value: data, parsing };
  }
}

interface Problem {
  readonly at: Path;
  words(field: string): string;
}

const lacking = (field: string): string => `needs ${field}, which the saga has not stored: make it optional`;
const refused = (field: string): string => `has a schema that refuses the saga's ${field}`;
const changed = (field: string): string => `has a schema that may read ${field} otherwise than it was stored`;

/** With `unchanged`, a transform's result need not pass it again, but a field may still have been added in place. */
function* misreading(schema: Schema, stored: Stored, unchanged: boolean): Stepwise<Problem | undefined> {
  const { value, parsing, sent = parsing?.sent } = stored;
  const source = sent === undefined ? yield* likelySource(schema, stored) : sent;
  const faults = (yield pathsRefused(schema, clonePayload(source))) as Path[];
  const absent = faults.find((at) => valueAt(source, at) === undefined);
  if (absent) return { at: absent, words: lacking };
  if (faults[0]) return unchanged && sent === undefined ? undefined : { at: faults[0], words: refused };
  const today = (yield read(schema, source, "")) as Reading;
  const convertsAlike = samePayload(today.parsing?.conversions as Payload, parsing?.conversions as Payload);
  // The journal has one sample of each conversion, such as of euros to cents, so its other values cannot be compared.
  const converted = sent === undefined && convertsAlike ? convertedFields(value, parsing?.conversions ?? []) : [];
  for (const at of differences(value, today.value, [])) {
    if (valueAt(value, at) === undefined) return { at, words: lacking };
    // A default, such as a random id, is made once.
    const wasDefault = sent !== undefined && valueAt(sent, at) === undefined;
    const keepsType = kindOf(valueAt(value, at)) === kindOf(valueAt(today.value, at));
    const wasConverted = keepsType && converted.some((field) => fieldAt(at).startsWith(field));
    if (!unchanged && !wasConverted && !wasDefault) return { at, words: changed };
  }
  // A Decimal's likeness is the very text that it was made from, but only what was opaque when stored is made again.
  const plain = today.parsing?.opaque?.find((at) => !parsing?.opaque?.some((was) => samePayload(was, at)));
  return plain && !unchanged ? { at: plain, words: changed } : undefined;
}

/** A payload that the stored value may have been parsed from: its conversions undone, and as text where need be. */
function* likelySource(schema: Schema, { value, parsing }: Kept): Stepwise<Payload | undefined> {
  const undo = (part: Payload | undefined): Payload | undefined => {
    const sample = parsing?.conversions?.find(([, to]) => samePayload(to, part));
    if (sample) return sample[0];
    if (Array.isArray(part)) return part.map(undo) as Payload;
    return isMap(part)
      ? (Object.fromEntries(Object.entries(part).map(([key, it]) => [key, undo(it as Payload)])) as Payload)
      : part;
  };
  let source = undo(value);
  for (const at of (yield pathsRefused(schema, clonePayload(source))) as Path[]) {
    const part = valueAt(source, at);
    if (isDate(part)) source = copyWith(source, at, part.toISOString());
    else if (typeof part === "number" || typeof part === "bigint") source = copyWith(source, at, String(part));
  }
  return source;
}

/** Where `today` has something that `stored` has not. A field that is no longer read does no harm. */
function* differences(stored: Payload | undefined, today: Payload | undefined, at: Path): Generator<Path> {
  if (Array.isArray(stored) && Array.isArray(today) && stored.length === today.length) {
    for (const [index, item] of today.entries()) yield* differences(stored[index], item, [...at, index]);
  } else if (isMap(stored) && isMap(today)) {
    for (const key in today) yield* differences(stored[key] as Payload, today[key] as Payload, [...at, key]);
  } else if (today !== undefined && !samePayload(stored, today)) yield at;
}
