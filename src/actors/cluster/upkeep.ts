// What a partition's owner does beside serving it. Each loop ends when the log closes, or at its own signal.

import { setTimeout as sleep } from "node:timers/promises";
import { eventStream } from "../../choreography/streams/streams.js";
import { messageOf } from "../../core/errors.js";
import { ArchiveWindow } from "../../persistence/archive/retention.js";
import { listAmended, matchOverlays } from "../../persistence/archive/spare-overlays.js";
import { recordDeploy } from "../../persistence/catalog.js";
import { storeHead } from "../../persistence/heads.js";
import { unreadable } from "../../persistence/lost-sagas.js";
import { streamName } from "../../persistence/namespace.js";
import type { PartitionStore } from "../../persistence/partition-store.js";
import { ensureRole } from "../../persistence/provision.js";
import { inBackground } from "../../runtime/background.js";
import type { Bus } from "../../transport/bus.js";
import { StorageFault } from "../../transport/jetstream/api.js";
import { checkLeader } from "../../transport/jetstream/checked-reads.js";
import { findStream } from "../../transport/jetstream/streams.js";
import type { EngineContext } from "../context.js";
import type { Partition } from "../saga/partition.js";

/** Every owner reads all letters, in about a hundredth of this time for each. */
const reviewPausePerLetterMs = 0.5;

export async function keepMaintaining(context: EngineContext, store: PartitionStore): Promise<never> {
  const { bus } = context;
  const { partition, signal } = store.log;
  for (;;) {
    await sleep(bus.timings.maintainEveryMs * (0.75 + Math.random() / 2), undefined, { signal });
    if (partition === 0) checkLeaders(bus);
    await Promise.all([store.maintain(), partition === 0 && remakeStreams(context)]).catch((error) => {
      if (error instanceof StorageFault) throw error;
      if (signal.aborted || !bus.connected) return;
      bus.logger.warn({ partition, error: messageOf(error) }, "the log could not be trimmed");
    });
  }
}

/** The streams that hold no saga's only copy are made again when they go. One engine is enough for this. */
async function remakeStreams({ bus, namespace, definitions }: EngineContext): Promise<void> {
  for (const role of ["catalog", "heads", "deadletters"] as const) {
    if (await findStream(bus, streamName(bus, role))) continue;
    bus.logger.warn({ stream: streamName(bus, role) }, "a stream is gone, and is made again");
    await ensureRole(bus, namespace, role);
    if (role === "catalog") await recordDeploy(bus, definitions.all);
  }
}

/**
 * An operator may not be allowed to replace a damaged leader, so one engine does it for all streams. A check that fails is
 * made again next time, and until then by whoever reads the stream.
 */
function checkLeaders(bus: Bus): void {
  const streams = [
    ...(["catalog", "heads", "archive", "index", "deadletters", "flow"] as const).map((role) => streamName(bus, role)),
    ...(["events", "eventletters", "eventactions", "eventflows"] as const).map((role) => eventStream(bus, role)),
  ];
  for (const stream of streams) checkLeader(bus, stream).catch(() => {});
}

export async function recordHead(bus: Bus, { log }: PartitionStore): Promise<void> {
  const { position, partition } = log;
  if (position) await storeHead(bus, partition, "latest", { positions: [position], archive: log.checkpoint.archive });
}

export async function keepRecordingHead(bus: Bus, store: PartitionStore): Promise<never> {
  const { log } = store;
  for (let recorded = 0; ; await sleep(bus.timings.recordHeadEveryMs, undefined, { signal: log.signal })) {
    const { lastSeq } = log;
    if (lastSeq === recorded) continue;
    // What keeps this from being written either keeps the log from being written too, or is mended by `remakeStreams`.
    recorded = await recordHead(bus, store).then(
      () => lastSeq,
      () => 0,
    );
  }
}

export async function keepReviewingLetters(partition: Partition): Promise<never> {
  const { bus, namespace } = partition.context;
  const { signal } = partition.store.log;
  const everyMs = Math.min(bus.timings.reviewLettersEveryMs, namespace.retentionMs);
  for (let read = 0; ; ) {
    const pauseMs = Math.max(everyMs, read * namespace.partitions * reviewPausePerLetterMs);
    await sleep(pauseMs * (0.5 + Math.random() / 2), undefined, { signal });
    try {
      const review = await partition.letters.review();
      read = review.read;
      // No journal has the letter of a saga that is unreadable.
      if (!review.matched) await findUnreadable(partition);
    } catch (error) {
      if (signal.aborted || !bus.connected) continue;
      const fields = { partition: partition.partition, error: messageOf(error) };
      bus.logger.warn(fields, "the dead letters could not be reviewed");
    }
  }
}

/** Subscribers may read only the archive, so what it has lost must come back, even while the loss holds a partition. */
export async function keepMatchingOverlays(bus: Bus, signal: AbortSignal): Promise<never> {
  const warn = (error: unknown): void => {
    if (signal.aborted || !bus.connected) return;
    bus.logger.warn({ error: messageOf(error) }, "the records of erasures could not be matched");
  };
  const matchAll = async (): Promise<void> => {
    // An archive that is gone or has no leader is reported by those that need it.
    const info = await findStream(bus, streamName(bus, "archive")).catch(() => {});
    if (!info?.config.deny_delete) return;
    const window = new ArchiveWindow(info);
    for await (const seq of inBackground(await listAmended(bus), signal))
      await matchOverlays(bus, seq, window).catch(warn);
  };
  for (; ; await sleep(bus.timings.matchOverlaysEveryMs, undefined, { signal })) await matchAll().catch(warn);
}

/** A saga that waits is not replayed until it wakes, and nobody should learn only then that it cannot be. */
export async function findUnreadable(partition: Partition): Promise<void> {
  const { entries, log } = partition.store;
  for await (const entry of inBackground(entries.values(), log.signal)) {
    // Those that this owner has written, it has replayed.
    const problem = entry.block === 0 && !entry.ended ? unreadable(entry) : undefined;
    if (problem !== undefined) partition.quarantine(entry.key, problem);
  }
}
