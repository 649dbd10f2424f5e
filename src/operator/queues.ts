// The keys that sagas are waiting for.
import pLimit from "p-limit";
import { SkaldError } from "../core/errors.js";
import { replay } from "../core/evolve.js";
import { keyQueueOf, turnsIn } from "../core/key-queue.js";
import { countTickets, firstTickets } from "../persistence/flow.js";
import type { Bus } from "../transport/bus.js";
import type { SagaName } from "./find.js";
import { readJournal } from "./journal.js";
import { reread } from "./stored.js";

export interface QueueView {
  readonly name: string;
  readonly key: string;
  readonly heldBy: readonly SagaName[];
  readonly waiting: number;
}

/** The longest lines in which a saga waits. `more` if other lines were not looked at. */
export async function listQueues(bus: Bus, limit: number): Promise<{ queues: QueueView[]; more: boolean }> {
  const lines = [...(await reread(() => countTickets(bus)))].filter(([, count]) => count > 1);
  const longest = lines.sort(([, a], [, b]) => b - a).slice(0, limit);
  const views = await pLimit(8).map(longest, ([line, count]) =>
    viewOf(bus, line, count).catch((error) => {
      // The first in line has left it since, and is gone.
      if (!(error instanceof SkaldError && error.code === "notFound")) throw error;
    }),
  );
  return { queues: views.flatMap((view) => (view?.waiting ? view : [])), more: lines.length > limit };
}

async function viewOf(bus: Bus, line: string, count: number): Promise<QueueView | undefined> {
  const [first] = await reread(() => firstTickets(bus, line, 1));
  if (!first) return undefined;
  const { saga, id, events } = await readJournal(bus, first.saga, first.id);
  // A ticket has only a hash of its key, and a saga whose journal is lost no longer knows it.
  const { name = saga, key = "(unknown)", concurrency = 1 } = keyQueueOf(replay(saga, id, events)) ?? {};
  const tickets = await reread(() => firstTickets(bus, line, concurrency));
  const heldBy = tickets.slice(0, turnsIn(tickets)).map(({ saga, id }) => ({ saga, id }));
  return { name, key, heldBy, waiting: Math.max(0, count - heldBy.length) };
}
