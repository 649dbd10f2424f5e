import { type Command, Option } from "commander";
import { isNotice } from "../../core/protocol.js";
import { relative } from "../../operator/words.js";
import { type ConnectionFlags, withBus, withConnection } from "../connection.js";
import { limitOption } from "../operate/filter.js";
import { type JsonFlag, jsonOption } from "../options.js";
import { jsonLine, printable } from "../render/output.js";

interface LetterFlags extends ConnectionFlags, JsonFlag {
  readonly open?: boolean;
  readonly all?: boolean;
  readonly limit: number;
}

export function registerDeadLetters(program: Command): void {
  withConnection(
    program
      .command("dead-letters")
      .description("list what timed out, got stuck or landed too late")
      .argument("[saga]", "only those of sagas, or for events of the participant, of this name")
      .option("--open", "leave out closed ones")
      .addOption(
        new Option("-a, --all", "add the letters of events that were retried or discarded, with who and why").conflicts(
          "open",
        ),
      )
      .addOption(limitOption())
      .addOption(jsonOption()),
  ).action(deadLetters);
}

const maxMessageLength = 120;

async function deadLetters(saga: string | undefined, flags: LetterFlags): Promise<void> {
  const { listLetters, requireKnownName } = await import("../../operator/letters.js");
  const { columns, commandLine, paint, shorten } = await import("../render/screen.js");
  const { listLetterActions, withEventLetters } = await import("../../operator/events.js");
  const { printEventLetters, printLetterActions } = await import("../render/events.js");
  const { findLayout, ownersOf } = await import("../../operator/live.js");
  const { noEngineFor } = await import("../render/list.js");
  let noEngine: string | undefined;
  const [all, ofEvents, actions] = await withBus(flags, async (bus) => {
    const found = await withEventLetters(bus, saga, async () => {
      const layout = await findLayout(bus);
      const unserved = [...Array(layout.partitions).keys()].filter((each) => ownersOf(layout, each).length === 0);
      if (unserved.length > 0) noEngine = noEngineFor(unserved, layout.partitions);
      return listLetters(bus, { saga, open: flags.open }, layout);
    });
    if (saga !== undefined && found.flat().length === 0) await requireKnownName(bus, saga);
    return [...found, flags.all ? await listLetterActions(bus, saga) : []] as const;
  });
  const letters = all.slice(0, flags.limit);
  const closed = actions
    .slice(0, flags.limit)
    .map(({ letter, action, by, reason, at }) => ({ ...letter, state: "closed", action, by, reason, closedAt: at }));
  const now = Date.now();
  if (flags.json) console.log(jsonLine([...letters, ...ofEvents.slice(0, flags.limit), ...closed]));
  else if (all.length + ofEvents.length + actions.length === 0)
    console.error(`There are no ${flags.open ? "open " : ""}dead letters.`);
  else if (letters.length > 0) {
    const rows = letters.map(({ state, status, saga, id, step, cause, at, message, closed }) => [
      status ? paint(`${state}, ${status}`, status === "stuck" ? "bad" : "warn") : paint(state),
      saga,
      printable(id),
      printable(step),
      cause,
      relative(Math.min(at, now), now),
      printable(shorten(closed ? `closed by ${closed.by}: ${closed.reason}` : message, maxMessageLength)),
    ]);
    console.log(columns(rows, ["STATE", "SAGA", "ID", "STEP", "CAUSE", "WHEN", "MESSAGE"]).join("\n"));
  }
  if (letters.length < all.length) {
    const counts = [letters.length, all.length, all.filter(({ state }) => state === "open").length];
    const [shown, total, open] = counts.map((count) => count.toLocaleString("en"));
    console.error(`${shown} of ${total} shown (${open} open). Add --limit all for the rest.`);
  }
  if (noEngine) console.error(`${noEngine}, so sagas that are overdue may have no letter yet.`);
  const first = flags.json
    ? undefined
    : letters.find(({ needsOperator, cause }) => needsOperator && cause !== "databaseRestored");
  if (first) console.error(`Explain one:  ${commandLine({ verb: "show", operands: [first.saga, first.id] }, flags)}`);
  const late = flags.json ? undefined : letters.find((letter) => isNotice(letter) && letter.state === "open");
  if (late) {
    const command = {
      verb: "close",
      operands: [late.saga, late.id],
      flags: ["--step", late.step, "--reason", "<what you did>"],
    };
    console.error(`See to a late effect by hand, then:  ${commandLine(command, flags)}`);
  }
  printEventLetters(ofEvents, flags, letters.length > 0);
  printLetterActions(actions, flags, letters.length + ofEvents.length > 0);
}
