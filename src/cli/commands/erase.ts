import type { Command } from "commander";
import type { ErasureReport } from "../../core/erasure.js";
import { SkaldError } from "../../core/errors.js";
import { type ConnectionFlags, withBus, withConnection } from "../connection.js";
import { exitCodes } from "../exit.js";
import { type JsonFlag, jsonOption } from "../options.js";
import { print, printable } from "../render/output.js";

interface EraseFlags extends ConnectionFlags, JsonFlag {
  readonly ref?: string;
  readonly reason: string;
  readonly by?: string;
}

export function registerErase(program: Command): void {
  const examples = ['checkout order-1042 --reason "request 881"', '--ref customer-7 --reason "request 881"'];
  withConnection(
    program
      .command("erase")
      .description("remove ended sagas' payloads for good; their ids stay taken")
      .argument("[saga]", "the saga's name")
      .argument("[id]", "its id")
      .option("--ref <ref>", "in place of an id: every ended saga with this ref")
      .requiredOption("--reason <text>", "why, for the journal")
      .option("--by <name>", "who, for the journal (default: your user and host)")
      .addOption(jsonOption())
      .addHelpText("after", `\nExamples:\n${examples.map((line) => `  skald erase ${line}`).join("\n")}`),
  ).action(erase);
}

async function erase(saga: string | undefined, id: string | undefined, flags: EraseFlags): Promise<void> {
  const [{ operatorName }, { createClient }] = await Promise.all([
    import("../../operator/mend.js"),
    import("../../client/client.js"),
  ]);
  const { ref, reason, by = operatorName() } = flags;
  if ((id === undefined) === (ref === undefined))
    throw new SkaldError("invalid", "give either a saga and its id, or --ref");
  const report = await withBus(flags, (bus) => {
    const client = createClient(bus);
    return ref === undefined
      ? client.erase(saga as string, id as string, { by, reason })
      : client.erase({ ref, saga }, { by, reason });
  });
  print(flags, report, describe);
  if (!report.complete) process.exitCode = exitCodes.failed;
}

function describe({ erased, remnants, complete }: ErasureReport): string {
  const when = (at: number): string => new Date(at).toISOString();
  return [
    ...erased.map(({ saga, id, by, reason, at }) => `Erased       ${saga}/${id} at ${when(at)}, by ${by}: ${reason}`),
    ...remnants.map(
      ({ saga, id, message, until }) =>
        `Not reached  ${saga}/${id}: ${message}${until ? `, until ${when(until)}` : ""}`,
    ),
    "Backups, and what handlers have stored themselves, are beyond Skald's reach.",
    ...(complete ? [] : ["The erasure is not complete. It is safe to repeat."]),
  ]
    .map(printable)
    .join("\n");
}
