import { randomUUID } from "node:crypto";
import type { Command } from "commander";
import { type ConnectionFlags, withBus, withConnection } from "../connection.js";
import { adviseFlag, readJson } from "../input.js";
import { type JsonFlag, jsonOption } from "../options.js";
import { print, printable } from "../render/output.js";
import { outcomeOf } from "../render/trace.js";

interface SignalFlags extends ConnectionFlags, JsonFlag {
  readonly data?: string;
  readonly signalId?: string;
  readonly reason?: string;
  readonly by?: string;
}

export function registerSignal(program: Command): void {
  withConnection(
    program
      .command("signal")
      .description("send a saga the signal that it waits for, or will")
      .argument("<saga>", "the saga's name")
      .argument("<id>", "its id")
      .argument("<name>", "the waiting step, such as approval or sellers[acme].accepted")
      .option("--data <json|file|->", "JSON, a file of JSON, or - for stdin (default {})")
      .option("--signal-id <id>", "sending it again with the same one is harmless (default: a random one)")
      .option("--reason <text>", "why, for the journal")
      .option("--by <name>", "who, for the journal (default: your user and host)")
      .addOption(jsonOption()),
  ).action(signal);
}

async function signal(saga: string, id: string, name: string, flags: SignalFlags): Promise<void> {
  const { signalId = randomUUID() } = flags;
  const data = await readJson(flags.data ?? "{}", "data");
  const { createClient } = await import("../../client/client.js");
  const { operatorName } = await import("../../operator/mend.js");
  const author = { by: flags.by ?? operatorName(), reason: flags.reason };
  const { maskAnswer } = await import("../../operator/journal.js");
  const answer = await withBus(flags, async (bus) =>
    maskAnswer(bus, await createClient(bus, { retryFor: "6s" }).signal(saga, id, { name, signalId, data, ...author })),
  ).catch(adviseFlag("data", flags.data));
  print(flags, answer, () => `${printable(`${saga}/${id} has signal ${name}`)}, and is ${outcomeOf(answer)}`);
}
