import prettyMs from "pretty-ms";
import type { SagaEvent } from "../core/events.js";
import { toJsonText } from "../core/json-form.js";
import type { Reply } from "../core/protocol.js";
import { Redactor } from "../core/redaction.js";
import { lineOf } from "../operator/timeline.js";

/** Virtual time begins here, so that every run of a test sees the same clock. */
export const epoch = Date.UTC(2030, 0, 1);
const maxValueLength = 120;

/** What `brief` makes of a payload. It is changed only while a story is being masked, which takes no turn of the event loop. */
let shown = (payload: unknown): unknown => payload;

type Words = string | (() => string | undefined);

/** The virtual clock, and what has happened by it. Most stories are never read, so lines are worded on demand. */
export class Story {
  now: number;
  sensitiveFields = (): readonly string[] => [];
  readonly #began: number;
  readonly #lines: { at: number; id: string; words: Words }[] = [];

  constructor(now: number = epoch) {
    this.now = now;
    this.#began = now;
  }

  tell(id: string, words: Words): void {
    this.#lines.push({ at: this.now, id, words });
  }

  event(id: string, event: SagaEvent): void {
    this.tell(id, () => (event.type === "letterSent" ? undefined : describeEvent(event)));
  }

  /** The story and some problems as a report shows them. The lines are worded once to learn the values, and once without them. */
  masked(problems: readonly string[]): { story: string; problems: string[] } {
    const redactor = new Redactor(this.sensitiveFields());
    const usual = shown;
    try {
      shown = (payload) => {
        redactor.learn(payload);
        return payload;
      };
      this.toString();
      shown = (payload) => redactor.payload(payload);
      const mask = (text: string): string => redactor.text(text);
      return { story: this.#worded(mask), problems: problems.map(mask) };
    } finally {
      shown = usual;
    }
  }

  toString(): string {
    return this.#worded((text) => text);
  }

  #worded(mask: (text: string) => string): string {
    const ids = new Set(this.#lines.map(({ id }) => id));
    const idWidth = Math.max(...[...ids].map((id) => id.length));
    const rows = this.#lines.flatMap(({ at, id, words }) => {
      const text = typeof words === "string" ? words : words();
      if (text === undefined) return [];
      return { time: at === this.#began ? "0s" : prettyMs(at - this.#began), id: id.padEnd(idWidth), text: mask(text) };
    });
    const timeWidth = Math.max(...new Set(rows.map(({ time }) => time.length)));
    return rows
      .map(({ time, id, text }, index) => {
        const shown = time === rows[index - 1]?.time ? "" : time;
        return `  ${shown.padStart(timeWidth)}  ${ids.size > 1 ? `${id}  ` : ""}${text.replace(/\s*\n\s*/g, " ")}`;
      })
      .join("\n");
  }
}

/** A payload after a space, cut short, or nothing if it is absent. */
export function brief(value: unknown): string {
  if (value === undefined) return "";
  const text = toJsonText(shown(value));
  return ` ${text.length > maxValueLength ? `${text.slice(0, maxValueLength).toWellFormed()}…` : text}`;
}

export function describeReply(reply: Reply): string {
  if (reply.outcome === "done") return `done${brief(reply.output)}`;
  if (reply.outcome === "rejected") return `rejected: ${reply.code}${brief(reply.data)}`;
  return reply.outcome === "retry" ? `an error: ${reply.message}` : reply.outcome;
}

export function describeEvent(event: SagaEvent): string {
  const { sentence, payload } = lineOf(event);
  return sentence + brief(payload);
}
