import type { Command } from "commander";
import { SkaldError } from "../../core/errors.js";
import type { ActorReport } from "../../runtime/worker.js";
import { type ConnectionFlags, withBus, withConnection } from "../connection.js";
import { exitCodes } from "../exit.js";
import { type JsonFlag, jsonOption } from "../options.js";
import { print, printable } from "../render/output.js";

export function registerActors(program: Command): void {
  withConnection(
    program
      .command("actors")
      .description("print the live supervision tree of every engine and participant")
      .addOption(jsonOption()),
  ).action(actors);
}

async function actors(flags: ConnectionFlags & JsonFlag): Promise<void> {
  const { actorTrees } = await import("../../operator/processes.js");
  const { columns } = await import("../render/screen.js");
  const { trees, silent } = await withBus(flags, actorTrees);
  if (trees.length === 0) throw new SkaldError("unavailable", "no engine or participant answers in this namespace");
  const rows = trees.flatMap((tree) => rowsOf(tree, "", ""));
  print(flags, trees, () => columns(rows, ["ACTOR", "MAILBOX", "RESTARTS", "COUNTS"]).join("\n"));
  for (const id of silent) console.error(printable(`Engine ${id} did not answer, so its actors are missing.`));
  if (silent.length > 0) process.exitCode = exitCodes.failed;
}

function rowsOf(
  { name, mailbox, restarts, counts, children = [] }: ActorReport,
  lead: string,
  rest: string,
): string[][] {
  const facts = Object.entries(counts ?? {}).map(([what, count]) => `${what} ${count.toLocaleString("en")}`);
  return [
    [lead + printable(name), String(mailbox), String(restarts), printable(facts.join(", "))],
    ...children.flatMap((child, index) =>
      index === children.length - 1
        ? rowsOf(child, `${rest}└─ `, `${rest}   `)
        : rowsOf(child, `${rest}├─ `, `${rest}│  `),
    ),
  ];
}
