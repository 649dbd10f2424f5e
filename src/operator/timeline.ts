// The one place where a journal's events are put into words.
import prettyMs from "pretty-ms";
import { startStep } from "../core/delayed-start.js";
import type { SagaEvent } from "../core/events.js";
import { isoOf } from "../core/instant.js";
import type { Payload } from "../core/payload.js";
import { type Tone, toneOf } from "./words.js";

/** One event in words: a line of `history`, of `watch`, of the console's timeline and of a test's story. */
export interface TimelineLine {
  readonly at: number;
  readonly word: string;
  readonly tone: Tone;
  readonly step: string;
  readonly note: string;
  readonly payload?: Payload;
  /** The word, the step and the note as prose, which the payload may follow. */
  readonly sentence: string;
}

type Type = SagaEvent["type"];
type Details = Partial<Pick<TimelineLine, "word" | "note" | "payload" | "sentence">>;
type Wording<Event> = readonly [word: string, details?: (event: Event) => Details];

/** Each type's word, and what an event's own fields add to it. Unless they say otherwise, the sentence is "<step> is <word>". */
const wording: {
  readonly [T in Type]: Wording<SagaEvent & { type: T }>;
} = {
  started: [
    "started",
    ({ version, ref, input }) => ({
      note: `version ${version}${ref ? `, ref ${ref}` : ""}`,
      payload: input,
      sentence: "started with",
    }),
  ],
  stepStarted: [
    "began",
    ({ at, step, kind, command, input, keys, limitMs }) => {
      if (command) return { word: "sent", note: command, payload: input, sentence: `run ${step}: ${command}` };
      if (kind === "failIf")
        return { word: "met", note: "its condition holds", sentence: `the condition of ${step} holds` };
      if (kind === "firstOf")
        return { note: "its alternatives are tried in turn", sentence: `${step} tries its alternatives` };
      if (kind === "sleep" && input !== undefined) {
        const until = `until ${isoOf(at + (limitMs ?? 0))}`;
        return {
          note: `sleep ${until}`,
          sentence: `${step === startStep ? "it waits to begin" : `${step} sleeps`} ${until}`,
        };
      }
      if (limitMs === undefined) return { note: kind, payload: keys ?? input, sentence: `${step} begins with` };
      return {
        note: kind,
        sentence: `${step} ${kind === "sleep" ? "sleeps for" : "waits up to"} ${prettyMs(limitMs)}`,
      };
    },
  ],
  stepSkipped: ["skipped"],
  stepExtended: ["extended", () => ({ note: "it gets back the time that it lost in an outage" })],
  stepDeferred: ["pending", () => ({ note: "the participant finishes it later" })],
  stepDone: ["done", ({ output }) => ({ payload: output })],
  stepRejected: [
    "rejected",
    ({ step, code, data }) => ({ note: code, payload: data, sentence: `${step} is rejected: ${code}` }),
  ],
  stepFenced: [
    "fenced",
    ({ step }) => ({ note: "it never ran, and never will", sentence: `${step} never ran, and never will` }),
  ],
  stepExposed: ["exposed", ({ step, data }) => ({ payload: data, sentence: `${step} exposes` })],
  attemptFailed: [
    "retrying",
    ({ step, attempt, message }) => ({
      note: `attempt ${attempt}: ${message}`,
      sentence: `attempt ${attempt} of ${step} failed: ${message}`,
    }),
  ],
  settleStarted: [
    "settling",
    ({ step, code }) => {
      const note = code === "fallback" ? "before the next alternative is tried" : code;
      return { note, sentence: `settle ${step} (${note})` };
    },
  ],
  compensationStarted: [
    "compensating",
    ({ step, code }) => ({ note: code, sentence: `compensating: ${code} at ${step}` }),
  ],
  undoStarted: ["undoing", ({ step }) => ({ sentence: `undo ${step}` })],
  stepUndone: ["undone"],
  stepStuck: ["stuck", ({ message }) => ({ note: message })],
  stepRetried: ["retried", ({ step }) => ({ sentence: `${step} is tried again` })],
  halted: [
    "stuck",
    ({ cause, message }) => ({
      word: cause === "definition" ? "held" : "stuck",
      note: message,
      sentence: `halted: ${message}`,
    }),
  ],
  resumed: ["resumed"],
  migrated: [
    "migrated",
    ({ version, by, reason }) => ({
      note: `to version ${version}${by ? ` by ${by}` : ""}${reason ? `: ${reason}` : ""}`,
      sentence: `migrated to version ${version}`,
    }),
  ],
  signalled: [
    "signalled",
    ({ step, signalId, data }) => ({ note: signalId, payload: data, sentence: `signal ${step}` }),
  ],
  intervened: [
    "operator",
    ({ action, step, by, reason, verdict, result, why }) => ({
      note: [
        verdict ? `${action} as ${verdict}` : action,
        by && ` by ${by}`,
        reason && `: ${reason}`,
        result === "unaffected" && ` (it changed nothing: ${why})`,
        result === "settling" && ` (${why})`,
      ]
        .filter(Boolean)
        .join(""),
      sentence: `someone asks to ${action} ${step ?? "the saga"}`,
    }),
  ],
  letterRaised: [
    "letter",
    ({ cause, next, message }) => ({
      note: `dead letter ${cause}, next: ${next}`,
      sentence: `dead letter (${cause}, next: ${next}): ${message}`,
    }),
  ],
  erased: ["erased", ({ by, reason }) => ({ note: `its payloads, by ${by}: ${reason}` })],
  letterSent: ["stored", ({ letterId }) => ({ note: `dead letter ${letterId}` })],
  ended: ["ended", ({ status, output }) => ({ word: status, payload: output, sentence: status })],
};

export function lineOf(event: SagaEvent): TimelineLine {
  const [usualWord, detailsOf] = wording[event.type] as Wording<SagaEvent>;
  const { word = usualWord, note = "", payload, sentence } = detailsOf?.(event) ?? {};
  const step = ("step" in event && event.step) || "";
  return {
    at: event.at,
    word,
    tone: toneOf(word),
    step,
    note,
    payload,
    sentence: sentence ?? (step ? `${step} is ${word}` : word),
  };
}

/** For a line of an answer's `history`, which has too few fields for `lineOf`. A newer engine may send a type that has no word here. */
export function wordOf(type: string): string | undefined {
  return wording[type as Type]?.[0];
}
