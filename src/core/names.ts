import { SkaldError } from "./errors.js";

const maxIdBytes = 256;

/** Whether a name can stand as one token of a subject, a stream name and a step path. */
export function isName(name: unknown): name is string {
  return typeof name === "string" && /^[A-Za-z][A-Za-z0-9_-]{0,63}$/.test(name);
}

export function checkName(name: unknown, label: string): string {
  if (isName(name)) return name;
  const rule = 'must start with a letter and have up to 64 letters, digits, "_" or "-"';
  throw new SkaldError("invalid", `${label} ${JSON.stringify(name)?.slice(0, 80)} ${rule}`);
}

/** Checks an id, a ref or an item's key: a user's text that round-trips exactly. An integer counts as its digits. */
export function checkId(id: unknown, label = "id"): string {
  if (Number.isSafeInteger(id)) return String(id);
  const refuse = (problem: string): SkaldError => new SkaldError("invalid", `${label} ${problem}`);
  if (id === undefined || id === null) throw refuse("is required");
  if (typeof id === "number" || typeof id === "bigint") throw refuse("must be a string, or a whole number below 2^53");
  if (typeof id !== "string") throw refuse("must be a string");
  if (id === "" || isLongerThan(id, maxIdBytes)) throw refuse(`must be 1 to ${maxIdBytes} bytes long`);
  if (/^\ufeff|[\p{Cc}\p{Cs}]/u.test(id)) {
    throw refuse("must hold no control characters, half surrogate pairs or leading byte order mark");
  }
  return id;
}

/** Counted without `Buffer`, which browsers lack. One UTF-16 unit takes one to three bytes of UTF-8. */
function isLongerThan(text: string, bytes: number): boolean {
  return text.length > bytes || (3 * text.length > bytes && new TextEncoder().encode(text).length > bytes);
}

/** A saga's identity as one string. A saga's name holds no slash, so the first one divides the two. */
export function sagaKey(saga: string, id: string): string {
  return `${saga}/${id}`;
}

export function splitSagaKey(key: string): { saga: string; id: string } {
  const slash = key.indexOf("/");
  return { saga: key.slice(0, slash), id: key.slice(slash + 1) };
}
