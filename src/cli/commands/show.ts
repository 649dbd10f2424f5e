import type { Command } from "commander";
import { SkaldError } from "../../core/errors.js";
import { isName, splitSagaKey } from "../../core/names.js";
import { hidden } from "../../core/redaction.js";
import { withBus, withConnection } from "../connection.js";
import { type JsonFlag, jsonOption, maskedHint, type RevealFlag, revealOption } from "../options.js";
import { jsonLine, print } from "../render/output.js";
import type { SagaTextFlags } from "../render/saga.js";

type ShowFlags = SagaTextFlags & JsonFlag & RevealFlag;

export function registerShow(program: Command): void {
  withConnection(
    program
      .command("show")
      .description("explain one saga: where it is, why, and what to do next")
      .argument("<saga>", "the saga's name; or alone, a correlation id, for the timeline of its events")
      .argument("[id]", "its id")
      .option("--all-items", "show every item of an each, and not only the ten that matter most")
      .addOption(revealOption())
      .addOption(jsonOption()),
  ).action(show);
}

async function show(saga: string, id: string | undefined, flags: ShowFlags): Promise<void> {
  if (id === undefined) return showByOneName(saga, flags);
  const { readJournal } = await import("../../operator/journal.js");
  const { explain } = await import("../../operator/explain.js");
  const { readShape } = await import("../../operator/shapes.js");
  const { sagaText } = await import("../render/saga.js");
  await withBus(flags, async (bus) => {
    const journal = await readJournal(bus, saga, id, flags);
    const explanation = await explain(bus, journal);
    // Of all the journal's payloads, this screen has only these.
    if (journal.masked && jsonLine([explanation.output, explanation.failure]).includes(hidden))
      console.error(maskedHint);
    const step = explanation.engine && explanation.stuckSteps[0]?.step;
    // The shape is only a hint, and an engine that has just gone must not cost the whole explanation.
    const shape = step ? await readShape(bus, saga, id, step).catch(() => undefined) : undefined;
    print(flags, explanation, () => sagaText(explanation, flags, Date.now(), shape));
  });
}

/** A correlation id, or else a saga as every command prints it, such as `checkout/order-77`. */
async function showByOneName(name: string, flags: ShowFlags): Promise<void> {
  try {
    await (await import("../operate/events.js")).showEvents(name, flags);
  } catch (error) {
    const { saga, id } = splitSagaKey(name);
    if (!(error instanceof SkaldError && error.code === "notFound" && name.includes("/") && isName(saga))) throw error;
    await show(saga, id, flags);
  }
}
