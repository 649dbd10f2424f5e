// What a log says about itself, so that a reader can tell a trim from a loss, and this log's past from another's.
import { randomInt } from "node:crypto";
import type { ArchiveHead } from "../../core/page-links.js";
import type { LogPosition } from "../../core/protocol.js";
import type { Outage } from "../../core/timers.js";
import type { LetterDigest } from "../letter-digest.js";

/** An operator's word that the partition goes on without what was lost. */
export interface Release {
  /** Positions of earlier epochs are forgiven, and so are those of these other namespaces. */
  readonly epoch: number;
  readonly namespaceIds: readonly string[];
  readonly at: number;
  readonly by: string;
  readonly reason: string;
  readonly loss: string;
}

export interface Checkpoint {
  /** The log is whole if it has every message from here on. Nothing is purged that a stored floor has not passed. */
  readonly floor: number;
  /** The latest owners, oldest first. The newest one's end is not stored: a reader finds it. */
  readonly epochs: readonly (readonly [epoch: number, lastSeq: number])[];
  readonly archive: ArchiveHead;
  readonly release?: Release;
  /** When an owner last recorded that it was serving. */
  readonly servedAt?: number;
  /** Outages before then for which a wait may still be owed time. */
  readonly outages?: readonly Outage[];
  /** Sagas whose code is running, or was when an owner ended, each with the number of such owners, this one included. */
  readonly deciding?: readonly (readonly [key: string, owners: number])[];
  /** The commands whose databases witness this log, each with the last watermark that it is known to have. */
  readonly witnesses?: readonly (readonly [command: string, watermark: LogPosition | null])[];
  /** The digest of the partition's dead letters. Without one, an owner compares them with every journal. */
  readonly letters?: LetterDigest;
}

const maxEpochs = 500;

/** The time where it can be, since an owner must differ from all that a restore has made the log forget. */
export function nextEpoch(known: readonly number[]): number {
  return Math.max(Math.floor(Date.now()), ...known.map((epoch) => epoch + randomInt(1, 100)));
}

export function withEpoch(epochs: Checkpoint["epochs"], epoch: number): Checkpoint["epochs"] {
  return [...epochs.slice(1 - maxEpochs), [epoch, 0]];
}

export function withEnd(checkpoint: Checkpoint, lastSeq: number): Checkpoint {
  const { epochs } = checkpoint;
  return { ...checkpoint, epochs: epochs.map((each) => (each === epochs.at(-1) ? [each[0], lastSeq] : each)) };
}

/** The positions that concern this partition, and that its log neither contains nor has been forgiven. */
export function missingFrom(
  checkpoint: Checkpoint | undefined,
  log: Pick<LogPosition, "namespaceId" | "partition">,
  positions: readonly LogPosition[],
): LogPosition[] {
  const { epochs = [], release } = checkpoint ?? {};
  return positions.filter(({ namespaceId, partition, epoch, seq }) => {
    // An earlier namespace of this name may have had other partitions, so its sagas could belong to any.
    if (namespaceId !== log.namespaceId) return !release?.namespaceIds.includes(namespaceId);
    if (partition !== log.partition || epoch < (release?.epoch ?? 0)) return false;
    const [oldest] = epochs;
    const owner =
      oldest && epochs.length === maxEpochs && epoch < oldest[0] ? oldest : epochs.find(([e]) => e === epoch);
    return !owner || seq > owner[1];
  });
}

export function describeMissing(stream: string, namespaceId: string, missing: readonly LogPosition[]): string {
  const own = missing.find((position) => position.namespaceId === namespaceId);
  return own
    ? `${stream} has lost acknowledged writes: it once reached sequence ${own.seq}`
    : "a participant has commands from an earlier namespace of this name, whose streams are gone";
}
