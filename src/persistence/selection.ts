// Picks a page of sagas out of one partition's entries. Its owner and a reader of its log run the same code.
import { setImmediate as nextTurn } from "node:timers/promises";
import { isStalled } from "../core/answer.js";
import { pathOf } from "../core/definition.js";
import { isLost } from "../core/lost.js";
import { splitSagaKey } from "../core/names.js";
import { hasEnded, type Status } from "../core/protocol.js";
import { isOpen, presentTask, type SagaState } from "../core/state.js";
import type { StoredSaga } from "./log/records.js";
import { readableState } from "./lost-sagas.js";

export type ListedStatus = Status | "stalled";

/** A saga's place in every list: stuck, stalled and other live sagas oldest first, then ended ones newest first. */
export type Place = readonly [rank: number, time: number, key: string];

export interface Query {
  readonly statuses: readonly ListedStatus[];
  /** Whether a stalled saga matches `stalled` alone, and not its own status too. */
  readonly stalledApart?: boolean;
  readonly saga?: string;
  /** Only with `saga`. */
  readonly version?: number;
  /** A step's name, with or without its item keys. */
  readonly step?: string;
  /** The definitions in which `step` may run beside others. An entry names one step only, so theirs are replayed. */
  readonly branched?: readonly string[];
  readonly ref?: string;
  /** Bounds on `since`. */
  readonly from?: number;
  readonly to?: number;
  readonly keys?: readonly string[];
  readonly after?: Place;
  readonly limit: number;
}

/** One line of a list. */
export interface Listed {
  readonly saga: string;
  readonly id: string;
  readonly version: number;
  readonly status: Status;
  readonly stalled: boolean;
  /** Whether it waits on purpose. */
  readonly planned: boolean;
  readonly step?: string;
  readonly ref?: string;
  readonly startedAt: number;
  /** When it last made progress, got stuck or ended. */
  readonly since: number;
  /** Why it is stuck, its last error, or why it is being undone. */
  readonly reason?: string;
  /** Whether its point of no return lies behind. */
  readonly committed: boolean;
  /** Whether it is being undone, stuck or not. */
  readonly undoing: boolean;
  /** Whether it is stuck because its definition is not loaded. */
  readonly held: boolean;
  /** Whether it is stuck because its journal is lost, behind or unreadable. */
  readonly lost: boolean;
  /** Those of its stuck steps that the filter matches. */
  readonly stuckSteps: readonly string[];
}

/** How many live sagas of one definition are at one step with one status. */
export interface Tally {
  readonly label: string;
  readonly step: string;
  readonly status: ListedStatus;
  count: number;
}

export interface Selected {
  readonly rows: Listed[];
  /** Of all live sagas that match, whichever page was asked for. */
  readonly tallies: Tally[];
  readonly more: boolean;
}

const sliceMs = 4;

export function placeOf(row: Listed): Place {
  return place(row.stalled ? "stalled" : row.status, row, `${row.saga}/${row.id}`);
}

function place(
  status: ListedStatus,
  { since, startedAt }: Pick<StoredSaga, "since" | "startedAt">,
  key: string,
): Place {
  if (status === "stuck") return [0, since, key];
  if (status === "stalled") return [1, since, key];
  // By its start, so that a saga keeps its page while it moves.
  return status === "running" || status === "compensating" ? [2, startedAt, key] : [3, -since, key];
}

export function comparePlaces(a: Place, b: Place): number {
  return a[0] - b[0] || a[1] - b[1] || (a[2] < b[2] ? -1 : a[2] > b[2] ? 1 : 0);
}

function isStep(step: string, wanted: string | undefined): boolean {
  return wanted === undefined || step === wanted || pathOf(step) === wanted;
}

/** Works in slices, between which an engine goes on serving. */
export async function select(entries: Iterable<StoredSaga>, query: Query, warnAfterMs: number): Promise<Selected> {
  const { after, limit } = query;
  const now = Date.now();
  const tallies = new Tallies();
  let best: { at: Place; entry: Snapshot }[] = [];
  let worst: Place | undefined;
  let found = 0;
  const cut = (): void => {
    best = best.sort((a, b) => comparePlaces(a.at, b.at)).slice(0, limit);
    worst = best.at(-1)?.at;
  };
  await inSlices(entries, (entry) => {
    const status = isStalled(entry, now, warnAfterMs) ? "stalled" : entry.status;
    const step = stepMatched(entry, status, query);
    if (step === undefined) return;
    if (!entry.ended) tallies.add(entry.label, pathOf(step), status);
    const at = place(status, entry, entry.key);
    if (after && comparePlaces(at, after) <= 0) return;
    found++;
    if (limit === 0 || (worst && comparePlaces(at, worst) > 0)) return;
    // A copy, since the saga may move on between two slices.
    if (best.push({ at, entry: snapshotOf(entry, step) }) > 2 * limit) cut();
  });
  cut();
  const rows: Listed[] = [];
  await inSlices(best, ({ at, entry }) => rows.push(rowOf(entry, at[0] === 1, query.step)));
  return { rows, tallies: tallies.all, more: found > rows.length };
}

/** It has the journal as far as it goes now, and reads that only when asked, since it may not be in memory. */
function snapshotOf(entry: StoredSaga, step: string): Snapshot {
  const { journalBytes } = entry;
  return {
    ...entry,
    step,
    get journal() {
      return entry.journal.slice(0, journalBytes);
    },
  };
}

async function inSlices<T>(items: Iterable<T>, visit: (item: T) => unknown): Promise<void> {
  let count = 0;
  let pauseAt = performance.now() + sliceMs;
  for (const item of items) {
    visit(item);
    if (++count % 32 !== 0 || performance.now() < pauseAt) continue;
    await nextTurn();
    pauseAt = performance.now() + sliceMs;
  }
}

/** The step to list the saga at, if it matches. */
function stepMatched(entry: StoredSaga, status: ListedStatus, query: Query): string | undefined {
  const { statuses, saga, version, step, ref, from, to } = query;
  if (!statuses.includes(status) && (query.stalledApart || !statuses.includes(entry.status))) return undefined;
  if (ref !== undefined && entry.ref !== ref) return undefined;
  if (entry.since < (from ?? -Infinity) || entry.since > (to ?? Infinity)) return undefined;
  if (saga !== undefined && !(entry.label[saga.length] === "." && entry.label.startsWith(saga))) return undefined;
  if (version !== undefined && !entry.label.startsWith(`${saga}.${version}.`)) return undefined;
  if (isStep(entry.step, step)) return entry.step;
  if (entry.ended || !query.branched?.includes(entry.label)) return undefined;
  const { tasks } = readableState(entry);
  return tasks.find((task) => (status === "stuck" ? task.stuck : isOpen(task)) && isStep(task.step, step))?.step;
}

type Snapshot = Pick<StoredSaga, "key" | "journal" | "status" | "step" | "since" | "planned" | "startedAt" | "ref">;

function rowOf(entry: Snapshot, stalled: boolean, wanted: string | undefined): Listed {
  const { step, since, planned, startedAt, ref } = entry;
  const state = readableState(entry);
  const lost = isLost(state) && !hasEnded(entry.status);
  return {
    ...splitSagaKey(entry.key),
    version: state.version,
    // Even of one that is unreadable and not yet marked as stuck, since the next page begins at the place that this gives.
    status: entry.status,
    stalled,
    planned,
    step: step || undefined,
    ref,
    startedAt,
    since,
    reason: reasonOf(state, step),
    committed: state.committed,
    undoing: state.failure !== undefined && !state.end,
    held: state.halt?.cause === "definition",
    lost,
    stuckSteps: state.tasks.filter((task) => task.stuck && isStep(task.step, wanted)).map((task) => task.step),
  };
}

function reasonOf(state: SagaState, step: string): string | undefined {
  const task = state.end ? undefined : (state.tasks.find((task) => task.step === step) ?? presentTask(state));
  return state.halt?.message ?? task?.stuck?.message ?? task?.lastError?.message ?? state.failure?.code;
}

/** Nested, since a key joined from the three would cost more than all the rest of a scan. */
class Tallies {
  readonly all: Tally[] = [];
  readonly #byLabel = new Map<string, Map<string, Tally[]>>();

  add(label: string, step: string, status: ListedStatus): void {
    let byStep = this.#byLabel.get(label);
    if (!byStep) {
      byStep = new Map();
      this.#byLabel.set(label, byStep);
    }
    const known = byStep.get(step)?.find((tally) => tally.status === status);
    if (known) {
      known.count++;
      return;
    }
    const tally = { label, step, status, count: 1 };
    byStep.set(step, [...(byStep.get(step) ?? []), tally]);
    this.all.push(tally);
  }
}

/** The entries that a query can match: those with its keys, if it names any. */
export function candidates(entries: ReadonlyMap<string, StoredSaga>, { keys }: Query): Iterable<StoredSaga> {
  return keys ? keys.flatMap((key) => entries.get(key) ?? []) : entries.values();
}
