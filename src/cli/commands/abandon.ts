import type { Command } from "commander";
import { SkaldError } from "../../core/errors.js";
import { type RemedyFlags, withRemedy } from "../operate/remedy-options.js";

export function registerAbandon(program: Command): void {
  const command = program
    .command("abandon")
    .description("end sagas whose journals are lost or unreadable, as they are; nothing is done or undone");
  const examples = [
    'checkout order-1042 --reason "refunded by hand"',
    '--all --reason "settled from the audit\'s list"',
  ];
  withRemedy(command, ["stuck"], examples).action(abandon);
}

async function abandon(saga: string | undefined, id: string | undefined, flags: RemedyFlags): Promise<void> {
  if (!flags.reason?.trim() && !flags.dryRun) {
    throw new SkaldError("invalid", "abandoning a saga needs its --reason, for the journal");
  }
  await (await import("../operate/apply-remedy.js")).applyRemedy(saga, id, flags, { type: "abandon" });
}
