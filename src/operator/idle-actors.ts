// Leaves out of a supervision tree what has nothing to tell.
import type { ActorReport } from "../runtime/worker.js";

/** Counts that a partition with nothing to do has too. An ended saga is in the archive's backlog for half a minute. */
const restingCounts = ["idle", "deadlines", "messages", "archiveBacklog"];

/** Whether nothing waits, is under way or has gone wrong, here or below. */
function isAtRest({ mailbox, restarts, counts = {}, children = [] }: ActorReport): boolean {
  const busy = Object.entries(counts).some(([what, count]) => count > 0 && !restingCounts.includes(what));
  return !mailbox && !restarts && !busy && children.every(isAtRest);
}

/** A process's tree without its partitions and sagas that are at rest. One heading stands for those partitions. */
export function foldIdle(process: ActorReport): ActorReport {
  const { children = [] } = process;
  const resting = children.filter((child) => child.name.startsWith("partition-") && isAtRest(child));
  const withoutIdleSagas = (node: ActorReport): ActorReport => ({
    ...node,
    children: node.children?.filter((child) => node.name !== "sagas" || !isAtRest(child)).map(withoutIdleSagas),
  });
  const shown = children.filter((child) => !resting.includes(child)).map(withoutIdleSagas);
  if (resting.length === 0) return { ...process, children: shown };
  const actors = resting.flatMap((partition) => [partition, ...(partition.children ?? [])]);
  const sum = (what: string): number => actors.reduce((total, { counts }) => total + (counts?.[what] ?? 0), 0);
  const name = `${resting.length} ${resting.length === 1 ? "partition" : "partitions"} at rest`;
  const counts = { idle: sum("idle"), deadlines: sum("deadlines"), archiveBacklog: sum("archiveBacklog") };
  return { ...process, children: [...shown, { name, counts }] };
}
