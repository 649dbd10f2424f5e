import type { EventRegistry } from "./registry.js";
import type { OutboxRow } from "./stores/tables.js";

/** Rows that a killed replica had taken, or that could not be sent, are due again after this long. */
const leaseMs = 3000;
/** Finds rows that nobody announced: those of other processes, and those left by a crash. */
const pollMs = 500;
const batchSize = 32;

/**
 * Moves one kind of row out of a participant's outbox. A row is deleted only once it is durable elsewhere, so a crash
 * sends it twice and never loses it. The lease only spares replicas each other's work.
 */
export async function relay(
  registry: EventRegistry,
  { namespace, kind }: Pick<OutboxRow, "namespace" | "kind">,
  send: (row: OutboxRow) => Promise<unknown>,
  signal: AbortSignal,
): Promise<void> {
  const { events } = registry.store;
  let wake = (): void => {};
  const onNews = (): void => wake();
  registry.relays.add(onNews);
  signal.addEventListener("abort", onNews);
  try {
    while (!signal.aborted) {
      // Made before the outbox is read, so that a commit in between is not slept through.
      const news = new Promise<void>((resolve) => {
        wake = resolve;
      });
      const rows = await events.lease({ source: registry.name, namespace, kind }, Date.now(), leaseMs, batchSize);
      const results = await Promise.allSettled(rows.map(send));
      const sent = rows.filter((_, index) => results[index]?.status === "fulfilled");
      if (sent.length > 0) await events.remove(sent.map(({ id }) => id));
      const failure = results.find((result) => result.status === "rejected");
      if (failure && sent.length === 0) throw failure.reason;
      if (rows.length === batchSize) continue;
      const timer = setTimeout(wake, pollMs);
      await news;
      clearTimeout(timer);
    }
  } finally {
    registry.relays.delete(onNews);
    signal.removeEventListener("abort", onNews);
  }
}
