// When to refuse a new saga, so that those already accepted can finish.
import { getHeapStatistics } from "node:v8";
import type { SagaDefinition } from "../../core/definition.js";
import { SkaldError } from "../../core/errors.js";
import type { Log } from "../../persistence/log/log.js";
import type { Partition } from "./partition.js";

const maxMailboxBacklog = 2000;
const maxLogQueueBytes = 16 * 1024 * 1024;
const maxArchiveBacklog = 20_000;
const maxHeapShare = 0.8;

let heapShare = 0;
let heapReadAt = -Infinity;

/** Refuses, with the cause, a request that could only wait for a log that is not taking writes. */
export function requireWritable({ lastingTrouble }: Log): void {
  if (!lastingTrouble) return;
  throw new SkaldError("unavailable", `the journal cannot be written: ${lastingTrouble.error.message}`);
}

export function requireRoom({ store, sagas, context }: Partition, definition: SagaDefinition): void {
  const { log, archive } = store;
  const now = performance.now();
  if (archive.backlog >= maxArchiveBacklog) {
    throw new SkaldError(
      "busy",
      `ended sagas cannot be archived fast enough${archive.trouble ? `: ${archive.trouble.message}` : ""}`,
    );
  }
  if (sagas.backlog >= maxMailboxBacklog || log.queuedBytes >= maxLogQueueBytes) {
    throw new SkaldError("busy", "sagas are being started faster than the journal takes them");
  }
  for (const step of definition.paths.values()) {
    if (!("command" in step)) continue;
    const { participant, name } = step.command;
    const queued = context.sendQueues.overfull(step.command)?.queued;
    if (queued)
      throw new SkaldError("busy", `${queued} commands ${name} are already waiting for participant ${participant}`);
  }
  if (now - heapReadAt > 250) {
    const { used_heap_size, heap_size_limit } = getHeapStatistics();
    heapShare = used_heap_size / heap_size_limit;
    heapReadAt = now;
  }
  if (heapShare > maxHeapShare) throw new SkaldError("busy", "the engine's memory is nearly full of live sagas");
}
