import type { Command } from "commander";
import { type ConnectionFlags, withBus, withConnection } from "../connection.js";
import { type JsonFlag, jsonOption } from "../options.js";
import { print, printable } from "../render/output.js";

interface PauseFlags extends ConnectionFlags, JsonFlag {
  readonly reason?: string;
  readonly by?: string;
}

export function registerPause(program: Command): void {
  const pause = program
    .command("pause")
    .description("stop sending a saga's commands, or one command, with no time running out")
    .option("--reason <text>", "why, for status and show")
    .addHelpText(
      "after",
      '\nExamples:\n  skald pause payments.capture --reason "provider incident"\n  skald pause checkout',
    );
  const resume = program.command("resume").description("end a pause");
  for (const command of [pause, resume]) {
    command
      .argument("<target>", "a saga's name, or participant.command")
      .option("--by <name>", "who (default: your user and host)")
      .addOption(jsonOption());
    withConnection(command).action((target: string, flags: PauseFlags) => change(target, command === pause, flags));
  }
}

async function change(target: string, paused: boolean, flags: PauseFlags): Promise<void> {
  const { operatorName } = await import("../../operator/mend.js");
  const { requestPause } = await import("../../transport/pause-requests.js");
  const request = { target, paused, by: flags.by ?? operatorName(), reason: flags.reason };
  const answer = await withBus(flags, (bus) => requestPause(bus, request));
  const [changed, unchanged] = paused ? ["is paused", "was paused already"] : ["is resumed", "was not paused"];
  print(flags, answer, () => `${printable(target)} ${answer.changed ? changed : unchanged}`);
}
