import type { Command } from "commander";
import { messageOf, SkaldError } from "../../core/errors.js";
import type { Released, ReleasePlan } from "../../operator/release.js";
import { counted } from "../../operator/words.js";
import { type ConnectionFlags, withBus, withConnection } from "../connection.js";
import { exitCodeOf } from "../exit.js";
import { integer, type JsonFlag, jsonOption, list } from "../options.js";
import { jsonLine, print, printable } from "../render/output.js";
import { commandLine } from "../render/screen.js";

interface ReleaseFlags extends ConnectionFlags, JsonFlag {
  readonly all?: boolean;
  readonly reason: string;
  readonly by?: string;
  readonly without?: string[];
  readonly yes?: boolean;
  readonly dryRun?: boolean;
}

const previewRows = 5;

export function registerRelease(program: Command): void {
  withConnection(
    program
      .command("release")
      .description("audit held partitions, make the sagas that they forgot stuck, and let them serve again")
      .argument("[partition]", "its number, as skald status shows it", integer(0))
      .option("--all", "every held partition")
      .requiredOption("--reason <text>", "why, for the log")
      .option("--by <name>", "who, for the log (default: your user and host)")
      .option("--without <participants>", "go on although these cannot be asked what they have done", list)
      .option("-y, --yes", "do not ask after the preview")
      .option("--dry-run", "only preview")
      .addOption(jsonOption()),
  ).action(releaseAction);
}

async function releaseAction(partition: number | undefined, flags: ReleaseFlags): Promise<void> {
  if ((partition === undefined) === !flags.all) throw new SkaldError("invalid", "give a partition's number, or --all");
  if (flags.reason.trim() === "") throw new SkaldError("invalid", "--reason is empty");
  const { planRelease, release } = await import("../../operator/release.js");
  const { operatorName } = await import("../../operator/mend.js");
  const { confirm } = await import("../operate/apply-remedy.js");
  await withBus(flags, async (bus) => {
    const plan = await planRelease(bus, partition ?? "all", flags.without);
    for (const line of preview(plan)) console.error(printable(line));
    const action = `release ${counted(plan.partitions.length, "partition")}`;
    const planned = plan.partitions.map(({ partition, message, forgotten }) => ({ partition, message, forgotten }));
    if (flags.dryRun) return print(flags, planned, () => `This would ${action}.`);
    if (!flags.yes) await confirm(action);
    const word = { by: flags.by ?? operatorName(), reason: flags.reason, witnessed: plan.witnessed };
    const released: Released[] = [];
    const results = await Promise.allSettled(plan.partitions.map((each) => release(bus, each, word)));
    for (const [index, result] of results.entries()) {
      if (result.status === "fulfilled") released.push(result.value);
      else {
        console.error(printable(`partition ${plan.partitions[index]?.partition}: ${messageOf(result.reason)}`));
        process.exitCode = exitCodeOf(result.reason);
      }
    }
    console.log(flags.json ? jsonLine(released) : summary(released, plan, flags));
  });
}

function* preview({ partitions, notChecked, otherFindings }: ReleasePlan): Generator<string> {
  for (const { partition, message, forgotten } of partitions) {
    yield `Partition ${partition} is held: ${message}`;
    yield `  It forgot all or part of ${counted(forgotten.length, "saga")} that the participants remember.`;
    for (const { saga, id, message } of forgotten.slice(0, previewRows)) yield `  ${saga}/${id}: ${message}`;
    if (forgotten.length > previewRows) yield `  and ${(forgotten.length - previewRows).toLocaleString("en")} more`;
  }
  for (const { participant } of notChecked)
    yield `Going without ${participant}: a saga that only it remembers can run again.`;
  if (otherFindings > 0) yield `Left alone: ${counted(otherFindings, "other finding")}, which skald audit lists.`;
}

function summary(released: readonly Released[], { partitions }: ReleasePlan, flags: ConnectionFlags): string {
  const stuck = released.reduce((sum, each) => sum + each.stuck, 0);
  const done = `${released.length} of ${counted(partitions.length, "partition")} released, and ${counted(stuck, "saga")} stuck`;
  if (stuck === 0) return done;
  return `${done}\nNext: ${commandLine({ verb: "list", operands: [], flags: ["--status", "stuck"] }, flags)}`;
}
