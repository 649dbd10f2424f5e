// When to refuse a new saga, so that those already accepted can finish.
import type { SagaDefinition } from "../../core/definition.js";
import { SkaldError } from "../../core/errors.js";
import type { Log } from "../../persistence/log/log.js";
import { scratchTrouble } from "../../persistence/scratch.js";
import { memoryBudget } from "../../runtime/memory.js";
import type { Partition } from "./partition.js";

const maxMailboxBacklog = 2000;
const maxLogQueueBytes = 16 * 1024 * 1024;
const maxArchiveBacklog = 20_000;

/** Refuses, with the cause, a request that could only wait for a log that is not taking writes. */
export function requireWritable({ lastingTrouble }: Log): void {
  if (!lastingTrouble) return;
  throw new SkaldError("unavailable", `the journal cannot be written: ${lastingTrouble.error.message}`);
}

/** Returns the bytes that the new saga reserves. */
export function requireRoom({ store, sagas, context, admittedBytes }: Partition, definition: SagaDefinition): number {
  const { log, archive } = store;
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
  const usedBytes = store.entries.bytes + admittedBytes;
  const bytes = context.definitions.reserveFor(definition.label);
  if (usedBytes > 0 && usedBytes + bytes > memoryBudget.admitted / context.namespace.partitions) {
    // Ended sagas linger for a fuller manifest of the index, which is not worth a refusal.
    if (archive.backlog > 0 && !archive.trouble) void archive.flush();
    throw new SkaldError("busy", "the engine's memory is full of live sagas");
  }
  const trouble = scratchTrouble();
  if (trouble) throw new SkaldError("busy", `the engine is short of memory, and ${trouble}`);
  return bytes;
}
