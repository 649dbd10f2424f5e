import type { Command } from "commander";
import { withBus, withConnection } from "../connection.js";
import { type JsonFlag, jsonOption } from "../options.js";
import { print } from "../render/output.js";
import type { SagaTextFlags } from "../render/saga.js";

export function registerShow(program: Command): void {
  withConnection(
    program
      .command("show")
      .description("explain one saga: where it is, why, and what to do next")
      .argument("<saga>", "the saga's name; or alone, a correlation id, for the timeline of its events")
      .argument("[id]", "its id")
      .option("--all-items", "show every item of an each, and not only the ten that matter most")
      .addOption(jsonOption()),
  ).action(show);
}

async function show(saga: string, id: string | undefined, flags: SagaTextFlags & JsonFlag): Promise<void> {
  if (id === undefined) return (await import("../operate/events.js")).showEvents(saga, flags);
  const { readJournal } = await import("../../operator/journal.js");
  const { explain } = await import("../../operator/explain.js");
  const { sagaText } = await import("../render/saga.js");
  const explanation = await withBus(flags, async (bus) => explain(bus, await readJournal(bus, saga, id)));
  print(flags, explanation, () => sagaText(explanation, flags, Date.now()));
}
