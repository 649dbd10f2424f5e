import type { SagaEvent } from "../core/events.js";
import type { Json } from "../core/json.js";
import { type Tone, toneOf } from "./words.js";

/** One event in words: a line of `history`, of `watch` and of the console's timeline. */
export interface TimelineLine {
  readonly at: number;
  readonly word: string;
  readonly tone: Tone;
  readonly step: string;
  readonly note: string;
  readonly payload?: Json;
}

export function lineOf(event: SagaEvent): TimelineLine {
  const [word, note = "", payload] = wordsFor(event);
  return { at: event.at, word, tone: toneOf(word), step: ("step" in event && event.step) || "", note, payload };
}

function wordsFor(event: SagaEvent): [word: string, note?: string, payload?: Json] {
  switch (event.type) {
    case "started":
      return ["started", `version ${event.version}${event.ref ? `, ref ${event.ref}` : ""}`, event.input];
    case "stepStarted":
      return [event.command ? "sent" : "began", event.command ?? event.kind, event.input];
    case "stepSkipped":
      return ["skipped"];
    case "stepDeferred":
      return ["pending", "the participant finishes it later"];
    case "stepDone":
      return ["done", "", event.output];
    case "stepRejected":
      return ["rejected", event.code, event.data];
    case "stepFenced":
      return ["fenced", "it never ran, and never will"];
    case "stepExposed":
      return ["exposed", "", event.data];
    case "attemptFailed":
      return ["retrying", `attempt ${event.attempt}: ${event.message}`];
    case "settleStarted":
      return ["settling", event.code];
    case "compensationStarted":
      return ["compensating", event.code];
    case "undoStarted":
      return ["undoing"];
    case "stepUndone":
      return ["undone"];
    case "stepStuck":
      return ["stuck", event.message];
    case "stepRetried":
      return ["retried"];
    case "halted":
      return [event.cause === "definition" ? "held" : "stuck", event.message];
    case "resumed":
      return ["resumed"];
    case "signalled":
      return ["signalled", event.signalId, event.data];
    case "intervened":
      return [
        "operator",
        `${event.action}${event.by ? ` by ${event.by}` : ""}${event.reason ? `: ${event.reason}` : ""}`,
      ];
    case "letterRaised":
      return ["letter", `dead letter ${event.cause}, next: ${event.next}`];
    case "letterSent":
      return ["stored", `dead letter ${event.letterId}`];
    case "ended":
      return [event.status, "", event.output];
  }
}
