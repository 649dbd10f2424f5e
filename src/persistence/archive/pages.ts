// The archive holds ended sagas, many to a page. Each page names the one that its partition wrote before it, so the
// newest page, which the log names, proves all the others.
import { SkaldError } from "../../core/errors.js";
import type { Bus } from "../../transport/bus.js";
import { msgpack } from "../../transport/codec.js";
import { fetchMessage, type Stored, splitToFit, streamInfo } from "../../transport/jetstream/api.js";
import type { WholeRecord } from "../log/records.js";
import { streamName } from "../namespace.js";
import { fetchFromAnyReplica } from "../replicas.js";
import { seal, unseal } from "../stored-message.js";
import type { PageLink } from "./links.js";

export interface Page {
  readonly seq: number;
  /** Pages of format 1 have neither time nor link. */
  readonly at: number | undefined;
  readonly before: PageLink | undefined;
  readonly records: WholeRecord[];
}

/** Writes a page through `write`, part by part, and returns its sequence. */
export async function writePage(
  bus: Bus,
  { at, before, records }: Omit<Page, "seq">,
  write: (message: Uint8Array) => Promise<number>,
): Promise<number> {
  const parts = splitToFit(bus, msgpack.pack(records));
  let seq = 0;
  for (const part of parts) seq = await write(seal([seq, part === parts.at(-1), part, at, before]));
  return seq;
}

type PartFields = [previousSeq: number, last: boolean, bytes: Uint8Array, at?: number, before?: PageLink];

/** The page that ends with this message. There is none if it is no page's last part, or if a part is missing. */
export async function pageEndingWith(
  bus: Bus,
  message: Stored & { readonly subject?: string },
  fetchPart: (seq: number) => Promise<Stored | undefined>,
): Promise<Page | undefined> {
  const fieldsOf = (part: Stored | undefined): PartFields | undefined =>
    part && (unseal(part.data, streamName(bus, "archive"))?.fields as PartFields | undefined);
  // Under another subject, it is someone else's message.
  if (message.subject?.startsWith(bus.subjects.archive("*").slice(0, -1)) === false) return undefined;
  const final = fieldsOf(message);
  if (!final?.[1]) return undefined;
  const parts = [final[2]];
  for (let [previousSeq] = final; previousSeq !== 0; ) {
    const fields = fieldsOf(await fetchPart(previousSeq));
    if (!fields) return undefined;
    parts.unshift(fields[2]);
    [previousSeq] = fields;
  }
  return { seq: message.seq, at: final[3], before: final[4], records: msgpack.unpack(Buffer.concat(parts)) };
}

/** A page that should exist, from whichever replica has it. */
export async function fetchPage(bus: Bus, seq: number): Promise<Page | undefined> {
  const fetchPart = (part: number): Promise<Stored | undefined> =>
    fetchFromAnyReplica(bus, streamName(bus, "archive"), part);
  const message = await fetchPart(seq);
  return message && pageEndingWith(bus, message, fetchPart);
}

/**
 * The sagas of the page that ends with this message. There are none if the page has expired,
 * or if the message is not a page's last part.
 */
export async function readPage(bus: Bus, message: number | Stored): Promise<WholeRecord[]> {
  const stream = streamName(bus, "archive");
  const fetchPart = async (seq: number): Promise<Stored | undefined> => {
    const found = await fetchMessage(bus, stream, { seq });
    if (found || (await streamInfo(bus, stream)).state.first_seq > seq) return found;
    const elsewhere = await fetchFromAnyReplica(bus, stream, seq);
    if (elsewhere) return elsewhere;
    throw new SkaldError("unavailable", `${stream} did not show message ${seq}`);
  };
  const final = typeof message === "number" ? await fetchPart(message) : message;
  return (final && (await pageEndingWith(bus, final, fetchPart))?.records) ?? [];
}
