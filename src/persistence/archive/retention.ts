// Tells a page that has expired from one that is lost. It goes by the broker's clock, as expiry does.
import type { StreamInfo } from "../../transport/jetstream/streams.js";

/** The servers of a cluster need not agree exactly on the time. */
const maxClockSlackMs = 10 * 60_000;

/** As an engine last set it. The stream's own `max_age` does not count, since anyone may have shortened that. */
export interface Retention {
  readonly retentionMs: number;
  /** What is older had expired under an earlier, shorter retention. */
  readonly keptSince: number;
}

export function retentionOf(info: StreamInfo): Retention {
  const { metadata = {}, max_age } = info.config;
  const retentionMs = Number(metadata["skald.retention"] ?? (max_age / 1e6 || Infinity));
  return { retentionMs, keptSince: Number(metadata["skald.keptSince"] ?? Math.max(0, timeOf(info) - retentionMs)) };
}

export function retentionMetadata({ retentionMs, keptSince }: Retention): Record<string, string> {
  return { "skald.retention": String(retentionMs), "skald.keptSince": String(keptSince) };
}

export function timeOf({ ts }: StreamInfo): number {
  return Date.parse(ts as string);
}

/** The archive's stream as of one look at it. */
export class ArchiveWindow {
  readonly firstSeq: number;
  readonly lastSeq: number;
  readonly deniesDelete: boolean;
  readonly #retention: Retention;
  readonly #clockOffsetMs: number;

  constructor(info: StreamInfo) {
    this.firstSeq = info.state.first_seq;
    this.lastSeq = info.state.last_seq;
    this.deniesDelete = info.config.deny_delete;
    this.#retention = retentionOf(info);
    this.#clockOffsetMs = timeOf(info) - performance.now();
  }

  /** The broker's time, or a little before it. */
  get now(): number {
    return Math.floor(this.#clockOffsetMs + performance.now());
  }

  /** Whether the stream has dropped, by now, what it stored at this time. */
  hasExpired(storedAt: number): boolean {
    const { retentionMs, keptSince } = this.#retention;
    return storedAt <= Math.max(this.now - retentionMs, keptSince);
  }

  /** Whether a page that was written at this time must still be there. */
  mustKeep(at: number): boolean {
    const { retentionMs, keptSince } = this.#retention;
    return at > Math.max(this.now - retentionMs + this.slackMs, keptSince);
  }

  /** Whether a page of the manifest that begins at this time may still be there. */
  mayKeep(manifestAt: number): boolean {
    return !this.hasExpired(manifestAt + this.slackMs);
  }

  /** How far off a page's time may be. A manifest has only its first page's, so it spans no more than this. */
  get slackMs(): number {
    return Math.min(this.#retention.retentionMs / 4, maxClockSlackMs);
  }
}
