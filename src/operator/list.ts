import type { Outline } from "../core/definition.js";
import { pathOf } from "../core/definition.js";
import { SkaldError } from "../core/errors.js";
import { splitLabel } from "../core/labels.js";
import { checkId, checkName, sagaKey } from "../core/names.js";
import type { Manifest } from "../persistence/archive/manifests.js";
import type { CatalogEntry } from "../persistence/catalog.js";
import {
  comparePlaces,
  type Listed,
  type ListedStatus,
  type Place,
  placeOf,
  type Query,
  select,
  type Tally,
} from "../persistence/selection.js";
import type { Bus } from "../transport/bus.js";
import { findLayout, selectLive } from "./live.js";
import { endedStatuses, liveStatuses } from "./statuses.js";
import { entriesOn, findPages, type PageSummary, readDefinitions } from "./stored.js";

export interface Filter {
  /** Default: those of live sagas. */
  readonly statuses?: readonly ListedStatus[];
  readonly stalledApart?: Query["stalledApart"];
  readonly saga?: string;
  /** Only with `saga`. */
  readonly version?: number;
  readonly step?: string;
  readonly ref?: string;
  /** A saga's age counts from when it last made progress, got stuck or ended. */
  readonly olderThanMs?: number;
  readonly newerThanMs?: number;
}

/** How many of the matching live sagas are alike. */
export interface Group {
  readonly saga: string;
  readonly status: ListedStatus;
  readonly step: string;
  readonly count: number;
}

export interface Listing {
  readonly rows: readonly Listed[];
  /** How many match. Absent if the archive would have to be read to its end to know. */
  readonly total?: number;
  readonly groups: readonly Group[];
  /** Present if more match: pass it as `after`. */
  readonly next?: string;
  /** The partitions that were read from their logs, since no engine answered for them. */
  readonly unserved: readonly number[];
  /** What those logs have lost, if anything. The rows are then not all that there should be. */
  readonly losses: readonly string[];
  readonly partitions: number;
}

export const noLimit = Number.MAX_SAFE_INTEGER;

export async function listSagas(bus: Bus, filter: Filter, limit: number, after?: string): Promise<Listing> {
  const { statuses = liveStatuses, saga, step, ref, olderThanMs, newerThanMs } = filter;
  if (saga !== undefined) checkName(saga, "the saga's name");
  if (ref !== undefined) checkId(ref, "ref");
  const place = after === undefined ? undefined : readCursor(after);
  const layout = await findLayout(bus);
  const now = Date.now();
  const query: Query = {
    statuses,
    stalledApart: filter.stalledApart,
    saga,
    version: filter.version,
    step,
    branched: await checkNames(bus, filter),
    ref,
    from: newerThanMs === undefined ? undefined : now - newerThanMs,
    to: olderThanMs === undefined ? undefined : now - olderThanMs,
    after: place,
    limit,
  };
  const live = await selectLive(bus, layout, query);
  const found = new Found(limit);
  found.add(live.rows, live.more);
  const withEnded = statuses.some((status) => endedStatuses.includes(status));
  if (withEnded) await addArchived(bus, query, found);
  const rows = found.best();
  const groups = groupsOf(live.tallies);
  const tallied = groups.reduce((sum, { count }) => sum + count, 0);
  const last = rows.at(-1);
  return {
    rows,
    total: !found.more && !after ? rows.length : withEnded ? undefined : tallied,
    groups,
    next: found.more && last ? Buffer.from(JSON.stringify(placeOf(last))).toString("base64url") : undefined,
    unserved: live.unserved,
    losses: live.losses,
    partitions: layout.partitions,
  };
}

function readCursor(cursor: string): Place {
  try {
    const [rank, time, key] = JSON.parse(Buffer.from(cursor, "base64url").toString());
    if (typeof rank === "number" && typeof time === "number" && typeof key === "string") return [rank, time, key];
  } catch {
    // Refused below.
  }
  throw new SkaldError("invalid", "after must be the cursor that the previous page gave");
}

/** A mistyped name must not pass for "nothing is wrong". Returns the definitions that run the step beside others. */
export async function checkNames(bus: Bus, { saga, step }: Filter): Promise<string[]> {
  if (saga === undefined && step === undefined) return [];
  const all = [...(await readDefinitions(bus))];
  const definitions = all.filter(([, entry]) => saga === undefined || entry.saga === saga);
  const known = (names: string[]): string => [...new Set(names)].join(", ") || "none";
  if (saga !== undefined && definitions.length === 0) {
    throw new SkaldError("notFound", `no saga is named ${saga}; there are ${known(all.map(([, { saga }]) => saga))}`);
  }
  // Saga code that fails in `returns` halts the saga at a step of that name.
  if (step === undefined || step === "returns") return [];
  const paths = ([, { outline }]: [string, CatalogEntry]): [string, boolean][] => [...pathsIn(outline, "", false)];
  const names = definitions.flatMap(paths).map(([path]) => path);
  if (!names.includes(pathOf(step))) {
    throw new SkaldError("notFound", `no step is named ${step}; there are ${known(names)}`);
  }
  return definitions
    .filter((definition) => paths(definition).some(([path, branched]) => branched && path === pathOf(step)))
    .map(([label]) => label);
}

function* pathsIn(nodes: readonly Outline[], prefix: string, branched: boolean): Generator<[string, boolean]> {
  for (const { kind, name, steps = [] } of nodes) {
    if (name) yield [prefix + name, branched];
    yield* pathsIn(steps, name ? `${prefix}${name}.` : prefix, branched || kind !== "saga");
  }
}

/** The first rows of all that have been seen, each run once: it may be in the log, and twice in the archive. */
class Found {
  more = false;
  readonly #limit: number;
  readonly #runs = new Map<string, { row: Listed; place: Place }>();

  constructor(limit: number) {
    this.#limit = limit;
  }

  add(rows: readonly Listed[], more: boolean): void {
    this.more ||= more;
    for (const row of rows)
      this.#runs.set(`${row.startedAt} ${sagaKey(row.saga, row.id)}`, { row, place: placeOf(row) });
  }

  /** The place that a row must come before, once it is certain that there is a next page. */
  cutOff(): Place | undefined {
    const last = this.#runs.size >= this.#limit ? this.best().at(-1) : undefined;
    return last && this.more ? placeOf(last) : undefined;
  }

  best(): Listed[] {
    const sorted = [...this.#runs].sort(([, a], [, b]) => comparePlaces(a.place, b.place));
    for (const [run] of sorted.splice(this.#limit)) {
      this.#runs.delete(run);
      this.more = true;
    }
    return sorted.map(([, { row }]) => row);
  }
}

const pagesAtOnce = 16;

/** Reads the newest pages that the index does not rule out, until no other could hold a row of this page. */
async function addArchived(bus: Bus, query: Query, found: Found): Promise<void> {
  const isOutdone = (endedAt: number): boolean => {
    const cutOff = found.cutOff();
    return !!cutOff && comparePlaces(cutOff, [3, -endedAt, ""]) < 0;
  };
  if (isOutdone(Infinity)) return;
  const pages = await findPages(bus, { ref: query.ref, wanted: mayMatch(query) });
  pages.sort((a, b) => b.lastEndedAt - a.lastEndedAt || b.seq - a.seq);
  for (
    let start = 0;
    start < pages.length && !isOutdone((pages[start] as PageSummary).lastEndedAt);
    start += pagesAtOnce
  ) {
    const entries = await Promise.all(pages.slice(start, start + pagesAtOnce).map((page) => entriesOn(bus, page)));
    const once = new Map(entries.flat().map((entry) => [`${entry.startedAt} ${entry.key}`, entry]));
    const { rows, more } = await select(once.values(), query, Infinity);
    found.add(rows, more);
  }
}

function mayMatch({
  statuses,
  saga,
  step,
  from = -Infinity,
  to = Infinity,
  after,
}: Query): (manifest: Manifest) => boolean {
  const newest = Math.min(to, after?.[0] === 3 ? -after[1] : Infinity);
  const isWanted = (kind: string): boolean => {
    const [name, status] = kind.split(" ") as [string, ListedStatus];
    // A completed saga is at no step.
    return (saga ?? name) === name && statuses.includes(status) && (step === undefined || status !== "completed");
  };
  return (manifest) => manifest.lastEndedAt >= from && manifest.firstEndedAt <= newest && manifest.kinds.some(isWanted);
}

export function groupsOf(tallies: readonly Tally[]): Group[] {
  const groups = new Map<string, Group>();
  for (const { label, status, step, count } of tallies) {
    const { saga } = splitLabel(label);
    const key = `${saga} ${status} ${step}`;
    groups.set(key, { saga, status, step, count: count + (groups.get(key)?.count ?? 0) });
  }
  const rank = ({ status }: Group): number => liveStatuses.indexOf(status);
  return [...groups.values()].sort((a, b) => rank(a) - rank(b) || b.count - a.count || a.step.localeCompare(b.step));
}
