// Dates, bigints and bytes as JSON text. docs/values.md describes the form.
import { SkaldError } from "./errors.js";
import { holds, isBytes, isDate, isMap, maxBigintDigits, type Payload } from "./payload.js";

const reserved = /^\$+skald\./;
const isoDate = /^(\d{4}|[+-]\d{6})-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)$/;
const wholeNumber = new RegExp(`^-?\\d{1,${maxBigintDigits}}$`);

const readers: Record<string, { readonly needs: string; read(text: string): Payload | undefined }> = {
  "$skald.date": {
    needs: "a time with its zone, such as 2026-03-01T10:00:00Z",
    read(text) {
      // `Date` takes 30 February for a day in March.
      const day = text.split("T")[0] as string;
      const real = isoDate.test(text) && new Date(`${day}T00:00Z`).toJSON()?.startsWith(day);
      return real && !Number.isNaN(Date.parse(text)) ? new Date(text) : undefined;
    },
  },
  "$skald.bigint": {
    needs: `a string of up to ${maxBigintDigits} digits`,
    read: (text) => (wholeNumber.test(text) ? BigInt(text) : undefined),
  },
  "$skald.bytes": {
    needs: "base64 with its padding",
    read(text) {
      const bytes = Buffer.from(text, "base64");
      return bytes.toString("base64") === text ? bytes : undefined;
    },
  },
};

export function toJsonText(value: unknown): string {
  // A number past 2^53 gets an exponent, since in plain digits it would be read back as a bigint.
  return rewriteLongIntegers(JSON.stringify(value, tag) ?? "null", (digits) => Number(digits).toExponential());
}

/** Throws a `SyntaxError` if the text is not JSON, and `invalid` if it misuses the form. */
export function fromJsonText(text: string): unknown {
  const plain = JSON.parse(text);
  const exact = rewriteLongIntegers(text, (digits) => `{"$skald.bigint":"${digits}"}`);
  // A tag's letters may be written as escapes.
  return /skald\.|\\u00[2-7]/.test(exact) ? JSON.parse(exact, untag) : plain;
}

/** No JSON text begins with this, so a row from before the form is never read as one in it. */
const storedMark = "typed:";

/** For a text column: plain JSON, unless the value needs the form. */
export function toStoredText(value: unknown): string {
  const typed = holds(value, (part) => typeof part === "bigint" || (typeof part === "object" && part !== null));
  return typed ? storedMark + toJsonText(value) : JSON.stringify(value);
}

export function fromStoredText<T = Payload>(text: string): T {
  return text.startsWith(storedMark) ? (fromJsonText(text.slice(storedMark.length)) as T) : JSON.parse(text);
}

function tag(this: Record<string, unknown>, key: string, value: unknown): unknown {
  // `value` has been through `toJSON` already.
  const original = this[key];
  if (typeof original === "bigint") return { "$skald.bigint": String(original) };
  if (typeof original !== "object") return value;
  if (isMap(original)) return renameReserved(original, (name) => `$${name}`);
  if (isDate(original)) return { "$skald.date": value };
  return isBytes(original) ? { "$skald.bytes": Buffer.from(original).toString("base64") } : value;
}

function untag(_key: string, value: unknown): unknown {
  if (!isMap(value)) return value;
  const keys = Object.keys(value);
  const name = keys.find((key) => key.startsWith("$skald."));
  if (name === undefined) return renameReserved(value, (key) => key.slice(1));
  const reader = readers[name];
  if (!reader || keys.length > 1) {
    const rule = `must be one of ${Object.keys(readers).join(", ")}, alone in its map`;
    throw new SkaldError("invalid", `a key that starts with "$skald." ${rule}; write one of your own with another "$"`);
  }
  const read = typeof value[name] === "string" ? reader.read(value[name]) : undefined;
  if (read === undefined) throw new SkaldError("invalid", `${name} needs ${reader.needs}`);
  return read;
}

function renameReserved(map: Record<string, unknown>, rename: (key: string) => string): Record<string, unknown> {
  if (!Object.keys(map).some((key) => reserved.test(key))) return map;
  return Object.fromEntries(Object.entries(map).map(([key, value]) => [reserved.test(key) ? rename(key) : key, value]));
}

/** Works on the text, which must be valid JSON: by the time that a reviver sees a number, it has been rounded. */
function rewriteLongIntegers(text: string, rewrite: (digits: string) => string): string {
  if (!/\d{16}/.test(text)) return text;
  return text.replace(/"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g, (token) =>
    /^-?\d{16,}$/.test(token) && !Number.isSafeInteger(Number(token)) ? rewrite(token) : token,
  );
}
