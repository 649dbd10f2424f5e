// How a parsed value is stored, so that whoever reads it later sees the same value whatever has been deployed since.
import { formatPath } from "./errors.js";
import { fromJsonText, toJsonText } from "./json-form.js";
import { type Path, setAt, valueAt } from "./paths.js";
import {
  clonePayload,
  holds,
  isBytes,
  isDate,
  isMap,
  type Payload,
  samePayload,
  toOptionalPayload,
  toPayload,
} from "./payload.js";

/** One sample of a transform that changes its own result: what it got, what it gave, and what it makes of that. */
export type Conversion = [from: Payload, to: Payload, again?: Payload];

/** What a schema did that its stored result does not show. Most schemas leave nothing to note. */
export interface Parsing {
  /** Where the result has something that no payload can hold, such as a Decimal. Its likeness is stored there. */
  readonly opaque?: Path[];
  /** The payload that the opaque parts are made from again. */
  readonly sent?: Payload;
  readonly conversions?: Conversion[];
}

export interface Kept {
  readonly value?: Payload;
  readonly parsing?: Parsing;
}

/** Stores all of a value that a payload can hold, so that defaults such as random ids are never made twice. */
export function keep(parsed: unknown, label: string, sent?: Payload): Kept {
  const opaque: Path[] = [];
  const value = toOptionalPayload(hasOpaque(parsed) ? flatten(parsed, [], opaque) : parsed, label);
  if (opaque.length === 0) return { value };
  return { value, parsing: sent === undefined ? { opaque } : { opaque, sent } };
}

/** A copy of the kept value, with its opaque parts taken from `remade`. With `exactly`, they must look as they did. */
export function restore({ value, parsing }: Kept, remade: unknown, exactly = false): unknown {
  let restored: unknown = clonePayload(value);
  for (const path of parsing?.opaque ?? []) {
    const part = valueAt(remade, path);
    if (part === undefined || (exactly && !samePayload(likenessOf(part), valueAt(value, path)))) {
      throw new Error(
        `${formatPath("value", path)} could not be stored, and today's code makes another from the same data`,
      );
    }
    restored = setAt(restored, path, part);
  }
  return restored;
}

/** What the opaque parts of a kept value look like in a value that has been made again. */
export function likenessesIn(remade: unknown, { parsing }: Kept): Payload[] {
  return (parsing?.opaque ?? []).map((path) => likenessOf(valueAt(remade, path)));
}

/** What operators see of an opaque value, and what tells whether two are the same. */
function likenessOf(value: unknown): Payload {
  if (typeof value !== "object" || value === null) return typeof value === "number" ? String(value) : null;
  try {
    if (isDate(value)) return new Date(value.getTime());
    // Listing an iterator would leave nothing of it for the code that gets it.
    const listable = Symbol.iterator in value && !("next" in value && typeof value.next === "function");
    const own = "toJSON" in value ? value : listable ? [...(value as Iterable<unknown>)] : undefined;
    return toPayload(fromJsonText(toJsonText(own ?? (/^\[object /.test(String(value)) ? value : String(value)))), "");
  } catch {
    return null;
  }
}

function isOpaque(leaf: unknown): boolean {
  if (typeof leaf === "number") return !Number.isFinite(leaf);
  if (typeof leaf !== "object") return typeof leaf === "function" || typeof leaf === "symbol";
  // A subclass of Date, such as one with a time zone, would come back without what it adds.
  return leaf !== null && !isBytes(leaf) && !(isDate(leaf) && isMap(Object.getPrototypeOf(leaf)));
}

/** A value that contains itself overflows the stack here, and is left for `toPayload` to refuse by name. */
function hasOpaque(value: unknown): boolean {
  try {
    return holds(value, isOpaque);
  } catch {
    return false;
  }
}

function flatten(value: unknown, path: Path, opaque: Path[]): unknown {
  if (Array.isArray(value)) return value.map((item, index) => flatten(item, [...path, index], opaque));
  if (isMap(value)) {
    return Object.fromEntries(Object.entries(value).map(([key, part]) => [key, flatten(part, [...path, key], opaque)]));
  }
  if (!isOpaque(value)) return value;
  opaque.push(path);
  return likenessOf(value);
}
