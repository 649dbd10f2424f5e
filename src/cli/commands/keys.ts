import type { Command } from "commander";
import type { KeyReport, KeyUse } from "../../operator/key-use.js";
import { type ConnectionFlags, withBus, withConnection } from "../connection.js";
import { type JsonFlag, jsonOption } from "../options.js";
import { print, printable } from "../render/output.js";

export function registerKeys(program: Command): void {
  program
    .command("keygen")
    .description("print a new key for SKALD_KEYS")
    .action(async () => console.log((await import("../../transport/key-settings.js")).generateKey()));
  withConnection(
    program
      .command("keys")
      .description("show which keys the stored data needs, and which are no longer needed")
      .addOption(jsonOption()),
  ).action(keys);
}

async function keys(flags: ConnectionFlags & JsonFlag): Promise<void> {
  const { readKeyUse } = await import("../../operator/key-use.js");
  await withBus(flags, async (bus) => {
    const report = await readKeyUse(bus);
    print(flags, report, () => keysText(report, bus.keys.ids));
  });
}

const verdicts: Record<KeyUse["needed"], string> = {
  yes: "needed",
  no: "no longer needed, except by backups",
  unknown: "not found in what could be read",
};

function keysText({ keys, unread }: KeyReport, ownIds: readonly string[]): string {
  const lines = keys.flatMap(({ id, needed, writers, stored }) => {
    const own = ownIds.includes(id) ? `number ${ownIds.indexOf(id) + 1} of your keys` : "not among your keys";
    return [
      id ? `key ${id} (${own}): ${verdicts[needed]}` : "in the clear",
      ...writers.map((who) => `  written by ${who}`),
      ...Object.entries(stored).map(([place, count]) => `  ${place}: ${count}`),
    ];
  });
  if (lines.length === 0) lines.push("There are no keys, and nothing is stored.");
  return [...lines, ...unread.map((place) => `not read: ${place}`)].map(printable).join("\n");
}
