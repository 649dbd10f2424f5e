// Hides sensitive fields from operators: by their names, and by their values wherever saga code has copied those.
import type { SagaEvent } from "./events.js";
import { queueIn } from "./key-queue.js";
import { fieldName, type Mask, maskFor } from "./masking.js";
import { isBytes, isDate, isMap } from "./payload.js";

export const hidden = "***";
/** As a field, it hides each payload whole. */
export const everyField = "*";

/** A shorter value is known only where it stands alone, or a card's month would hide every text with that digit. */
const minInsideText = 4;
/** A longer one is known by this much of its beginning, so that a copy which was cut short is found too. */
const prefixLength = 10;
const minInErrors = 3;

/** Give it all payloads to `learn` first. */
export class Redactor {
  /** Whether it has hidden anything so far. */
  hasHidden = false;
  readonly #fields: readonly string[][];
  readonly #values = new Set<unknown>();
  /** Those values as `plainOf` spells them, and their beginnings. */
  readonly #plainValues = new Set<string>();
  readonly #prefixes = new Set<string>();
  #mask: Mask | undefined;

  constructor(fields: readonly string[]) {
    this.#fields = fields.map((field) => field.split("."));
  }

  learn(value: unknown, path: readonly string[] = []): void {
    if (this.#isSensitive(path)) this.#remember(value);
    else if (Array.isArray(value)) for (const item of value) this.learn(item, path);
    else if (isMap(value)) for (const [key, part] of Object.entries(value)) this.learn(part, [...path, key]);
  }

  /** For a payload of which any value may be a copy of a sensitive one. */
  learnAll(value: unknown): void {
    this.#remember(value);
  }

  payload<T>(value: T, path: readonly string[] = []): T {
    if (value === undefined || value === null) return value;
    if (this.#isSensitive(path) || this.#isCopy(value)) {
      this.hasHidden = true;
      return hidden as T;
    }
    if (Array.isArray(value)) return value.map((item) => this.payload(item, path)) as T;
    if (!isMap(value)) return value;
    const entries = Object.entries(value).map(([key, part], index) => [
      // A key that only contains a value is taken for the name of a field.
      this.#plainValues.has(plainOf(key)) ? `${this.payload(key)}${index + 1}` : key,
      this.payload(part, [...path, key]),
    ]);
    return Object.fromEntries(entries);
  }

  /** For words that may quote a value, such as an error's. */
  text(text: string): string {
    if (this.#values.size === 0) return text;
    this.#mask ??= maskFor([...this.#values].filter((value) => plainOf(value).length >= minInErrors));
    const masked = this.#mask(text);
    this.hasHidden ||= masked !== text;
    return masked;
  }

  #remember(value: unknown): void {
    if (isMap(value)) this.#remember([Object.values(value), Object.keys(value).filter((key) => !fieldName.test(key))]);
    if (Array.isArray(value)) for (const part of value) this.#remember(part);
    const plain = plainOf(value);
    if (!plain) return;
    this.#values.add(value);
    this.#plainValues.add(plain);
    this.#prefixes.add(plain.slice(0, prefixLength));
    this.#mask = undefined;
  }

  /** A field is known by the end of its path, so it is found at any depth. */
  #isSensitive(path: readonly string[]): boolean {
    return this.#fields.some((field) =>
      field.every((key, index) => {
        const found = path[path.length - field.length + index];
        return key === found || (key === "*" && (found !== undefined || field.length === 1));
      }),
    );
  }

  #isCopy(leaf: unknown): boolean {
    if (isBytes(leaf) && this.#isCopy(Buffer.from(leaf).toString())) return true;
    const plain = this.#prefixes.size > 0 && plainOf(leaf);
    if (!plain) return false;
    if (this.#prefixes.has(plain)) return true;
    for (let start = 0; start + minInsideText <= plain.length; start++) {
      for (let length = minInsideText; length <= prefixLength; length++) {
        if (this.#prefixes.has(plain.slice(start, start + length))) return true;
      }
    }
    return false;
  }
}

/** A value without what a copy may change: its type, its case, its spaces and its punctuation. Empty if it is no leaf. */
function plainOf(value: unknown): string {
  if (isDate(value)) return plainOf(value.toJSON());
  if (isBytes(value)) return Buffer.from(value).toString("hex");
  if (typeof value !== "string" && typeof value !== "number" && typeof value !== "bigint") return "";
  return String(value)
    .toLowerCase()
    .replace(/[^\p{L}\p{N}]+/gu, "");
}

const payloadFields = ["input", "sent", "output", "data"] as const;
const textFields = ["message", "reason"] as const;
type Fields = Partial<Record<(typeof payloadFields)[number] | "parsing", unknown>> &
  Partial<Record<(typeof textFields)[number], string>>;

export function learnEvent(redactor: Redactor, event: SagaEvent): void {
  if (queueIn(event)) return;
  for (const field of payloadFields) redactor.learn((event as Fields)[field]);
  if ("parsing" in event) redactor.learn(event.parsing?.sent);
}

/** Its `parsing` is left out, since that holds samples of values without their names. */
export function redactEvent<Event extends SagaEvent>(redactor: Redactor, event: Event): Event {
  // The fields of a place in a queue are Skald's own, and only its key can come from a payload.
  const queue = queueIn(event);
  if (queue) return { ...event, input: { ...queue, key: redactor.payload(queue.key) } };
  const { parsing, ...shown } = event as Fields;
  if (parsing) redactor.hasHidden = true;
  for (const field of payloadFields) if (field in shown) shown[field] = redactor.payload(shown[field]);
  for (const field of textFields) if (shown[field]) shown[field] = redactor.text(shown[field]);
  return shown as Event;
}
