// Lets a held partition serve again, once the sagas that its log forgot are known.
import { SkaldError } from "../core/errors.js";
import { newestOf } from "../core/log-position.js";
import { sagaKey } from "../core/names.js";
import type { Audited } from "../core/page-links.js";
import type { LogPosition } from "../core/protocol.js";
import type { Bus } from "../transport/bus.js";
import { encode } from "../transport/codec.js";
import { survey } from "../transport/survey.js";
import type { Testimony } from "../transport/testimony.js";
import { ask } from "../transport/wire.js";
import { Auditor } from "./audit/auditor.js";
import { forgottenKinds } from "./audit/findings.js";
import type { NotChecked } from "./audit/participant-rows.js";
import type { HeldPartition } from "./held.js";

export interface Forgotten {
  readonly saga: string;
  readonly id: string;
  readonly message: string;
}

export interface PartitionRelease extends HeldPartition {
  readonly forgotten: readonly Forgotten[];
  /** If the release finds another log than this, or less of the archive, it fails. */
  readonly audited: Audited;
}

export interface ReleasePlan {
  readonly partitions: readonly PartitionRelease[];
  /** The positions to forgive. */
  readonly witnessed: readonly LogPosition[];
  /** The participants that the operator has chosen to go without. */
  readonly notChecked: readonly NotChecked[];
  /** How many findings a release does nothing about. */
  readonly otherFindings: number;
}

export interface Released {
  readonly partition: number;
  readonly stuck: number;
}

const maxPerPage = 500;
const maxMessageLength = 1000;
const pageTimeoutMs = 10_000;
/** The last page makes the owner write every saga of the partition anew. */
const lastPageTimeoutMs = 120_000;

/** Audits, and changes nothing. Throws while a participant that is not among `without` cannot be asked. */
export async function planRelease(
  bus: Bus,
  which: number | "all",
  without: readonly string[] = [],
): Promise<ReleasePlan> {
  // Before the rows, so that no position is forgiven whose row the audit has not seen.
  const reports = await survey<Testimony>(bus, "positions", { withinMs: bus.timings.surveyParticipantsMs });
  const auditor = await Auditor.open(bus);
  const held = auditor.held.filter(({ partition }) => which === "all" || partition === which);
  if (held.length === 0) {
    const others = auditor.held.map(({ partition }) => partition).join(", ");
    const problem = `partition ${which} is not held; the held ones are ${others}`;
    throw new SkaldError("conflict", others ? problem : "no running engine holds a partition");
  }
  const forgotten = new Map(held.map(({ partition }) => [partition, new Map<string, Forgotten>()]));
  let otherFindings = 0;
  for await (const { kind, partition, saga, id, message } of auditor.findings()) {
    const own = forgottenKinds.includes(kind) ? forgotten.get(partition) : undefined;
    const earlier = own?.get(sagaKey(saga, id))?.message;
    const all = (earlier ? `${earlier}; ${message}` : message).slice(0, maxMessageLength).toWellFormed();
    if (own) own.set(sagaKey(saga, id), { saga, id, message: all });
    else otherFindings++;
  }
  const { notChecked } = auditor.participants;
  requireChecked(notChecked.filter(({ participant }) => !without.includes(participant)));
  return {
    partitions: held.map((each) => ({
      ...each,
      forgotten: [...(forgotten.get(each.partition)?.values() ?? [])],
      audited: auditor.journals.audited.get(each.partition) as Audited,
    })),
    witnessed: newestOf([...reports.flatMap(({ positions = [] }) => positions), ...auditor.positions]),
    notChecked,
    otherFindings,
  };
}

function requireChecked(missing: readonly NotChecked[]): void {
  if (missing.length === 0) return;
  const causes = missing.map(({ participant, reason }) => `${participant} cannot be asked (${reason})`).join(", ");
  const names = missing.map(({ participant }) => participant).join(",");
  throw new SkaldError(
    "unavailable",
    `${causes}, so a saga that only its rows remember could run again: start it, or add --without ${names}`,
  );
}

/** If it fails before the owner has written its checkpoint, the partition stays held, and another release can be planned. */
export async function release(
  bus: Bus,
  { partition, forgotten, audited }: PartitionRelease,
  word: { readonly by: string; readonly reason: string; readonly witnessed: readonly LogPosition[] },
): Promise<Released> {
  const { by, reason, witnessed } = word;
  const subject = bus.subjects.release(partition);
  let page = 0;
  for (let start = 0; start < forgotten.length; page++) {
    let some = forgotten.slice(start, start + maxPerPage);
    while (some.length > 1 && encode({ some }).length > bus.maxPayload / 2) some = some.slice(0, some.length / 2);
    await ask(bus, subject, { by, reason, audited, page, forgotten: some, last: false }, pageTimeoutMs);
    start += some.length;
  }
  return ask<Released>(
    bus,
    subject,
    { by, reason, audited, page, forgotten: [], witnessed, last: true },
    lastPageTimeoutMs,
  );
}
