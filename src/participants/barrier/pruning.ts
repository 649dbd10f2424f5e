import { setTimeout as sleep } from "node:timers/promises";
import { messageOf } from "../../core/errors.js";
import { logOf, newestOf } from "../../core/log-position.js";
import { isName } from "../../core/names.js";
import type { Bus } from "../../transport/bus.js";
import type { Participant } from "../implement.js";
import type { EndMark, Ledger, RowScope, RowSummary } from "../stores/ledger.js";
import { askEnded, type EndedAnswer } from "./ended.js";
import { inDoubt } from "./row.js";

export interface PruneOptions {
  readonly keepMs: number;
  readonly keepPayloads?: boolean;
  /** Whether another process prunes a command's rows, by settings of its own. */
  readonly leaves?: (command: string) => boolean;
  readonly now?: () => number;
  readonly signal?: AbortSignal;
}

const pageSize = 500;
/** Leaves the database and the engine to their real work between pages. */
const pauseMs = 20;

/** Prunes now and then until the signal ends it. Replicas need not agree: their passes only repeat each other. */
export async function keepPruning(
  bus: Bus,
  participant: Participant,
  everyMs: number,
  options: PruneOptions & { signal: AbortSignal },
): Promise<void> {
  const { signal } = options;
  while (!signal.aborted) {
    try {
      await sleep(Math.min(everyMs * (0.5 + Math.random()), 2 ** 31 - 1), undefined, { signal, ref: false });
      await prune(bus, participant, options);
    } catch (error) {
      if (signal.aborted) return;
      bus.logger.warn({ participant: participant.name, error: messageOf(error) }, "the barrier could not be pruned");
    }
  }
}

/** One pass: deletes the rows that were marked long enough ago, and marks and empties those whose saga has ended since. */
export async function prune(bus: Bus, { name, store }: Participant, options: PruneOptions): Promise<void> {
  const { keepMs, keepPayloads, leaves, now = Date.now, signal } = options;
  const { ledger } = store;
  const { namespace } = bus.subjects;
  /** A saga that no engine answers for keeps its rows, and must not keep the others'. */
  const unanswered = new Map<string, unknown>();

  /** Asks about every row that was marked between two times. */
  async function* asked(scope: RowScope, from: number, upTo: number): AsyncGenerator<[RowSummary[], EndedAnswer]> {
    for (let after: Pick<RowSummary, "endedAt" | "key"> | undefined = { endedAt: from, key: "" }; after; ) {
      const page: RowSummary[] = await ledger.marked(scope, after, upTo, pageSize);
      const witnessed = page.length > 0 ? await ledger.positions(namespace) : [];
      for (const saga of new Set(page.map((row) => row.saga))) {
        if (unanswered.has(saga)) continue;
        const rows = page.filter((row) => row.saga === saga);
        const ids = [...new Set(rows.map((row) => row.id))];
        const answer = await askEnded(bus, saga, ids, witnessed, signal).catch(
          (error) => void unanswered.set(saga, error),
        );
        signal?.throwIfAborted();
        if (answer) yield [rows.filter((row) => isMaker(answer, row)), answer];
      }
      after = page[pageSize - 1];
      if (after) await sleep(pauseMs, undefined, { signal });
    }
  }

  // Not only those of today's contract, or the rows of a command that was renamed would keep their payloads for ever.
  // A subscription's name has more dots, and its rows are pruned with its events.
  const isCommand = (each: string): boolean => each.startsWith(`${name}.`) && isName(each.slice(name.length + 1));
  for (const command of (await ledger.commands()).filter((each) => isCommand(each) && !leaves?.(each))) {
    const scope = { command, namespace };
    for await (const [rows, answer] of asked(scope, 1, now() - keepMs)) await remove(ledger, scope, rows, answer);
    for await (const [rows, answer] of asked(scope, 0, 0)) {
      // A call in doubt keeps its input. Left unmarked, it gives that up in the pass after its verdict.
      const due = rows.filter((row) => !inDoubt(row) || row.startedAt <= now() - keepMs);
      await mark(ledger, scope, due, answer, { endedAt: now(), empty: !keepPayloads });
    }
  }
  for (const [saga, error] of unanswered) {
    bus.logger.warn({ saga, error: messageOf(error) }, "barrier rows are kept, since no engine said which have ended");
  }
}

/** Marks and empties some rows of one saga now, if its engine says that it has ended. Returns those that keep a payload. */
export async function emptyNow(
  bus: Bus,
  ledger: Ledger,
  scope: RowScope,
  rows: readonly RowSummary[],
): Promise<RowSummary[]> {
  const [first] = rows;
  if (!first) return [];
  const answer = await askEnded(bus, first.saga, [first.id], await ledger.positions(scope.namespace));
  const isDue = (row: RowSummary): boolean => answer.ended.has(row.id) && isMaker(answer, row) && !inDoubt(row);
  await mark(ledger, scope, rows.filter(isDue), answer, { endedAt: Date.now(), empty: true });
  return rows.filter((row) => !isDue(row));
}

/** A namespace that was made again under the same name calls every saga ended that it never knew. */
function isMaker({ positions, upgraded }: EndedAnswer, { position }: RowSummary): boolean {
  return position ? positions.some((head) => logOf(head) === logOf(position)) : upgraded;
}

/** The log's head becomes each row's position: every attempt of an ended saga was sent before it. */
async function mark(
  ledger: Ledger,
  { command }: RowScope,
  rows: readonly RowSummary[],
  { ended, positions }: EndedAnswer,
  end: EndMark,
): Promise<void> {
  for (const head of [undefined, ...positions]) {
    const log = head && logOf(head);
    const marked = rows.filter(({ id, position }) => ended.has(id) && (position && logOf(position)) === log);
    if (marked.length > 0) await ledger.mark(command, keysOf(marked), { ...end, position: head });
  }
}

async function remove(
  ledger: Ledger,
  { command, namespace }: RowScope,
  rows: readonly RowSummary[],
  { ended, positions }: EndedAnswer,
): Promise<void> {
  // A restore can bring an ended saga back to life, and it needs its rows.
  const live = rows.filter(({ id }) => !ended.has(id));
  if (live.length > 0) await ledger.mark(command, keysOf(live), { endedAt: 0 });
  const gone = rows.filter(({ id }) => ended.has(id));
  if (gone.length === 0) return;
  // Committed first, so that no claim sees both the row gone and the old horizon.
  await ledger.raiseHorizon(namespace, {
    positions: newestOf(gone.flatMap(({ position }) => position ?? positions)),
    endedAt: Math.max(...gone.map(({ endedAt }) => endedAt)),
  });
  await ledger.remove(command, keysOf(gone));
}

/** By key, not by id: a new run under the same id may write its rows while the answer is on its way. */
function keysOf(rows: readonly RowSummary[]): string[] {
  return rows.map(({ key }) => key);
}
