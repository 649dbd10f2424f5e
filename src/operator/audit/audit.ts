import { SkaldError } from "../../core/errors.js";
import { checkOptions } from "../../core/options.js";
import type { Bus } from "../../transport/bus.js";
import type { HeldPartition } from "../held.js";
import { Auditor } from "./auditor.js";
import type { Finding, FindingKind } from "./findings.js";
import type { NotChecked } from "./participant-rows.js";

export interface AuditOptions {
  /** How many findings to return. All are counted. Default 10,000. */
  readonly limit?: number;
  /** Participants that need not be checked for the audit to be clean. */
  readonly without?: readonly string[];
}

export interface Audit {
  /** Whether nothing was found, nothing is held or lost, and every participant but those of `without` was checked. */
  readonly clean: boolean;
  /** How many journals and how many rows were compared. */
  readonly sagas: number;
  readonly rows: number;
  readonly checked: readonly string[];
  readonly notChecked: readonly NotChecked[];
  readonly held: readonly HeldPartition[];
  /** What the streams themselves show to be lost. */
  readonly losses: readonly string[];
  /** How many findings there are in all, and of each kind. */
  readonly total: number;
  readonly counts: Readonly<Partial<Record<FindingKind, number>>>;
  readonly findings: readonly Finding[];
}

/** Compares every journal with the participants' own rows. The system may be running, and nothing is changed. */
export async function audit(bus: Bus, options: AuditOptions = {}): Promise<Audit> {
  checkOptions("audit()", options, { limit: true, without: true });
  const { limit = 10_000, without = [] } = options;
  if (!(limit >= 0)) throw new SkaldError("invalid", "limit must be a number from 0");
  if (!Array.isArray(without)) throw new SkaldError("invalid", "without must be a list of participants' names");
  const auditor = await Auditor.open(bus);
  const findings: Finding[] = [];
  const counts: Partial<Record<FindingKind, number>> = {};
  let total = 0;
  for await (const finding of auditor.findings()) {
    counts[finding.kind] = (counts[finding.kind] ?? 0) + 1;
    if (++total <= limit) findings.push(finding);
  }
  findings.sort((a, b) => a.saga.localeCompare(b.saga) || a.id.localeCompare(b.id, "en", { numeric: true }));
  const { held, participants, journals } = auditor;
  const { checked, notChecked } = participants;
  const losses = [...journals.losses];
  const whole = notChecked.every(({ participant }) => without.includes(participant));
  const clean = whole && total + held.length + losses.length === 0;
  return { clean, ...auditor.counts, checked, notChecked, held, losses, total, counts, findings };
}
