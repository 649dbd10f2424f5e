import prettyMs from "pretty-ms";
import { type EventLetter, isOnlyDiscarded } from "../../choreography/event-type.js";
import type { LetterAction } from "../../choreography/streams/letter-actions.js";
import type { EventTimeline } from "../../operator/events.js";
import { counted, relative } from "../../operator/words.js";
import type { ConnectionFlags } from "../connection.js";
import { jsonLine, printable } from "./output.js";
import { columns, commandLine, paint, shorten } from "./screen.js";

const maxMessageLength = 120;
const done = { retry: "Retried", discard: "Discarded" };

/** A flow's events, each indented under its cause. */
export function timelineLines(timeline: EventTimeline, flags: ConnectionFlags): string[] {
  const { correlationId, events, retrying, letters, actions, orphans = [] } = timeline;
  const startedAt = events[0]?.at ?? 0;
  const rows = events.map(({ at, type, source, depth, data }) => [
    paint(prettyMs(Math.max(0, at - startedAt)).padStart(7), "quiet"),
    "  ".repeat(depth) + type,
    source,
    paint(shorten(jsonLine(data), maxMessageLength), "quiet"),
  ]);
  const gap = `what led to ${orphans.join(", ")} is no longer stored, or has another correlation id`;
  const troubles = [
    ...(orphans.length > 0 ? [`${paint("Incomplete", "warn")}   ${gap}`] : []),
    ...actions.map(({ action, by, reason, letter: { participant, topic } }) =>
      printable(`${done[action].padEnd(13)}${participant} on ${topic}, by ${by}${reason ? `: ${reason}` : ""}`),
    ),
    ...retrying.map(
      ({ participant, topic }) => `${paint("Retrying", "warn")}     ${printable(`${participant} on ${topic}`)}`,
    ),
    ...letters.flatMap((letter) => [
      `${paint("Dead letter", "bad")}  ${printable(`${letter.participant} on ${letter.topic}: ${letter.message}`)}`,
      `Next         ${retryLine(letter, flags)}`,
    ]),
  ];
  const head = `${printable(correlationId)}   ${counted(events.length, "event")}`;
  return [head, "", ...columns(rows), ...(troubles.length > 0 ? ["", ...troubles] : [])];
}

export function letterLines(letters: readonly EventLetter[], now: number): string[] {
  const rows = letters.map(({ participant, letterId, topic, correlationId = "", cause, at, message }) =>
    [participant, letterId, topic, correlationId, cause, relative(Math.min(at, now), now), message].map((cell) =>
      printable(shorten(cell, maxMessageLength)),
    ),
  );
  return columns(rows, ["PARTICIPANT", "LETTER", "EVENT", "CORRELATION", "CAUSE", "WHEN", "MESSAGE"]);
}

function retryLine({ participant, letterId, cause }: EventLetter, connection: ConnectionFlags): string {
  const flags = isOnlyDiscarded(cause) ? ["--events", "--discard"] : ["--events"];
  return commandLine({ verb: "retry", operands: [participant, letterId], flags }, connection);
}

/** The part of `skald dead-letters` that is about events. Under --json it only says what the limit left out. */
export function printEventLetters(
  all: readonly EventLetter[],
  flags: ConnectionFlags & { readonly json?: boolean; readonly limit: number },
  afterTable: boolean,
): void {
  const letters = all.slice(0, flags.limit);
  const [first] = letters;
  if (first && !flags.json) {
    console.log([...(afterTable ? [""] : []), ...letterLines(letters, Date.now())].join("\n"));
    console.error(`Mend one:  ${retryLine(first, flags)}`);
  }
  if (letters.length < all.length) {
    console.error(
      `${letters.length} of ${counted(all.length, "dead letter")} of events shown. Add --limit all for the rest.`,
    );
  }
}

/** The part of `skald dead-letters --all` that is about operators' actions. */
export function printLetterActions(
  all: readonly LetterAction[],
  flags: { readonly json?: boolean; readonly limit: number },
  afterTable: boolean,
): void {
  const now = Date.now();
  const rows = all.slice(0, flags.limit).map(({ action, by, reason = "", at, letter }) => {
    const { participant, letterId, topic, correlationId = "", cause } = letter;
    const cells = [
      action,
      participant,
      letterId,
      topic,
      correlationId,
      cause,
      relative(Math.min(at, now), now),
      by,
      reason,
    ];
    return cells.map((cell) => printable(shorten(cell, maxMessageLength)));
  });
  if (rows.length > 0 && !flags.json) {
    const head = ["ACTION", "PARTICIPANT", "LETTER", "EVENT", "CORRELATION", "CAUSE", "WHEN", "BY", "REASON"];
    console.log([...(afterTable ? [""] : []), ...columns(rows, head)].join("\n"));
  }
  if (rows.length < all.length) {
    console.error(`${rows.length} of ${counted(all.length, "action")} shown. Add --limit all for the rest.`);
  }
}
