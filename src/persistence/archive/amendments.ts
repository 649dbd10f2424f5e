// A message of the archive is deleted only once an amendment stands for it, so that a gap without one is still a loss.
// An amended page keeps its sequence and its time, and so every link to it and every manifest of it holds.

import type { Erasure } from "../../core/erasure.js";
import { SkaldError } from "../../core/errors.js";
import type { PageLink } from "../../core/page-links.js";
import type { DeadLetter } from "../../core/protocol.js";
import type { Bus } from "../../transport/bus.js";
import { type StoredMessage, storeIfLast } from "../../transport/jetstream/api.js";
import { readLast, walkStream } from "../../transport/jetstream/checked-reads.js";
import { streamName } from "../namespace.js";
import { fetchFromAnyReplica } from "../replicas.js";
import { seal, unseal } from "../stored-message.js";

/** An erasure that could not be carried out in the stream, and that readers apply. */
export type Overlay = readonly [key: string, startedAt: number, erasure: Erasure];

export interface Amendment {
  /** When the broker stored the message that is amended. The retention runs from then. */
  readonly storedAt: number;
  /** As the page had them. */
  readonly at?: number;
  readonly before?: PageLink;
  /** The parts of the page's copy, if it has one. */
  readonly copy: readonly number[];
  /** The messages that are deleted, or are about to be. */
  readonly replaced: readonly number[];
  readonly overlays: readonly Overlay[];
}

/** One part of a page that was written again. */
export interface CopyPart extends Pick<Amendment, "storedAt"> {
  readonly page: number;
  readonly bytes: Uint8Array;
}

/** The archive's messages that are no pages begin with a word, where a page's part has a number. */
type Tagged = { amendment: Amendment; copy: CopyPart; stuck: DeadLetter };

export function packTagged<Tag extends keyof Tagged>(tag: Tag, value: Tagged[Tag]): Uint8Array {
  return seal([tag, value]);
}

export function unpackTagged<Tag extends keyof Tagged>(bus: Bus, tag: Tag, data: Uint8Array): Tagged[Tag] | undefined {
  const [found, value] = unseal(data, streamName(bus, "archive"))?.fields ?? [];
  return found === tag ? (value as Tagged[Tag]) : undefined;
}

export interface Revision {
  /** The sequence of the last message on the amendment's subject, or 0. */
  readonly revision: number;
  readonly amendment?: Amendment;
  /** Whether there is one that fails the broker's checksum. Nobody then knows what was erased from the page. */
  readonly damaged?: boolean;
}

export async function fetchAmendment(bus: Bus, seq: number, role: "archive" | "index" = "archive"): Promise<Revision> {
  const [stream, subject] = [streamName(bus, role), bus.subjects.amendment(seq, role)];
  const last = await readLast(bus, stream, subject);
  if (!last || last === "unreadable") return { revision: 0, damaged: last === "unreadable" };
  let amendment = unpackTagged(bus, "amendment", last.data);
  if (!amendment) {
    // Someone else's message must not hide the amendment before it.
    for await (const { data } of walkStream(bus, stream, subject))
      amendment = unpackTagged(bus, "amendment", data) ?? amendment;
  }
  return { revision: last.seq, amendment };
}

export function damagedAmendment(bus: Bus, seq: number): SkaldError {
  const what = `the record of what was erased from page ${seq} is damaged on the broker's disk`;
  return new SkaldError("unavailable", `${what}: restore ${streamName(bus, "archive")}`);
}

/** Says whether it was stored, which it is only if nobody has amended the message since that revision. */
export function storeAmendment(bus: Bus, seq: number, amendment: Amendment, revision: number): Promise<boolean> {
  return storeIfLast(bus, bus.subjects.amendment(seq), packTagged("amendment", amendment), revision);
}

/** The joined parts of a page's copy. Nothing if one is missing. */
export async function fetchCopy(bus: Bus, page: number, { copy }: Amendment): Promise<Buffer | undefined> {
  const parts: Uint8Array[] = [];
  for (const seq of copy) {
    const stored = await fetchFromAnyReplica(bus, streamName(bus, "archive"), seq);
    const part = stored && unpackTagged(bus, "copy", stored.data);
    if (part?.page !== page) return undefined;
    parts.push(part.bytes);
  }
  return Buffer.concat(parts);
}

/** For a reader of every sequence: an empty message in the place of one that was deleted on purpose, and is not lost. */
export async function standInFor(bus: Bus, seq: number): Promise<StoredMessage | undefined> {
  // Another erasure may replace the copy meanwhile.
  for (let known = 0; ; ) {
    const { revision, amendment } = await fetchAmendment(bus, seq);
    if (revision <= known) return undefined;
    if (amendment?.replaced.includes(seq) && (await fetchCopy(bus, seq, amendment)))
      return { seq, at: amendment.storedAt, subject: bus.subjects.amendment(seq), data: new Uint8Array() };
    known = revision;
  }
}
