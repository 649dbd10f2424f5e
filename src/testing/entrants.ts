import type { SagaDefinition } from "../core/definition.js";
import { SkaldError } from "../core/errors.js";
import type { Case, Check, Entrant, ScheduledCase } from "./check.js";
import { onceEach } from "./decision-memory.js";
import { tryTicks } from "./ticks.js";

/** An entrant with its defaults filled in. */
export interface Entering extends Entrant, Pick<Check, "saga"> {
  readonly id: string;
  readonly ref?: string;
  /** When it was due, if a schedule starts it. */
  readonly tick?: number;
}

/** The first to enter and its rival, or why the case's schedule fails. */
type Entrants = readonly [Entering, Entering] | string;

const known = onceEach((_: Check) => new Map<string, Promise<Entrants>>());

export function entrantsOf(check: Check, name: string): Promise<Entrants> {
  if (!Object.hasOwn(check.cases, name)) throw new SkaldError("invalid", `the check has no case ${name}`);
  const entrants = known(check).get(name) ?? make(check, check.cases[name] as Case | ScheduledCase);
  known(check).set(name, entrants);
  return entrants;
}

/** Two ticks are live at once only if their schedule allows it. */
export function hasRival({ rival, schedule }: Case | ScheduledCase): boolean {
  return rival === undefined && schedule ? schedule.terms.overlap === "allow" : rival !== false;
}

async function make({ saga }: Check, { rival, schedule, ...given }: Case | ScheduledCase): Promise<Entrants> {
  const ticks = schedule ? await tryTicks(schedule, saga as SagaDefinition) : [];
  if (typeof ticks === "string") return ticks;
  const complete = (entrant: Partial<Entering>, number: number): Entering => {
    const own = { saga, input: entrant.input, ...entrant };
    return { ...own, id: own.id ?? `${own.saga ? "saga" : "flow"}-${number}` };
  };
  return [complete({ ...given, ...ticks[0] }, 1), complete(rival || { ...given, id: undefined, ...ticks[1] }, 2)];
}
