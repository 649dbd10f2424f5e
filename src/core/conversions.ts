// Keeps a transform such as euros to cents from being applied to its own result at the next hop. A Standard Schema
// does not show its transforms, so they are recognised by what they do to samples.
import { formatPath, SkaldError } from "./errors.js";
import { cloneJson, isMap, type Json, sameJson } from "./json.js";
import { type Conversion, type Kept, keep } from "./kept.js";
import { copyWith, type Path, valueAt } from "./paths.js";
import { parse, type Schema } from "./schema.js";
import type { Stepwise } from "./stepwise.js";

/** Each sample costs a parse. The items of a list share one, so only a map with very many keys gets this far. */
const maxSamples = 64;

interface Change {
  readonly path: Path;
  readonly from: Json | undefined;
  readonly to: Json;
}

/** Adds to a kept value the transforms behind it that would change it again. Defaults, trimming and the like do not. */
export function* withConversions(schema: Schema, sent: Json | undefined, kept: Kept): Stepwise<Kept> {
  const { value } = kept;
  const changes = changesOf(sent, value);
  if (changes.length === 0) return kept;
  const second = yield* tryParse(schema, value);
  const conversions: Conversion[] = [];
  if (second) {
    for (const { path, from: to, to: again } of changesOf(value, second.value)) {
      const from = valueAt(sent, path);
      if (to !== undefined) conversions.push(from === undefined ? [to, again] : [from, to, again]);
    }
  } else {
    // The schema refuses its own result as a whole, but a part of that can still be passed on.
    for (const { path, from, to } of changes) {
      const probe = yield* tryParse(schema, copyWith(sent, path, to));
      const again = valueAt(probe?.value, path);
      if (again === undefined) {
        if (from !== undefined && kindOf(from) === kindOf(to)) conversions.push([from, to]);
      } else if (!sameJson(again, to)) conversions.push(from === undefined ? [to, again] : [from, to, again]);
    }
  }
  return conversions.length === 0 ? kept : { value, parsing: { ...kept.parsing, conversions } };
}

/** Throws `invalid` if code that has read these conversions sends a payload to a schema that makes one of them too. */
export function* refuseRepeat(
  schema: Schema,
  sent: Json | undefined,
  conversions: readonly Conversion[],
  label: string,
  { allowOriginals = false } = {},
): Stepwise<void> {
  const isSample = (value: Json | undefined, side: 0 | 1): boolean =>
    conversions.some((each) => sameJson(each[side], value));
  const parsed = yield* tryParse(schema, sent);
  for (const change of parsed ? changesOf(sent, parsed.value) : []) {
    if (allowOriginals && isSample(change.from, 0) && !isSample(change.from, 1)) continue;
    for (const conversion of conversions) {
      if (!(yield* repeats(schema, sent, change, conversion))) continue;
      throw new SkaldError(
        "invalid",
        `${formatPath(label, change.path)} would be transformed twice, since its schema repeats a transform that this ` +
          "code's own data has been through. Keep the transform in the first schema, and take it out of this one",
      );
    }
  }
}

function* repeats(
  schema: Schema,
  sent: Json | undefined,
  change: Change,
  [from, to, again]: Conversion,
): Stepwise<boolean> {
  if (change.from === undefined || kindOf(change.from) !== kindOf(to)) return false;
  const passedOn = sameJson(change.from, to);
  if (passedOn && sameJson(change.to, again)) return true;
  const probe = yield* tryParse(schema, copyWith(sent, change.path, from));
  if (!probe) return passedOn;
  if (sameJson(valueAt(probe.value, change.path), to)) return true;
  // A transform with a random part, such as a salted hash, matches no sample, not even its own.
  return passedOn && !sameJson(valueAt((yield* tryParse(schema, sent))?.value, change.path), change.to);
}

function* tryParse(schema: Schema, sent: Json | undefined): Stepwise<Kept | undefined> {
  try {
    return keep(yield parse(schema, cloneJson(sent), ""), "");
  } catch {
    return undefined;
  }
}

/** What differs in `after`, with one sample for each field of a list's items. */
function changesOf(before: Json | undefined, after: Json | undefined): Change[] {
  const found = new Map<string, Change>();
  const visit = (from: Json | undefined, to: Json | undefined, path: Path, field: string): void => {
    if (to === undefined || found.size >= maxSamples || found.has(field) || sameJson(from, to)) return;
    if (Array.isArray(from) && Array.isArray(to) && from.length === to.length) {
      for (const [index, item] of to.entries()) visit(from[index], item, [...path, index], `${field}[]`);
    } else if (isMap(from) && isMap(to)) {
      for (const key in to) visit(from[key] as Json, to[key] as Json, [...path, key], `${field}.${key}`);
    } else found.set(field, { path, from, to });
  };
  visit(before, after, [], "");
  return [...found.values()];
}

function kindOf(value: Json): string {
  return Object.prototype.toString.call(value);
}
