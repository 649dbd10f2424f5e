// What the samples in a journal say of its data: which transforms it has been through, and in which fields.
import { kindOf, maxSamples, numberIn } from "./conversions.js";
import { pathOf } from "./definition.js";
import type { Conversion } from "./kept.js";
import { getOrMake } from "./memo.js";
import type { Path } from "./paths.js";
import { isMap, type Payload, samePayload } from "./payload.js";
import type { SagaState } from "./state.js";

/** More fields than this with one kind of transform are taken for the keys of a map. */
const maxFieldsAlike = 16;

const traits = new WeakMap<Conversion, { readonly transform: string; readonly field: string }>();

/**
 * Every transform that the saga's data has been through, and that must not meet it again. Each sample costs a parse at
 * every command, so of the items of an `each` only those count that show another transform, or another field.
 */
export function conversionsOf({ parsing, tasks }: SagaState): readonly Conversion[] {
  const found = [...(parsing?.conversions ?? [])];
  const fieldsByTransform = new Map<string, Set<string>>();
  const paths = new Set<string>();
  for (const { step, input, inputParsing, output, rejection, parsing } of tasks) {
    const conversions = inputParsing?.conversions ?? parsing?.conversions;
    if (!conversions) continue;
    const path = pathOf(step);
    const isLaterItem = paths.has(path);
    paths.add(path);
    const value = inputParsing?.conversions ? input : (rejection?.data ?? output);
    for (const [index, conversion] of conversions.entries()) {
      const { transform, field } = getOrMake(traits, conversion, () => ({
        transform: `${path} ${transformOf(conversion)}`,
        field: `${index} ${convertedFields(value, [conversion])}`,
      }));
      const fields = getOrMake(fieldsByTransform, transform, () => new Set());
      if (fields.has(field) || (isLaterItem && fields.size >= maxFieldsAlike)) continue;
      fields.add(field);
      found.push(conversion);
    }
  }
  return found;
}

function transformOf([from, to]: Conversion): string {
  return `${kindOf(from)} ${kindOf(to)} ${(numberIn(to) / numberIn(from)).toPrecision(2)}`;
}

/** The fields in which a stored value holds the result of one of these conversions, each as `fieldAt` names it. */
export function convertedFields(
  value: Payload | undefined,
  conversions: readonly Conversion[],
  at: Path = [],
): string[] {
  // A sample of a field that was not sent has two parts, and begins with the result.
  const isResult = ([from, to, again]: Conversion): boolean =>
    samePayload(value, to) || (again === undefined && samePayload(value, from));
  if (conversions.some(isResult)) return [fieldAt(at)];
  const parts = Array.isArray(value) ? [...value.entries()] : isMap(value) ? Object.entries(value) : [];
  const inside = [
    ...new Set(parts.flatMap(([key, part]) => convertedFields(part as Payload, conversions, [...at, key]))),
  ];
  // Sampling gave up within this map, so its other keys have the same conversions.
  const usedThemUp = isMap(value) && conversions.length >= maxSamples && inside.length > maxFieldsAlike;
  return usedThemUp ? [fieldAt(at)] : inside;
}

/** The items of a list share their fields. */
export function fieldAt(path: Path): string {
  return path.map((key) => (typeof key === "number" ? "[]." : `${key}.`)).join("");
}
