// The records of a partition's log, and the table of sagas that they add up to.
import type { Summary } from "../../core/answer.js";
import type { Status } from "../../core/protocol.js";
import { StorageFault } from "../../transport/jetstream/api.js";
import { journalBytes, type PackedJournal } from "../journal.js";

/** One saga as it is stored: its journal, and enough beside it to list and to wake it without reading that. */
export class StoredSaga implements Summary {
  readonly key: string;
  /** Its definition's label. */
  readonly label: string;
  readonly startedAt: number;
  readonly ref: string | undefined;
  journal: PackedJournal = "";
  status: Status = "running";
  step = "";
  since = 0;
  planned = false;
  wakeAt = 0;
  /** The log must keep everything from this sequence on. */
  firstSeq = 0;
  /** Its place in the timeout supervisor's heap. */
  heapIndex = -1;

  constructor(key: string, label: string, startedAt: number, ref: string | undefined) {
    this.key = unshared(key);
    this.label = shared(label);
    this.startedAt = startedAt;
    this.ref = ref && unshared(ref);
  }

  get ended(): boolean {
    return this.status === "completed" || this.status === "compensated";
  }

  /** Ended, with no dead letter left to send. */
  get archivable(): boolean {
    return this.ended && this.wakeAt !== 0;
  }

  summarize({ status, step, since, planned, wakeAt }: Summary): void {
    this.status = status;
    this.step = shared(step);
    this.since = since;
    this.planned = planned;
    this.wakeAt = wakeAt;
  }
}

/** A decoded string can be a slice that keeps its whole message alive. */
function unshared(text: string): string {
  return Buffer.from(text).toString();
}

const names = new Map<string, string>();
const maxNames = 10_000;

/** One copy of a name for all the sagas that have it. */
function shared(name: string): string {
  let known = names.get(name);
  if (known === undefined) {
    if (names.size === maxNames) names.clear();
    known = unshared(name);
    names.set(known, known);
  }
  return known;
}

const statuses: readonly Status[] = ["running", "compensating", "stuck", "completed", "compensated"];

type Head = [key: string, bytes: Buffer, status: number, step: string, since: number, planned: boolean, wakeAt: number];
/** A whole journal: a saga's first decision, a copy made to trim the log, or an ended saga in the archive. */
export type WholeRecord = [kind: 0, ...Head, label: string, startedAt: number, ref: string | null];
/** One more decision. */
export type DecisionRecord = [kind: 1, ...Head];
/** The saga is in the archive. */
export type ForgetRecord = [kind: 2, key: string];
export type LogRecord = WholeRecord | DecisionRecord | ForgetRecord;

export function wholeRecord(entry: StoredSaga, bytes: Buffer = journalBytes(entry.journal)): WholeRecord {
  const { key, status, step, since, planned, wakeAt, label, startedAt, ref } = entry;
  return [0, key, bytes, statuses.indexOf(status), step, since, planned, wakeAt, label, startedAt, ref ?? null];
}

export function decisionRecord(
  { key, status, step, since, planned, wakeAt }: StoredSaga,
  bytes: Buffer,
): DecisionRecord {
  return [1, key, bytes, statuses.indexOf(status), step, since, planned, wakeAt];
}

/** About what a record adds to its journal's bytes. */
export const recordOverheadBytes = 100;

export function sizeOf(record: LogRecord): number {
  return recordOverheadBytes + record[1].length + (record[0] === 2 ? 0 : record[2].length);
}

export function entryFrom(record: WholeRecord): StoredSaga {
  const entry = new StoredSaga(record[1], record[8], record[9], record[10] ?? undefined);
  extend(entry, record);
  return entry;
}

function extend(entry: StoredSaga, record: WholeRecord | DecisionRecord): void {
  entry.journal += record[2].toString("latin1");
  entry.summarize({
    status: statuses[record[3]] as Status,
    step: record[4],
    since: record[5],
    planned: record[6],
    wakeAt: record[7],
  });
}

/** Folds a log's records. */
export class Table {
  readonly entries = new Map<string, StoredSaga>();
  /** Sagas whose beginning was trimmed. A later copy, or their archiving, must account for each. */
  readonly #headless = new Set<string>();

  apply(record: LogRecord, batchSeq: number): void {
    const key = record[1];
    if (record[0] === 1) {
      const entry = this.entries.get(key);
      if (entry) extend(entry, record);
      else this.#headless.add(key);
      return;
    }
    if (this.#headless.size > 0) this.#headless.delete(key);
    if (record[0] === 0) {
      const entry = entryFrom(record);
      entry.firstSeq = batchSeq;
      this.entries.set(entry.key, entry);
    } else if (record[0] === 2) {
      this.entries.delete(key);
    } else {
      throw new StorageFault(`the log holds a record of kind ${record[0]}, which this release of Skald cannot read`);
    }
  }

  requireWhole(stream: string): void {
    if (this.#headless.size === 0) return;
    throw new StorageFault(
      `${stream} has lost the beginning of ${this.#headless.size} sagas: restore it from a backup`,
    );
  }
}
