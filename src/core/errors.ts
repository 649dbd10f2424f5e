import { shareAcrossCopies } from "./copies.js";

export type ErrorCode = "invalid" | "notFound" | "conflict" | "tooLate" | "tooLarge" | "busy" | "unavailable";

/** A payload of a request that its schema has refused, or the `undoing` of a resolve that the saga contradicts. */
export type RefusedField = "input" | "data" | "output" | "undoing";

/** A refusal that a caller can act on. Its code, message and field travel over the wire. */
export class SkaldError extends Error {
  static {
    shareAcrossCopies(SkaldError, "SkaldError");
  }

  override readonly name = "SkaldError";
  readonly code: ErrorCode;
  declare readonly field?: RefusedField;

  constructor(code: ErrorCode, message: string, field?: RefusedField) {
    super(message);
    this.code = code;
    if (field) this.field = field;
  }

  /** Whether the same request may succeed later. */
  get retryable(): boolean {
    return this.code === "busy" || this.code === "unavailable";
  }
}

export function formatPath(label: string, path: readonly PropertyKey[]): string {
  return label + path.map((key) => (typeof key === "number" ? `[${key}]` : `.${String(key)}`)).join("");
}

const maxMessageLength = 500;

/** The text of anything thrown, short enough to journal and to send. */
export function messageOf(thrown: unknown): string {
  return clip(textOf(thrown), maxMessageLength);
}

export function clip(text: string, maxLength: number): string {
  return (text.length > maxLength ? `${text.slice(0, maxLength)}…` : text).toWellFormed();
}

function textOf(thrown: unknown): string {
  try {
    // Not `instanceof`, which fails for an error of another realm.
    const { message, name } = Object(thrown) as Partial<Error>;
    return String(typeof message === "string" ? message || name : thrown);
  } catch {
    return "a value that has no text";
  }
}
