import { closest, distance } from "fastest-levenshtein";
import { SkaldError } from "./errors.js";

type NameOf<Options> = Options extends unknown ? keyof Options : never;

/**
 * Every option of a type and no other, so an option that is added to the type must be added here to compile.
 * Mark one that takes only a boolean as "boolean", and its value is checked too.
 */
export type OptionNames<Options> = Readonly<Record<NameOf<NonNullable<Options>>, true | "boolean">>;

/**
 * Refuses options that would otherwise be ignored, leaving a default in their place. `owner` names what takes them,
 * as in "connect()". No value is quoted, since it may be a credential.
 */
export function checkOptions<Options>(owner: string, given: Options, known: NoInfer<OptionNames<Options>>): void {
  if (given === undefined) return;
  // A URL, a Map or a promise that nobody awaited has no keys, and would pass for no options.
  if (Object.prototype.toString.call(given) !== "[object Object]") {
    throw new SkaldError("invalid", `${owner} takes its options as an object: { ${Object.keys(known).join(", ")} }`);
  }
  for (const name of Object.keys(given as object)) {
    if (!Object.hasOwn(known, name)) throw unknownOption(owner, name.slice(0, 80), Object.keys(known));
  }
  for (const [name, mark] of Object.entries(known)) {
    if (mark !== "boolean") continue;
    const value = (given as Record<string, unknown>)[name];
    // The text "false", as from an environment variable, would count as true.
    if (value !== undefined && typeof value !== "boolean")
      throw new SkaldError("invalid", `${owner} needs true or false for ${name}`);
  }
}

function unknownOption(owner: string, name: string, known: string[]): SkaldError {
  const nearest = nearestName(name, known);
  const hint = nearest ? ` (did you mean ${nearest}?)` : "";
  const escaped = JSON.stringify(name).slice(1, -1);
  return new SkaldError("invalid", `${owner} has no option ${escaped}${hint}, only ${known.join(", ")}`);
}

/** Nothing, if no name is near enough to be what was meant. */
function nearestName(name: string, known: string[]): string | undefined {
  const typed = name.toLowerCase();
  const near = known.filter((other) => {
    const meant = other.toLowerCase();
    const overlaps = Math.min(typed.length, meant.length) > 2 && (typed.includes(meant) || meant.includes(typed));
    return overlaps || distance(typed, meant) <= Math.ceil(meant.length / 3);
  });
  return near.length > 0 ? closest(name, near) : undefined;
}
