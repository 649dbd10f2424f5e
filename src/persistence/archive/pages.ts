// The archive holds ended sagas, many to a page. Each page names the one that its partition wrote before it, so the
// newest page, which the log names, proves all the others.
import { SkaldError } from "../../core/errors.js";
import type { PageLink } from "../../core/page-links.js";
import type { Bus } from "../../transport/bus.js";
import { msgpack } from "../../transport/codec.js";
import { type Stored, splitToFit, streamInfo } from "../../transport/jetstream/api.js";
import { unlessAltered } from "../../transport/keys.js";
import { Field, type WholeRecord } from "../log/records.js";
import { streamName } from "../namespace.js";
import { fetchFromAnyReplica } from "../replicas.js";
import { seal, unseal } from "../stored-message.js";
import { type Amendment, damagedAmendment, fetchAmendment, fetchCopy, type Revision } from "./amendments.js";
import { erasedRecord } from "./erased-record.js";
import { ArchiveWindow } from "./retention.js";
import { fetchSpare } from "./spare-overlays.js";

export interface Page {
  readonly seq: number;
  /** The messages that hold it. After an erasure, those are a copy's. */
  readonly parts: readonly number[];
  /** Pages of format 1 have neither time nor link. */
  readonly at: number | undefined;
  readonly before: PageLink | undefined;
  readonly records: WholeRecord[];
}

const place = "the archive";

/** The bytes of a page, or of its copy, in parts that each fit a message. */
export function packPage(bus: Bus, records: readonly WholeRecord[]): Uint8Array[] {
  return splitToFit(bus, bus.keys.encrypt(msgpack.pack(records), place));
}

function unpackPage(bus: Bus, stored: Buffer): WholeRecord[] | undefined {
  return unlessAltered(() => msgpack.unpack(bus.keys.decrypt(stored, place)));
}

/** Writes a page through `write`, part by part, and returns its sequence. */
export async function writePage(
  bus: Bus,
  { at, before, records }: Omit<Page, "seq" | "parts">,
  write: (message: Uint8Array) => Promise<number>,
): Promise<number> {
  const parts = packPage(bus, records);
  let seq = 0;
  for (const part of parts) seq = await write(seal([seq, part === parts.at(-1), part, at, before]));
  return seq;
}

type PartFields = [previousSeq: number, last: boolean, bytes: Uint8Array, at?: number, before?: PageLink];

/** The page that ends with this message, as it was first written. There is none if it is no page's last part, or if a part is missing. */
export async function pageEndingWith(
  bus: Bus,
  message: Stored & { readonly subject?: string },
  fetchPart: (seq: number) => Promise<Stored | undefined>,
): Promise<Page | undefined> {
  // Under another subject, it is someone else's message.
  if (message.subject?.startsWith(bus.subjects.archive("*").slice(0, -1)) === false) return undefined;
  const final = partIn(bus, message);
  if (!final?.[1]) return undefined;
  const [parts, bytes] = [[message.seq], [final[2]]];
  for (let [previousSeq] = final; previousSeq !== 0; ) {
    const fields = partIn(bus, await fetchPart(previousSeq));
    if (!fields) return undefined;
    parts.unshift(previousSeq);
    bytes.unshift(fields[2]);
    [previousSeq] = fields;
  }
  const records = unpackPage(bus, Buffer.concat(bytes));
  return records && { seq: message.seq, parts, at: final[3], before: final[4], records };
}

/** Whether a message is a part of a page, and not its last. */
export function isEarlyPart(bus: Bus, message: Stored): boolean {
  return partIn(bus, message)?.[1] === false;
}

export function partIn(bus: Bus, message: Stored | undefined): PartFields | undefined {
  const fields = message && unseal(message.data, streamName(bus, "archive"))?.fields;
  return typeof fields?.[0] === "number" ? (fields as PartFields) : undefined;
}

/** A page that should exist, from whichever replica has it, and without what has been erased from it. */
export async function fetchPage(
  bus: Bus,
  seq: number,
  archive: Pick<ArchiveWindow, "deniesDelete">,
): Promise<Page | undefined> {
  const { page, amendment, damaged } = await fetchAmended(bus, seq);
  if (!page || damaged) return undefined;
  const spare = archive.deniesDelete ? await fetchSpare(bus, seq) : undefined;
  if (spare?.damaged && !amendment) return undefined;
  return spare?.amendment ? overlaid(page, spare.amendment) : page;
}

/** A page whose amendment is damaged may not be shown, but it still keeps its ids taken and links to the page before it. */
export async function hasPage(bus: Bus, link: PageLink): Promise<boolean> {
  const { page } = await fetchAmended(bus, link[0]);
  return !!page && isLinked(page, link);
}

/** The time tells the page from another that took its sequence after the archive lost its tail. */
export function isLinked(page: Pick<Page, "at">, [, at]: PageLink): boolean {
  return (page.at ?? at) === at;
}

type Amended = Revision & { readonly page?: Page };

function fetchAmended(bus: Bus, seq: number): Promise<Amended> {
  const fetchPart = (part: number): Promise<Stored | undefined> =>
    fetchFromAnyReplica(bus, streamName(bus, "archive"), part);
  return amendedPage(bus, seq, async () => {
    const message = await fetchPart(seq);
    return message && pageEndingWith(bus, message, fetchPart);
  });
}

async function amendedPage(bus: Bus, seq: number, original: () => Promise<Page | undefined>): Promise<Amended> {
  for (let found = await fetchAmendment(bus, seq); ; ) {
    const { revision, amendment } = found;
    const page = await (amendment?.copy.length ? copyOf(bus, seq, amendment) : original());
    if (page) return { ...found, page: amendment?.overlays.length ? overlaid(page, amendment) : page };
    // What was being read may have been replaced and deleted meanwhile.
    const later = await fetchAmendment(bus, seq);
    if (later.revision <= revision) return found;
    found = later;
  }
}

async function copyOf(bus: Bus, seq: number, amendment: Amendment): Promise<Page | undefined> {
  const { at, before, copy } = amendment;
  const bytes = await fetchCopy(bus, seq, amendment);
  const records = bytes && unpackPage(bus, bytes);
  return records && { seq, parts: copy, at: at ?? undefined, before: before ?? undefined, records };
}

function overlaid(page: Page, { overlays }: Amendment): Page {
  const records = page.records.map((record) => {
    const overlay = overlays.find(([key, at]) => key === record[Field.key] && at === record[Field.startedAt]);
    return overlay ? erasedRecord(record, overlay[2]) : record;
  });
  return { ...page, records };
}

/**
 * The sagas of the page that ends with this message, or that it stands in for. There are none if the page has expired,
 * or if the message is not a page's last part.
 */
export async function readPage(bus: Bus, message: Stored): Promise<WholeRecord[]> {
  const stream = streamName(bus, "archive");
  const isStandIn = message.data.length === 0;
  if (!isStandIn && !partIn(bus, message)?.[1]) return [];
  let missing: number | undefined;
  const fetchPart = async (seq: number): Promise<Stored | undefined> => {
    const found = await fetchFromAnyReplica(bus, stream, seq);
    if (!found) missing = seq;
    return found;
  };
  const original = (): Promise<Page | undefined> => pageEndingWith(bus, message, fetchPart);
  const { page, amendment, damaged } = await amendedPage(bus, message.seq, original);
  if (damaged) throw damagedAmendment(bus, message.seq);
  if (page) return page.records;
  const info = await streamInfo(bus, stream);
  if (amendment?.copy.length && new ArchiveWindow(info).mustKeep(amendment.storedAt)) missing = amendment.copy[0];
  else if (amendment || missing === undefined || info.state.first_seq > missing) return [];
  throw new SkaldError("unavailable", `${stream} did not show message ${missing}`);
}
