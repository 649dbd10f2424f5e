// Moves the live sagas of one version to another. Each saga decides for itself, so a run can be cut off and repeated.
import pLimit from "p-limit";
import { messageOf, SkaldError } from "../core/errors.js";
import type { Author } from "../core/inputs.js";
import { checkId, checkName } from "../core/names.js";
import { checkOptions } from "../core/options.js";
import { retry } from "../runtime/retry.js";
import type { Bus } from "../transport/bus.js";
import type { MigrateAction } from "../transport/requests.js";
import { ask } from "../transport/wire.js";
import { type Listing, listSagas } from "./list.js";
import { operatorName } from "./mend.js";
import { findEngines } from "./processes.js";
import { readDefinitions } from "./stored.js";

export interface MigrateOptions extends Author {
  readonly saga: string;
  readonly from: number;
  readonly to: number;
  /** Only this saga. Default: every live one of the version `from`. */
  readonly id?: string;
  /** Say what would move, and change nothing. */
  readonly preview?: boolean;
  /** Is told of each saga as its answer comes. */
  readonly onSaga?: (outcome: MigratedSaga) => void;
}

export interface MigratedSaga {
  readonly id: string;
  /** In a preview, `moved` means that it would move. An `unconfirmed` one got no answer, and may have moved. */
  readonly result: "moved" | "left" | "ended" | "unconfirmed";
  readonly why?: string;
}

export interface Migration extends Record<MigratedSaga["result"], number> {
  /** Why sagas were left or unconfirmed, each with the first few ids. */
  readonly reasons: readonly { readonly why: string; readonly count: number; readonly ids: readonly string[] }[];
  /** How many live sagas have the version `from` now. */
  readonly remaining: number;
}

const pageSize = 2000;
const atOnce = 64;
const answerWithinMs = 10_000;
/** Long enough for a partition to change hands, or a broker to fail over. */
const repeatForMs = 30_000;
const maxReasons = 100;
const idsPerReason = 5;

export async function migrateSagas(bus: Bus, options: MigrateOptions): Promise<Migration> {
  const known = {
    saga: true,
    from: true,
    to: true,
    id: true,
    preview: "boolean",
    onSaga: true,
    by: true,
    reason: true,
  } as const;
  checkOptions("migrateSagas()", options, known);
  const { saga, from, id } = options;
  return migrateAmong(bus, options, id === undefined ? idsOf(bus, saga, from) : [[checkId(id)]]);
}

/** The same for the sagas with these ids, which come a page at a time. */
export async function migrateAmong(
  bus: Bus,
  options: MigrateOptions,
  pages: AsyncIterable<readonly string[]> | Iterable<readonly string[]>,
): Promise<Migration> {
  const { saga, from, to, preview = false, by = operatorName(), reason, onSaga } = options;
  if (!preview && !reason?.trim()) throw new SkaldError("invalid", "a migration needs a reason, for the journals");
  await requireVersions(bus, checkName(saga, "the saga's name"), from, to);
  const counts = { moved: 0, left: 0, ended: 0, unconfirmed: 0 };
  const reasons = new Map<string, { why: string; count: number; ids: string[] }>();
  // An outage must not cost every saga its whole wait.
  let unansweredInARow = 0;
  // An answer that comes afterwards must not hide that sagas were passed over.
  let stopped = false;
  const migrate = async (id: string): Promise<void> => {
    if (stopped) return;
    const outcome = await migrateOne(bus, saga, { id, from, to, by, reason, preview }, options.id !== undefined);
    unansweredInARow = outcome.result === "unconfirmed" ? unansweredInARow + 1 : 0;
    stopped ||= unansweredInARow >= atOnce;
    counts[outcome.result]++;
    onSaga?.(outcome);
    if (outcome.why === undefined) return;
    const why = reasons.size < maxReasons || reasons.has(outcome.why) ? outcome.why : "other reasons";
    const group = reasons.get(why) ?? { why, count: 0, ids: [] };
    reasons.set(why, group);
    if (++group.count <= idsPerReason) group.ids.push(id);
  };
  for await (const ids of pages) {
    await pLimit(atOnce).map(ids, migrate);
    if (!stopped) continue;
    const sofar = preview ? "" : `, with ${counts.moved} sagas moved. It is safe to run it again`;
    throw new SkaldError("unavailable", `the migration has stopped since no engine answers${sofar}`);
  }
  const { groups } = await listWhole(bus, saga, from, 0);
  const remaining = groups.reduce((sum, { count }) => sum + count, 0);
  return { ...counts, reasons: [...reasons.values()].sort((a, b) => b.count - a.count), remaining };
}

/** A mistyped version must not pass for "nothing to migrate". */
async function requireVersions(bus: Bus, saga: string, from: number, to: number): Promise<void> {
  if (![from, to].every((version) => Number.isSafeInteger(version) && version > 0) || from === to) {
    throw new SkaldError("invalid", "from and to must be two different versions");
  }
  const engines = await findEngines(bus);
  if (engines.length === 0)
    throw new SkaldError("unavailable", "no engine answers: a migration needs a running engine");
  const versions = [...(await readDefinitions(bus)).values()].flatMap((it) => (it.saga === saga ? it.version : []));
  const unknown = [from, to].find((version) => !versions.includes(version));
  if (unknown !== undefined) {
    const has = versions.length > 0 ? `only ${[...new Set(versions)].join(", ")}` : "nor any other";
    throw new SkaldError("notFound", `no engine has ever loaded version ${unknown} of saga ${saga}, ${has}`);
  }
  const lacking = engines.find(({ definitions }) => !definitions.some((label) => label.startsWith(`${saga}.${to}.`)));
  if (lacking) {
    throw new SkaldError(
      "conflict",
      `engine ${lacking.id} lacks version ${to} of saga ${saga}: deploy it everywhere first`,
    );
  }
}

async function* idsOf(bus: Bus, saga: string, version: number): AsyncGenerator<string[]> {
  let after: string | undefined;
  do {
    const { rows, next } = await listWhole(bus, saga, version, pageSize, after);
    yield rows.map(({ id }) => id);
    after = next;
  } while (after);
}

async function listWhole(bus: Bus, saga: string, version: number, limit: number, after?: string): Promise<Listing> {
  const listing = await listSagas(bus, { saga, version }, limit, after);
  const [loss] = listing.losses;
  if (loss) throw new SkaldError("unavailable", `not all sagas can be found, since ${loss}`);
  return listing;
}

async function migrateOne(
  bus: Bus,
  saga: string,
  request: Omit<MigrateAction, "type"> & { id: string },
  named: boolean,
): Promise<MigratedSaga> {
  const { id } = request;
  const giveUpAt = performance.now() + repeatForMs;
  const mayRepeat = (error: unknown): boolean =>
    error instanceof SkaldError && error.retryable && !bus.closed && performance.now() < giveUpAt;
  try {
    await retry(() => ask(bus, bus.subjects.request("admin.migrate", saga), request, answerWithinMs), { mayRepeat });
    return { id, result: "moved" };
  } catch (error) {
    if (!(error instanceof SkaldError) || (named && error.code === "notFound")) throw error;
    if (error.code === "tooLate" || error.code === "notFound") return { id, result: "ended" };
    return { id, result: error.retryable ? "unconfirmed" : "left", why: messageOf(error) };
  }
}
