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
      .argument("[saga]", "a saga's name, to show only the actor of one saga")
      .argument("[id]", "its id")
      .option("--all", "list partitions and sagas that are at rest too")
      .addOption(jsonOption()),
  ).action((saga: string | undefined, id: string | undefined, flags: ActorsFlags) =>
    saga === undefined ? showAll(flags) : showOne(saga, id, flags),
  );
}

async function showAll(flags: ActorsFlags): Promise<void> {
  const { actorTrees } = await import("../../operator/processes.js");
  const { foldIdle } = await import("../../operator/idle-actors.js");
  const { actorsText } = await import("../render/actors.js");
  const { trees, silent } = await withBus(flags, actorTrees);
  if (trees.length === 0) throw new SkaldError("unavailable", "no engine or participant answers in this namespace");
  print(flags, trees, () => actorsText(flags.all ? trees : trees.map(foldIdle)));
  for (const id of silent) console.error(printable(`Engine ${id} did not answer, so its actors are missing.`));
  if (silent.length > 0) process.exitCode = exitCodes.failed;
}

async function showOne(saga: string, id: string | undefined, flags: ActorsFlags): Promise<void> {
  if (id === undefined) throw new SkaldError("invalid", "give the saga's id after its name");
  const { sagaActor } = await import("../../operator/processes.js");
  const { readJournal } = await import("../../operator/journal.js");
  const { actorsText } = await import("../render/actors.js");
  await withBus(flags, async (bus) => {
    const { tree, awake } = await sagaActor(bus, saga, id);
    // A mistyped id has no actor either, and must not pass for a saga at rest.
    if (!awake) await readJournal(bus, saga, id);
    print(flags, [tree], () => actorsText([tree]));
    if (!awake)
      console.error(printable(`${saga}/${id} has no actor now. It gets one when a message or a timer wakes it.`));
  });
}
