// Keeps a transform such as euros to cents from being applied to its own result at the next hop. A Standard Schema
// does not show its transforms, so they are recognised by what they do to samples.

import { formatPath, SkaldError } from "./errors.js";
import { type Conversion, type Kept, keep } from "./kept.js";
import { copyWith, type Path, valueAt } from "./paths.js";
import { clonePayload, isMap, type Payload, samePayload } from "./payload.js";
import { parse, type Schema } from "./schema.js";
import type { Stepwise } from "./stepwise.js";

/** Each sample costs a parse. The items of a list share one, so only a map with very many keys gets this far. */
export const maxSamples = 64;

interface Change {
  readonly path: Path;
  readonly from: Payload | undefined;
  readonly to: Payload;
}

/** Adds to a kept value the transforms behind it that would change it again. Defaults, trimming and the like do not. */
export function* withConversions(schema: Schema, sent: Payload | undefined, kept: Kept): Stepwise<Kept> {
  const conversions = [...(yield* sample(schema, sent, kept.value)), ...(yield* sampleZeros(schema, sent, kept.value))];
  return conversions.length === 0 ? kept : { value: kept.value, parsing: { ...kept.parsing, conversions } };
}

/** A change of units leaves a zero as it is, so a schema may have one even though its result is what was sent. */
export function holdsZero(value: Payload | undefined): boolean {
  if (Array.isArray(value)) return value.some(holdsZero);
  if (!isMap(value)) return value === 0 || value === 0n;
  for (const key in value) if (holdsZero(value[key] as Payload)) return true;
  return false;
}

/** Tries a one in the place of each zero: in all at once, or in one at a time if the schema refuses that. */
function* sampleZeros(schema: Schema, sent: Payload | undefined, value: Payload | undefined): Stepwise<Conversion[]> {
  if (!holdsZero(value)) return [];
  const zeros = changesOf(sent, value, (from, to) => !holdsZero(to) || from === undefined).filter(
    ({ from, to }) => numberIn(from) === 0 && numberIn(to) === 0,
  );
  const conversions: Conversion[] = [];
  const groups = zeros.length > 0 ? [zeros] : [];
  for (const group of groups) {
    const ones = group.reduce((payload, { path, from }) => copyWith(payload, path, castLike(from, 1)), sent);
    const probe = yield* tryParse(schema, ones);
    if (probe) conversions.push(...(yield* sample(schema, ones, probe.value, group)));
    else if (group.length > 1) groups.push(...group.map((zero) => [zero]));
  }
  return conversions;
}

/** With `only`, the other fields give no sample. */
function* sample(
  schema: Schema,
  sent: Payload | undefined,
  value: Payload | undefined,
  only?: Change[],
): Stepwise<Conversion[]> {
  const wanted = ({ path }: Change): boolean => !only || only.some((each) => each.path.join() === path.join());
  const changes = changesOf(sent, value).filter(wanted);
  if (changes.length === 0) return [];
  const second = yield* tryParse(schema, value);
  const conversions: Conversion[] = [];
  if (second) {
    for (const { path, from: to, to: again } of changesOf(value, second.value).filter(wanted)) {
      const from = valueAt(sent, path);
      if (to !== undefined) conversions.push(from === undefined ? [to, again] : [from, to, again]);
    }
  } else {
    // The schema refuses its own result as a whole, but a part of that can still be passed on.
    for (const { path, from, to } of changes) {
      const passedOn = castLike(from, to);
      const probe = yield* tryParse(schema, copyWith(sent, path, passedOn));
      const again = valueAt(probe?.value, path);
      if (again === undefined) {
        // "12.50" to 12.5 changes how an amount is written, and not its unit.
        const changed = !samePayload(from, passedOn) && numberIn(from) !== numberIn(to);
        if (from !== undefined && kindOf(from) === kindOf(passedOn) && changed) conversions.push([from, to]);
      } else if (!samePayload(again, to)) conversions.push(from === undefined ? [to, again] : [from, to, again]);
    }
  }
  return conversions;
}

/** Throws `invalid` if code that has read these conversions sends a payload to a schema that makes one of them too. */
export function* refuseRepeat(
  schema: Schema,
  sent: Payload | undefined,
  conversions: readonly Conversion[],
  label: string,
  { allowOriginals = false } = {},
): Stepwise<void> {
  const isSample = (value: Payload | undefined, side: 0 | 1): boolean =>
    conversions.some((each) => samePayload(castLike(value, each[side]), value));
  const parsed = yield* tryParse(schema, sent);
  for (const change of parsed ? changesOf(sent, parsed.value) : []) {
    if (allowOriginals && isSample(change.from, 0) && !isSample(change.from, 1)) continue;
    for (const conversion of conversions) {
      // A handler that had to change the type has converted on purpose, unless it sends the very amount that it got.
      const retyped = change.from !== undefined && kindOf(change.from) !== kindOf(conversion[1]);
      if (allowOriginals && retyped && !samePayload(castLike(change.from, conversion[1]), change.from)) continue;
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
  sent: Payload | undefined,
  change: Change,
  [from, to, again]: Conversion,
): Stepwise<boolean> {
  if (change.from === undefined) return false;
  const result = castLike(change.from, to);
  if (kindOf(change.from) !== kindOf(result)) return false;
  const passedOn = samePayload(change.from, result);
  if (passedOn && samePayload(change.to, again)) return true;
  const probe = yield* tryParse(
    schema,
    copyWith(sent, change.path, kindOf(change.from) === kindOf(to) ? from : castLike(change.from, from)),
  );
  if (!probe) {
    // "1250" to 1250n changes how an amount is written, and not its unit.
    if (numberIn(change.from) === numberIn(change.to)) return false;
    // This schema has a bound that the sample breaks. Its result may fit, and else only the factor is left to go by.
    if (passedOn) return true;
    const second = again === undefined ? undefined : yield* tryParse(schema, copyWith(sent, change.path, result));
    if (second) return samePayload(valueAt(second.value, change.path), again);
    const factor = numberIn(change.to) / numberIn(change.from);
    const known = again === undefined ? numberIn(to) / numberIn(from) : numberIn(again) / numberIn(to);
    return known !== 1 && Math.abs(factor / known - 1) < 0.001;
  }
  if (samePayload(valueAt(probe.value, change.path), to)) return true;
  // A transform with a random part, such as a salted hash, matches no sample, not even its own.
  return passedOn && !samePayload(valueAt((yield* tryParse(schema, sent))?.value, change.path), change.to);
}

function* tryParse(schema: Schema, sent: Payload | undefined): Stepwise<Kept | undefined> {
  try {
    return keep(yield parse(schema, clonePayload(sent), ""), "");
  } catch {
    return undefined;
  }
}

/** What differs in `after`, with one sample for each field of a list's items. */
function changesOf(
  before: Payload | undefined,
  after: Payload | undefined,
  skip: (from: Payload | undefined, to: Payload) => boolean = samePayload,
): Change[] {
  const found = new Map<string, Change>();
  const visit = (from: Payload | undefined, to: Payload | undefined, path: Path, field: string): void => {
    if (to === undefined || found.size >= maxSamples || found.has(field) || skip(from, to)) return;
    if (Array.isArray(from) && Array.isArray(to) && from.length === to.length) {
      for (const [index, item] of to.entries()) visit(from[index], item, [...path, index], `${field}[]`);
    } else if (isMap(from) && isMap(to)) {
      for (const key in to) visit(from[key] as Payload, to[key] as Payload, [...path, key], `${field}.${key}`);
    } else found.set(field, { path, from, to });
  };
  visit(before, after, [], "");
  return [...found.values()];
}

/** NaN for anything but a number, a bigint, or a number written as text. */
export function numberIn(value: Payload | undefined): number {
  const numeric =
    typeof value === "string" ? value.trim() !== "" : typeof value === "number" || typeof value === "bigint";
  return numeric ? Number(value) : Number.NaN;
}

/** An amount as code would pass it on where the like of `model` is needed: by `Number`, `String` or `BigInt`. */
function castLike(model: Payload | undefined, value: Payload): Payload {
  const amount = numberIn(value);
  if (typeof model === typeof value || !Number.isFinite(amount) || Number.isNaN(numberIn(model))) return value;
  if (typeof model === "bigint") return Number.isInteger(amount) ? BigInt(amount) : value;
  return typeof model === "string" ? String(value) : amount;
}

export function kindOf(value: Payload | undefined): string {
  return Object.prototype.toString.call(value);
}
