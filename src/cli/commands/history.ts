import type { Command } from "commander";
import { lineOf } from "../../operator/timeline.js";
import { withBus, withConnection } from "../connection.js";
import { integer, type JsonFlag, jsonOption, maskedHint, type RevealFlag, revealOption } from "../options.js";
import { print } from "../render/output.js";
import type { SagaTextFlags } from "../render/saga.js";

interface HistoryFlags extends SagaTextFlags, JsonFlag, RevealFlag {
  readonly at?: number;
}

export function registerHistory(program: Command): void {
  withConnection(
    program
      .command("history")
      .description("print a saga's journal, or its state as of any event")
      .argument("<saga>", "the saga's name")
      .argument("<id>", "its id")
      .option("--at <seq>", "show the saga as it was after this event", integer(1))
      .option("--all-items", "with --at, show every item of an each")
      .addOption(revealOption())
      .addOption(jsonOption()),
  ).action(history);
}

async function history(saga: string, id: string, flags: HistoryFlags): Promise<void> {
  const { readJournal } = await import("../../operator/journal.js");
  const { sagaText, timelineText } = await import("../render/saga.js");
  const { at } = flags;
  await withBus(flags, async (bus) => {
    const journal = await readJournal(bus, saga, id, flags);
    const { events } = journal;
    if (journal.masked) console.error(maskedHint);
    // The journal is whole either way, but that of a live saga will not grow.
    if (!journal.engine && !events.some(({ type }) => type === "ended")) {
      console.error("No engine answers for this saga, so this was read from its journal.");
    }
    if (at !== undefined) {
      const explanation = await (await import("../../operator/explain.js")).explain(bus, journal, at);
      return print(flags, explanation, () => sagaText(explanation, flags, events[at - 1]?.at ?? 0));
    }
    const numbered = events.map((event, index) => ({ saga, id, seq: index + 1, ...event }));
    print(flags, numbered, () => timelineText(events.map(lineOf)));
  });
}
