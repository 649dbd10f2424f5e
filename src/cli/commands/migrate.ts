import type { Command } from "commander";
import { SkaldError } from "../../core/errors.js";
import type { MigratedSaga, Migration } from "../../operator/migrate.js";
import { counted } from "../../operator/words.js";
import { type ConnectionFlags, withBus, withConnection } from "../connection.js";
import { exitCodes } from "../exit.js";
import { integer, type JsonFlag } from "../options.js";
import { jsonLine, print, printable } from "../render/output.js";

interface MigrateFlags extends ConnectionFlags, JsonFlag {
  readonly from: number;
  readonly to: number;
  readonly reason?: string;
  readonly by?: string;
  readonly dryRun?: boolean;
  readonly yes?: boolean;
}

export function registerMigrate(program: Command): void {
  withConnection(
    program
      .command("migrate")
      .description("move live sagas to another version, if their steps so far mean the same in it")
      .argument("<saga>", "the saga's name")
      .argument("[id]", "only this saga (default: every live one of the version)")
      .requiredOption("--from <version>", "the version that they have", integer(1))
      .requiredOption("--to <version>", "the version to move them to, which every engine must have", integer(1))
      .option("--reason <text>", "why, for the journals")
      .option("--by <name>", "who, for the journals (default: your user and host)")
      .option("--dry-run", "say what would move and why the others would not, and change nothing")
      .option("-y, --yes", "do not show a preview and ask first")
      .option("--json", "print a line of JSON for each saga, and then one with the totals"),
  ).action(migrate);
}

async function migrate(saga: string, id: string | undefined, flags: MigrateFlags): Promise<void> {
  const { from, to, by, reason, dryRun: preview = false } = flags;
  if (!preview && !reason?.trim()) throw new SkaldError("invalid", "give a --reason for the journals, or --dry-run");
  const { migrateSagas } = await import("../../operator/migrate.js");
  const request = { saga, id, from, to, by, reason };
  const onSaga = flags.json ? (outcome: MigratedSaga) => console.log(jsonLine({ saga, ...outcome })) : undefined;
  const migration = await withBus(flags, async (bus) => {
    if (!preview && !flags.yes && id === undefined) {
      const planned = await migrateSagas(bus, { ...request, preview: true });
      // One that gave the preview no answer may well move.
      const mayMove = planned.moved + planned.unconfirmed;
      if (mayMove > 0) {
        console.error(migrationText(planned, flags, true));
        const { confirm } = await import("../operate/apply-remedy.js");
        await confirm(`migrate ${counted(mayMove, "saga")}`);
      }
    }
    return migrateSagas(bus, { ...request, preview, onSaga });
  });
  print(flags, migration, () => migrationText(migration, flags, preview));
  if (migration.unconfirmed > 0) process.exitCode = exitCodes.unavailable;
  else if (migration.left > 0 || (id !== undefined && migration.ended > 0)) process.exitCode = exitCodes.refused;
  else if (!preview && id === undefined && migration.remaining > 0) process.exitCode = exitCodes.unfinished;
}

function migrationText(migration: Migration, { from, to }: MigrateFlags, preview: boolean): string {
  const { moved, left, ended, unconfirmed, reasons, remaining } = migration;
  const lines = [
    `${counted(moved, "saga")} ${preview ? "would move" : "moved"} from version ${from} to version ${to}.`,
  ];
  if (ended > 0) lines.push(`${counted(ended, "saga")} had ended.`);
  if (left > 0) lines.push(`${counted(left, "saga")} ${preview ? "would stay" : "stayed"}.`);
  if (unconfirmed > 0) lines.push(`${counted(unconfirmed, "saga")} gave no answer. It is safe to run this again.`);
  for (const { why, count, ids } of reasons) {
    const more = count > ids.length ? ` and ${(count - ids.length).toLocaleString("en")} more, which --json lists` : "";
    lines.push(`  ${counted(count, "saga")}: ${why}`, `    ${ids.join(", ")}${more}`);
  }
  if (!preview) {
    const kept = `Version ${from} still has ${counted(remaining, "live saga")}.`;
    lines.push(remaining > 0 ? kept : `No live saga has version ${from} now.`);
  }
  return lines.map(printable).join("\n");
}
