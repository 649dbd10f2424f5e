import type { Command } from "commander";
import { SkaldError } from "../../core/errors.js";
import { type ConnectionFlags, withBus, withConnection } from "../connection.js";
import { exitCodes } from "../exit.js";
import { type JsonFlag, jsonOption } from "../options.js";
import { print, printable } from "../render/output.js";

interface ActorsFlags extends ConnectionFlags, JsonFlag {
  readonly all?: boolean;
}

export function registerActors(program: Command): void {
  withConnection(
    program
      .command("actors")
      .description("print the live supervision tree of every engine and participant")
      .option("--all", "list partitions and sagas that are at rest too")
      .addOption(jsonOption()),
  ).action(showAll);
}

async function showAll(flags: ActorsFlags): Promise<void> {
  const { actorTrees } = await import("../../operator/processes.js");
  const { actorsText, foldIdle } = await import("../render/actors.js");
  const { trees, silent } = await withBus(flags, actorTrees);
  if (trees.length === 0) throw new SkaldError("unavailable", "no engine or participant answers in this namespace");
  print(flags, trees, () => actorsText(flags.all ? trees : trees.map(foldIdle)));
  for (const id of silent) console.error(printable(`Engine ${id} did not answer, so its actors are missing.`));
  if (silent.length > 0) process.exitCode = exitCodes.failed;
}
