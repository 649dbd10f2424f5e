import type { LogPosition } from "./protocol.js";

/** Names the log that a position is in. */
export function logOf({ namespaceId, partition }: LogPosition): string {
  return `${partition} ${namespaceId}`;
}

/** Positions in different logs have no order. */
export function isBefore(a: LogPosition, b: LogPosition): boolean {
  if (a.namespaceId !== b.namespaceId || a.partition !== b.partition) return false;
  return a.epoch < b.epoch || (a.epoch === b.epoch && a.seq < b.seq);
}

export function isSameOwner(a: LogPosition, b: LogPosition): boolean {
  return a.epoch === b.epoch && a.partition === b.partition && a.namespaceId === b.namespaceId;
}

/** Another namespace may have had another number of partitions, so any of its positions may be about this log's sagas. */
export function concerns(seen: LogPosition, head: LogPosition): boolean {
  return seen.partition === head.partition || seen.namespaceId !== head.namespaceId;
}

/** The position for a row that a command changes. A delayed attempt must not take the row back in time. */
export function laterOf(stored: LogPosition | undefined, sent: LogPosition | undefined): LogPosition | undefined {
  return !sent || (stored && isBefore(sent, stored)) ? stored : sent;
}

/** The newest position of each owner. After a restore, a later owner's does not show that the log has an earlier one's. */
export function newestOfEachOwner(positions: readonly LogPosition[]): LogPosition[] {
  const newest = new Map<string, LogPosition>();
  for (const position of positions) {
    const owner = `${logOf(position)} ${position.epoch}`;
    if ((newest.get(owner)?.seq ?? -1) < position.seq) newest.set(owner, position);
  }
  return [...newest.values()];
}

/** The newest position of each log. */
export function newestOf(positions: Iterable<LogPosition | undefined>): LogPosition[] {
  const newest = new Map<string, LogPosition>();
  for (const position of positions) {
    if (position) newest.set(logOf(position), laterOf(newest.get(logOf(position)), position) as LogPosition);
  }
  return [...newest.values()];
}
