// What users' code threw, as text for operators: its class, its causes and its place, without the payload's values.
import { AttemptError } from "./causes.js";
import { clip, SkaldError } from "./errors.js";
import { type Mask, maskFor } from "./masking.js";

export const maxDetailLength = 2000;
const maxMessageLength = 400;
const maxErrors = 8;

/** The folder of Skald's own code, from the stack, which unlike `import.meta` is there in every module format. */
const ownFolder = /([^\s(]*[/\\])core[/\\]thrown\.[cm]?[jt]s/
  .exec(new Error().stack ?? "")?.[1]
  ?.replace("file://", "");

/** Stands for something thrown that is not an object. */
class Primitive {
  readonly message: string;

  constructor(value: unknown) {
    this.message = String(value);
  }
}

/** Beside the error and not in a wrapper, since the stores that it passes on its way up know errors by their fields. */
const quotable = new WeakMap<object, readonly unknown[]>();

/** Notes payloads that whoever describes this error will not have at hand. Returns what to throw on. */
export function mayQuote(thrown: unknown, payloads: readonly unknown[]): object {
  const error = Object(thrown) === thrown ? (thrown as object) : new Primitive(thrown);
  quotable.set(error, payloads);
  return error;
}

/** One line, such as `TypeError: fetch failed (at /app/pay.js:8:3); caused by Error [ECONNREFUSED]: connect …` */
export function describeThrown(thrown: unknown, payloads: readonly unknown[]): string {
  try {
    return clip(new Description(maskFor([payloads, quotable.get(thrown as object)])).of(thrown), maxDetailLength);
  } catch {
    return "a value that has no text";
  }
}

class Description {
  readonly #mask: Mask;
  readonly #seen = new Set<unknown>();
  readonly #places = new Set<string>();

  constructor(mask: Mask) {
    this.#mask = mask;
  }

  of(thrown: unknown): string {
    if (typeof thrown !== "object" || thrown === null) return this.#quote(String(thrown));
    if (this.#seen.has(thrown) || this.#seen.size >= maxErrors) return "…";
    this.#seen.add(thrown);
    const fields = thrown as Record<string, unknown>;
    let text = thrown instanceof AttemptError ? this.#ownWords(thrown) : this.#headline(fields) + this.#place(fields);
    if (Array.isArray(fields.errors) && fields.errors.length > 0) {
      const shown = fields.errors.slice(0, 3).map((error) => this.of(error));
      const more = fields.errors.length - shown.length;
      text += ` [${shown.join(" | ")}${more > 0 ? ` | ${more} more` : ""}]`;
    }
    const cause = fields.cause ?? (typeof fields.error === "object" ? fields.error : undefined);
    return cause === undefined || cause === null ? text : `${text}; caused by ${this.of(cause)}`;
  }

  /** Only the reason that a handler gives to `retryAfter` is not Skald's own. */
  #ownWords({ code, message }: AttemptError): string {
    return code === "retryAfter" ? this.#quote(message) : message;
  }

  #headline(fields: Record<string, unknown>): string {
    const { message, name } = fields;
    const said = this.#quote(typeof message === "string" ? message : summaryOf(fields));
    if (fields instanceof SkaldError || fields instanceof Primitive) return said;
    // A subclass that sets no name of its own is called "Error", and a DOMException is known only by its name.
    const kind = typeof name === "string" && name !== "Error" && "stack" in fields ? name : fields.constructor?.name;
    const code = [fields.code, fields.status, fields.statusCode].find((each) => /^(string|number)$/.test(typeof each));
    const coded = code === undefined || typeof message !== "string" ? "" : ` [${this.#quote(String(code))}]`;
    return `${kind || "Object"}${coded}${said && `: ${said}`}`;
  }

  /** The innermost call in the user's own code. */
  #place({ stack, message }: Record<string, unknown>): string {
    if (typeof stack !== "string") return "";
    // The stack begins with the message, which is not masked and may have lines that look like calls.
    const calls = typeof message === "string" ? stack.replace(message, "") : stack;
    const place = [...calls.matchAll(/^\s+at (?:async )?(?:[^(\n]*\()?(?:file:\/\/)?(.+:\d+:\d+)\)?$/gm)]
      .map((match) => match[1] as string)
      .find(isUsersCode);
    if (!place || this.#places.has(place)) return "";
    this.#places.add(place);
    return ` (at ${place})`;
  }

  #quote(text: string): string {
    return clip(this.#mask(text).replace(/\s+/g, " ").trim(), maxMessageLength);
  }
}

/** For something that is not an error. Nested values are left out: an HTTP client's hold its credentials. */
function summaryOf(fields: Record<string, unknown>): string {
  const flat = Object.entries(fields).filter(([, value]) => /^(string|number|bigint|boolean)$/.test(typeof value));
  return flat.map(([key, value]) => `${key}=${value}`).join(", ");
}

function isUsersCode(place: string): boolean {
  if (/^node:|[/\\]node_modules[/\\]/.test(place)) return false;
  return !ownFolder || !place.includes(ownFolder) || place.includes(`${ownFolder}bookstore`);
}
