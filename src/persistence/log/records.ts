// The records of a partition's log, and the stored sagas that they add up to.
import type { Summary } from "../../core/answer.js";
import { hasEnded, type Status } from "../../core/protocol.js";
import { journalBytes, type PackedJournal } from "../journal.js";
import { minSpillBytes, Spill } from "../scratch.js";
import type { Checkpoint } from "./checkpoint.js";

/** One saga as it is stored: its journal, and enough beside it to list and to wake it without reading that. */
export class StoredSaga implements Summary {
  readonly key: string;
  /** Its definition's label. */
  label: string;
  readonly startedAt: number;
  readonly ref: string | undefined;
  status: Status = "running";
  step = "";
  since = 0;
  planned = false;
  wakeAt = 0;
  /** The log must keep everything from this sequence on. */
  firstSeq = 0;
  /** The number of this owner's block that has its latest decision. */
  block = 0;
  /** Its place in the timeout supervisor's heap. */
  heapIndex = -1;
  /** What `StoredSagas` has counted for it. */
  accountedBytes = 0;
  /** The beginning of the journal, if memory was short. */
  #spill: Spill | undefined;
  #rest: PackedJournal = "";

  constructor(key: string, label: string, startedAt: number, ref: string | undefined) {
    this.key = unshared(key);
    this.label = shared(label);
    this.startedAt = startedAt;
    this.ref = ref && unshared(ref);
  }

  get journal(): PackedJournal {
    return this.#spill ? this.#spill.read() + this.#rest : this.#rest;
  }

  set journal(journal: PackedJournal) {
    this.#spill = undefined;
    this.#rest = journal;
  }

  get journalBytes(): number {
    return (this.#spill?.length ?? 0) + this.#rest.length;
  }

  get residentBytes(): number {
    return this.#rest.length;
  }

  get ended(): boolean {
    return hasEnded(this.status);
  }

  /** Ended, with no dead letter left to send, which would make `wakeAt` 0. */
  get archivable(): boolean {
    return this.ended && this.wakeAt !== 0;
  }

  relabel(label: string): void {
    this.label = shared(label);
  }

  append(decisions: Buffer): void {
    this.#rest += decisions.toString("latin1");
  }

  /** Moves the journal out of memory, if it can. */
  spill(): void {
    if (this.#rest.length < minSpillBytes) return;
    const spill = this.#spill ?? new Spill();
    if (!spill.append(this.#rest)) return;
    this.#spill = spill;
    this.#rest = "";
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

/** A record is stored as a list, for its size. Its `Kind` comes first, and these are the places of the rest. */
export const Field = {
  key: 1,
  bytes: 2,
  checkpoint: 2,
  status: 3,
  step: 4,
  since: 5,
  planned: 6,
  wakeAt: 7,
  label: 8,
  startedAt: 9,
  ref: 10,
} as const;
export const Kind = { whole: 0, decision: 1, forget: 2, checkpoint: 3 } as const;

const statuses: readonly Status[] = ["running", "compensating", "stuck", "completed", "compensated", "abandoned"];

export function statusIn(record: WholeRecord | DecisionRecord): Status {
  return statuses[record[Field.status]] as Status;
}

type Head = [key: string, bytes: Buffer, status: number, step: string, since: number, planned: boolean, wakeAt: number];
/** A whole journal: a saga's first decision, a copy made to trim the log, or an ended saga in the archive. */
export type WholeRecord = [kind: typeof Kind.whole, ...Head, label: string, startedAt: number, ref: string | null];
/** One more decision. It has a label if it moves the saga to another definition. */
export type DecisionRecord = [kind: typeof Kind.decision, ...Head, label?: string];
/** The saga is in the archive. */
export type ForgetRecord = [kind: typeof Kind.forget, key: string];
export type CheckpointRecord = [kind: typeof Kind.checkpoint, key: "", Checkpoint];
export type LogRecord = WholeRecord | DecisionRecord | ForgetRecord | CheckpointRecord;

export function wholeRecord(entry: StoredSaga, bytes: Buffer = journalBytes(entry.journal)): WholeRecord {
  const { key, status, step, since, planned, wakeAt, label, startedAt, ref } = entry;
  return [
    Kind.whole,
    key,
    bytes,
    statuses.indexOf(status),
    step,
    since,
    planned,
    wakeAt,
    label,
    startedAt,
    ref ?? null,
  ];
}

export function decisionRecord(
  { key, status, step, since, planned, wakeAt }: StoredSaga,
  bytes: Buffer,
): DecisionRecord {
  return [Kind.decision, key, bytes, statuses.indexOf(status), step, since, planned, wakeAt];
}

/** About what a record adds to its journal's bytes. */
export const recordOverheadBytes = 100;

export function sizeOf(record: LogRecord): number {
  return (
    recordOverheadBytes +
    record[Field.key].length +
    (record[0] === Kind.whole || record[0] === Kind.decision ? record[Field.bytes].length : 0)
  );
}

export function entryFrom(record: WholeRecord): StoredSaga {
  const entry = new StoredSaga(
    record[Field.key],
    record[Field.label],
    record[Field.startedAt],
    record[Field.ref] ?? undefined,
  );
  extend(entry, record);
  return entry;
}

export function extend(entry: StoredSaga, record: WholeRecord | DecisionRecord): void {
  const label = record[Field.label];
  if (record[0] === Kind.decision && label !== undefined) entry.relabel(label);
  entry.append(record[Field.bytes]);
  entry.summarize({
    status: statusIn(record),
    step: record[Field.step],
    since: record[Field.since],
    planned: record[Field.planned],
    wakeAt: record[Field.wakeAt],
  });
}
