import type { Command } from "commander";
import { type ConnectionFlags, withBus, withConnection } from "../connection.js";
import { type JsonFlag, jsonOption } from "../options.js";
import { print, printable } from "../render/output.js";

interface CloseFlags extends ConnectionFlags, JsonFlag {
  readonly step?: string;
  readonly reason: string;
  readonly by?: string;
}

export function registerClose(program: Command): void {
  withConnection(
    program
      .command("close")
      .description("close the dead letter of a late effect or a restored database, once you have seen to it")
      .argument("<saga>", "the saga's name, or the participant's")
      .argument("<id>", "the saga's id, or the word database")
      .option("--step <name>", "the step, if several have such a letter")
      .requiredOption("--reason <text>", "what was done about it, for the record")
      .option("--by <name>", "who, for the record (default: your user and host)")
      .addOption(jsonOption()),
  ).action(close);
}

async function close(saga: string, id: string, flags: CloseFlags): Promise<void> {
  const [{ operatorName }, { closeNotices }] = await Promise.all([
    import("../../operator/mend.js"),
    import("../../operator/mend-letters.js"),
  ]);
  const { step, reason, by = operatorName() } = flags;
  const letters = await withBus(flags, (bus) => closeNotices(bus, saga, { id, step, by, reason }));
  print(flags, letters, () => letters.map(({ message }) => printable(`Closed: ${message}`)).join("\n"));
}
