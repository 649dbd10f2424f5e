import type { Command } from "commander";
import type { Audit } from "../../operator/audit/audit.js";
import { counted } from "../../operator/words.js";
import { type ConnectionFlags, withBus, withConnection } from "../connection.js";
import { exitCodes } from "../exit.js";
import { integer, type JsonFlag, jsonOption, list } from "../options.js";
import { print, printable } from "../render/output.js";
import { commandLine, paint } from "../render/screen.js";

interface AuditFlags extends ConnectionFlags, JsonFlag {
  readonly limit?: number;
  readonly without?: string[];
}

export function registerAudit(program: Command): void {
  withConnection(
    program
      .command("audit")
      .description("compare the journals with the participants' own rows; exits with 1 if they disagree")
      .option("--without <participants>", "do not fail because these cannot be asked", list)
      .option("--limit <count>", "how many findings to list; all are counted (default 10000)", integer(0))
      .addOption(jsonOption()),
  ).action(auditAction);
}

async function auditAction(flags: AuditFlags): Promise<void> {
  const { audit } = await import("../../operator/audit/audit.js");
  const report = await withBus(flags, (bus) => audit(bus, { limit: flags.limit, without: flags.without }));
  print(flags, report, () => [...auditLines(report, flags)].join("\n"));
  const wrong = report.total + report.held.length + report.losses.length > 0;
  if (!report.clean) process.exitCode = wrong ? exitCodes.failed : exitCodes.unavailable;
}

function* auditLines(report: Audit, flags: ConnectionFlags): Generator<string> {
  const { findings, total, held, losses, notChecked, checked } = report;
  for (const advice of new Set(findings.map((finding) => finding.advice))) {
    for (const { kind, saga, id, message } of findings.filter((finding) => finding.advice === advice)) {
      yield `${paint(kind.padEnd(13), "bad")}  ${printable(`${saga}/${id}: ${message}`)}`;
    }
    yield* [`${"What to do".padEnd(13)}  ${advice}`, ""];
  }
  for (const { partition, message } of held) yield `Partition ${partition} is ${paint("held")}: ${printable(message)}`;
  for (const loss of losses) if (!held.some(({ message }) => message === loss)) yield printable(loss);
  for (const { participant, reason } of notChecked) {
    yield `${paint("Not checked", "warn")}: ${printable(`${participant}, since ${reason}`)}`;
  }
  const compared = `${counted(report.sagas, "saga")} and ${counted(report.rows, "row")}`;
  const shown = findings.length < total ? `, of which --limit shows ${findings.length.toLocaleString("en")}` : "";
  const none = notChecked.length > 0 ? "no finding in what could be checked" : "no finding";
  const verdict = total > 0 ? counted(total, "finding") + shown : none;
  yield `Compared ${compared} of ${printable(checked.join(", ")) || "no participant"}: ${verdict}.`;
  if (held.length === 0) return;
  yield `Next: ${commandLine({ verb: "release", operands: [], flags: ["--all", "--reason", "why"] }, flags)}`;
}
