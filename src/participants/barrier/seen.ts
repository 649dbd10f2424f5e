// A row keeps what the schemas made of its payloads, so that every later hook gets the values that the run saw,
// whatever has been deployed in between.
import type { Command } from "../../core/contract.js";
import { refuseRepeat } from "../../core/conversions.js";
import { type Conversion, type Kept, restore } from "../../core/kept.js";
import { clonePayload, type Payload, samePayload } from "../../core/payload.js";
import type { Verdict } from "../../core/protocol.js";
import { parseAgain, parseKeptAgain, read } from "../../core/reading.js";
import { refusingMisfit } from "../../core/retry-reply.js";
import type { Schema } from "../../core/schema.js";
import { drive } from "../../core/stepwise.js";
import { andThen, type MaybePromise } from "../../runtime/maybe-promise.js";
import { decided, type Row, type Seen } from "./row.js";

/** Parses a new row's input. Gives the result, and the row that keeps it. */
export function seeInput(command: Command, row: Row): MaybePromise<{ row: Row; input: unknown }> {
  const reading = refusingMisfit(row.input, () => read(command.input, row.input, "input"));
  return andThen(reading, (kept) => ({
    row: { ...row, seen: { input: seenOf(kept, row.input) } },
    input: kept.parsed,
  }));
}

/** The row with its verdict, and with the output that an undo will get. */
export function seeVerdict(command: Command, row: Row, verdict: Verdict): MaybePromise<Row> {
  if (verdict.outcome === "fenced") return decided(row, verdict);
  const [schema, sent, label] =
    verdict.outcome === "done"
      ? [command.output, verdict.output, "output"]
      : [command.rejects[verdict.code] as Schema, verdict.data, "data"];
  const conversions = conversionsIn(row);
  // The effect may have landed by now, so a handler that has converted its input back is taken at its word.
  const checked =
    conversions.length > 0 &&
    refusingMisfit(sent, () => drive(refuseRepeat(schema, sent, conversions, label, { allowOriginals: true })));
  return andThen(checked, () => {
    if (verdict.outcome !== "done" || !command.undoable) return decided(row, verdict);
    const reading = refusingMisfit(sent, () => read(schema, sent, label));
    return andThen(reading, (kept) => decided({ ...row, seen: { ...row.seen, output: seenOf(kept, sent) } }, verdict));
  });
}

/** Those of what the handler was given: the input, and for an undo also the output. */
export function conversionsIn({ seen, state }: Row): readonly Conversion[] {
  const given = state === "undone" ? [seen?.input, seen?.output] : [seen?.input];
  return given.flatMap((each) => keptIn(each)?.parsing?.conversions ?? []);
}

/** With `exactly`, it throws if a part that could not be stored comes out otherwise today. */
export function recall(
  schema: Schema,
  sent: Payload | undefined,
  seen: Seen | undefined,
  label: string,
  exactly: boolean,
): MaybePromise<unknown> {
  if (seen === "asSent") return clonePayload(sent);
  if (seen && !seen.parsing?.opaque) return clonePayload(seen.value);
  return refusingMisfit([sent, seen?.value], () =>
    andThen(drive(seen ? parseKeptAgain(schema, sent, seen, label) : parseAgain(schema, sent, label)), (remade) =>
      seen ? restore(seen, remade, exactly) : remade,
    ),
  );
}

/** All of the users' data in a row, which an error's text must not show. */
export function payloadsIn({ input, reply, seen }: Row): unknown[] {
  const answered = reply?.outcome === "done" ? reply.output : reply?.outcome === "rejected" ? reply.data : undefined;
  return [input, answered, keptIn(seen?.input)?.value, keptIn(seen?.output)?.value];
}

function keptIn(seen: Seen | undefined): Kept | undefined {
  return seen === "asSent" ? undefined : seen;
}

function seenOf({ value, parsing }: Kept, sent: Payload | undefined): Seen {
  if (!parsing) return samePayload(value, sent) ? "asSent" : { value };
  // The row has the payload as it was sent already.
  return { value, parsing: { opaque: parsing.opaque, conversions: parsing.conversions } };
}
