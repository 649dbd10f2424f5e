// Reads a payload through its schema: once to keep the result, and again where the result could not be kept.
import { holdsZero, withConversions } from "./conversions.js";
import { formatPath, SkaldError } from "./errors.js";
import { type Kept, keep, likenessesIn } from "./kept.js";
import { getOrMake } from "./memo.js";
import { type Path, setAt, valueAt } from "./paths.js";
import { clonePayload, isMap, type Payload, samePayload } from "./payload.js";
import { parse, type Schema } from "./schema.js";
import { drive, isThenable, type Stepwise } from "./stepwise.js";

export interface Reading extends Kept {
  /** The schema's own result, which shares nothing with `value`. */
  readonly parsed: unknown;
}

/** Throws `invalid` if the payload does not fit. Returns a promise only if the schema does. */
export function read(schema: Schema, sent: Payload | undefined, label: string): Reading | Promise<Reading> {
  // A copy, since a schema may change what it is given.
  const parsed = parse(schema, clonePayload(sent), label);
  const finish = (result: unknown): Reading | Promise<Reading> => {
    const kept = keep(result, label, sent);
    if (samePayload(kept.value, sent) && !holdsZero(sent))
      return { parsed: result, value: kept.value, parsing: kept.parsing };
    const noted = drive(withConversions(schema, sent, kept));
    return isThenable<Kept>(noted) ? noted.then((late) => ({ ...late, parsed: result })) : { ...noted, parsed: result };
  };
  return isThenable(parsed) ? parsed.then(finish) : finish(parsed);
}

/**
 * `parseAgain` for the opaque parts of a kept value. A default inside one, such as a random id, would come out anew at each
 * read. So the schema is given the one that was kept, and if it cannot take that, this throws.
 */
export function* parseKeptAgain(
  schema: Schema,
  sent: Payload | undefined,
  kept: Kept,
  label: string,
): Stepwise<unknown> {
  const paths = kept.parsing?.opaque ?? [];
  const stored = paths.map((path) => valueAt(kept.value, path) as Payload);
  const parsed = yield* parseAgain(schema, sent, label);
  const today = likenessesIn(parsed, kept);
  if (samePayload(today, stored)) return parsed;
  const changed = paths.filter((_, index) => !samePayload(today[index], stored[index]));
  for (const guess of guessesAt(sent, kept, changed)) {
    try {
      const withDefaults = yield* parseAgain(schema, guess, label);
      if (samePayload(likenessesIn(withDefaults, kept), stored)) return withDefaults;
    } catch {
      // The schema does not take this likeness for its input.
    }
  }
  // A part that differs in the same way each time is the work of a schema that has been deployed since.
  const again = likenessesIn(yield* parseAgain(schema, sent, label), kept);
  const unsteady = paths.find((_, index) => !samePayload(today[index], again[index]));
  if (!unsteady) return parsed;
  throw new SkaldError(
    "invalid",
    `${formatPath(label, unsteady)} could not be stored, and its schema makes another each time. Keep a random value ` +
      "in a plain field",
  );
}

/**
 * Payloads that may give the kept value. The changed parts are filled in alone, since the schema may not take what it made of
 * another default. Then all is filled in, since a part may have been made from a plain field.
 */
function* guessesAt(sent: Payload | undefined, kept: Kept, changed: readonly Path[]): Generator<Payload | undefined> {
  const paths = kept.parsing?.opaque ?? [];
  const stored = paths.map((path) => valueAt(kept.value, path) as Payload);
  for (const origin of originsOf(stored)) {
    const source = clonePayload(kept.value);
    const made = paths.reduce((value: unknown, path, index) => setAt(value, path, origin(stored[index])), source);
    const [narrow, wide] = [partsAlong(made as Payload, changed), made as Payload].map((each) =>
      filledFrom(each, sent),
    );
    if (!samePayload(narrow, sent)) yield narrow;
    if (!samePayload(wide, narrow)) yield wide;
  }
}

/** The value without the fields that lie on none of the paths. */
function partsAlong(value: Payload, paths: readonly Path[]): Payload {
  if (paths.some((path) => path.length === 0)) return value;
  const inside = new Map<Path[number] | undefined, Path[]>();
  for (const [key, ...rest] of paths) getOrMake(inside, key, () => []).push(rest);
  if (Array.isArray(value)) return value.map((item, index) => partsAlong(item, inside.get(index) ?? []));
  if (!isMap(value)) return value;
  return Object.fromEntries([...inside].map(([key, rest]) => [key, partsAlong(value[key as string] as Payload, rest)]));
}

type Origin = (likeness?: Payload) => Payload | undefined;

const maxFieldsTried = 8;

/** What parts may have been made from: their JSON, or one of its fields. A time's JSON is its text. */
function originsOf(likenesses: readonly Payload[]): Origin[] {
  const fields = Math.min(maxFieldsTried, Math.max(0, ...likenesses.map((likeness) => valuesIn(likeness).length)));
  const field =
    (index: number): Origin =>
    (likeness) =>
      valuesIn(likeness)[index] ?? likeness;
  const picks: Origin[] = [(likeness) => likeness, ...Array.from({ length: fields }, (_, index) => field(index))];
  return picks.flatMap((pick): Origin[] => [
    pick,
    (likeness) => timeIn(pick(likeness)) ?? pick(likeness),
    (likeness) => timeIn(pick(likeness))?.getTime() ?? pick(likeness),
  ]);
}

function timeIn(likeness?: Payload): Date | undefined {
  return typeof likeness === "string" && /^\d{4}-\d\d-\d\dT/.test(likeness) ? new Date(likeness) : undefined;
}

function valuesIn(likeness: Payload = null): Payload[] {
  return isMap(likeness) ? (Object.values(likeness) as Payload[]) : [];
}

/** The payload as it was sent, with what it lacks taken from `source`. */
function filledFrom(source: Payload | undefined, sent: Payload | undefined): Payload | undefined {
  if (Array.isArray(sent) && Array.isArray(source)) {
    return sent.map((item, index) => filledFrom(source[index], item) as Payload);
  }
  if (!isMap(sent) || !isMap(source)) return sent === undefined ? source : sent;
  const fields = Object.keys(source).map((key) => [key, filledFrom(source[key] as Payload, sent[key] as Payload)]);
  return { ...sent, ...Object.fromEntries(fields) };
}

/** Parses a payload that was accepted once, with a schema that may have got stricter since. */
export function* parseAgain(schema: Schema, sent: Payload | undefined, label: string): Stepwise<unknown> {
  try {
    return yield parse(schema, clonePayload(sent), label);
  } catch (error) {
    if (!(error instanceof SkaldError)) throw error;
    return yield* parsePartsAgain(schema, sent, error);
  }
}

/** The members by which zod, valibot and arktype show a schema's parts. The standard has none. */
interface Parts {
  readonly type?: string;
  readonly shape?: Record<string, Schema>;
  readonly entries?: Record<string, Schema>;
  readonly element?: Schema;
  readonly item?: Schema;
  readonly wrapped?: Schema;
  readonly def?: { readonly innerType?: Schema; readonly coerce?: boolean; readonly checks?: readonly ZodCheck[] };
  readonly pipe?: unknown;
  readonly structure?: unknown;
  /** Reading it throws unless there is a `structure`. */
  readonly props: readonly { readonly key: string; readonly value: Schema }[];
}

type ZodCheck = { readonly _zod?: { readonly def?: { readonly check?: string } } };

const plainTypes = ["string", "number", "bigint", "boolean", "date", "enum", "picklist", "literal"];

/** What is new in the schema stays absent, and what it now refuses stays as sent, unless it may have been transformed. */
function* parsePartsAgain(schema: Schema, sent: Payload | undefined, refusal: SkaldError): Stepwise<unknown> {
  if (sent === undefined || sent === null) return sent;
  const parts = schema as unknown as Parts;
  const { type = "", element, item, wrapped, def, pipe } = parts;
  const transforms =
    def?.coerce ||
    def?.checks?.some((check) => check._zod?.def?.check === "overwrite") ||
    (Array.isArray(pipe) && pipe.some(({ kind }) => kind === "transformation"));
  if (transforms) throw refusal;
  if (plainTypes.includes(type)) return clonePayload(sent);
  const part = function* (inner: Schema, value: Payload | undefined): Stepwise<unknown> {
    try {
      return yield parse(inner, clonePayload(value), "");
    } catch {
      return yield* parsePartsAgain(inner, value, refusal);
    }
  };
  const [fields, each, inner] = [fieldsOf(parts), element ?? item, wrapped ?? def?.innerType];
  if (inner) return yield* part(inner, sent);
  if (each && Array.isArray(sent)) {
    const list = [];
    for (const value of sent) list.push(yield* part(each, value));
    return list;
  }
  if (!fields || !isMap(sent)) throw refusal;
  const map: Record<string, unknown> = clonePayload(sent);
  for (const [key, field] of Object.entries(fields)) {
    const value = yield* part(field, sent[key] as Payload | undefined);
    if (value !== undefined) map[key] = value;
  }
  return map;
}

function fieldsOf(parts: Parts): Record<string, Schema> | undefined {
  if (!parts.structure) return parts.shape ?? parts.entries;
  return Object.fromEntries(parts.props.map(({ key, value }) => [key, value]));
}
