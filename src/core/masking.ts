// Takes a payload's values out of an error's text. Drivers quote them: Drizzle lists every parameter of a query.
import { isBytes, isDate, isMap } from "./payload.js";

/** A value that is quoted only in part, as PostgreSQL does with long ones, is known by this many first characters. */
const prefixLength = 10;
/** A shorter value is masked only as a word of its own, or the number 1 would eat into every other number. */
const minInsideWord = 6;
/** A shorter text is masked only in its own case, or the country NO would hide the word "no". */
const minInAnyCase = 4;
const maxTextLength = 4000;
/** Such a key is taken for the name of a field, which an error must be able to show. Any other is data. */
export const fieldName = /^[A-Za-z_$]+\d{0,2}$/;
/** Drizzle's parameters are hidden whole, since a handler may have reformatted them past knowing. */
const beforeParameters = /Failed query:.*?\sparams: /s;

export type Mask = (text: string) => string;

export function maskFor(payloads: readonly unknown[]): Mask {
  const secrets = new Set<string>();
  const shortSecrets = new Set<string>();
  // A set visits what is added on the way, once each, so a value that contains itself does no harm.
  const values = new Set<unknown>(payloads);
  for (const value of values) {
    if (isMap(value)) for (const key of Object.keys(value)) if (!fieldName.test(key)) values.add(key);
    if (Array.isArray(value) || isMap(value)) for (const part of Object.values(value)) values.add(part);
    else if (typeof value === "string" && value.length < minInAnyCase && /^[a-z]+$/i.test(value))
      shortSecrets.add(value);
    else for (const spelling of spellingsOf(value)) if (spelling) secrets.add(fold(spelling));
  }
  return (whole) => {
    const text = whole.slice(0, maxTextLength);
    const folded = fold(text);
    const hidden = new Uint8Array(text.length);
    for (const secret of secrets) hide(folded, secret, hidden);
    for (const secret of shortSecrets) hide(text, secret, hidden);
    const query = beforeParameters.exec(text);
    if (query) hidden.fill(1, query.index + query[0].length);
    // The cut may have left too little of a value to know it by.
    if (whole.length > maxTextLength) hidden.fill(1, -prefixLength);
    let masked = "";
    for (let index = 0; index < text.length; index++) {
      masked += !hidden[index] ? text[index] : hidden[index - 1] ? "" : "***";
    }
    return masked;
  };
}

function hide(text: string, secret: string, hidden: Uint8Array): void {
  const prefix = secret.slice(0, prefixLength);
  for (let start = text.indexOf(prefix); start >= 0; ) {
    let end = start + prefix.length;
    while (end < text.length && text[end] === secret[end - start]) end++;
    const inWord = /[\p{L}\p{N}$]/u.test((text[start - 1] ?? "") + (text[end] ?? ""));
    if (secret.length >= minInsideWord || !inWord) hidden.fill(1, start, end);
    start = text.indexOf(prefix, end);
  }
}

function spellingsOf(leaf: unknown): string[] {
  if (typeof leaf === "number") return [String(leaf), leaf.toFixed(2)];
  if (typeof leaf === "bigint") return [String(leaf), `${leaf}n`];
  if (isDate(leaf)) return [leaf.toJSON(), leaf.toJSON()?.replace("T", " "), String(leaf), String(leaf.getTime())];
  if (isBytes(leaf)) {
    const bytes = Buffer.from(leaf.subarray(0, maxTextLength));
    return [bytes.toString("hex"), bytes.toString("base64"), bytes.toString(), bytes.join()];
  }
  if (typeof leaf !== "string") return [];
  const text = leaf.trim().toWellFormed();
  const escaped = [JSON.stringify(text).slice(1, -1), text.replaceAll("'", "''"), encodeURIComponent(text)];
  return [
    text,
    ...regrouped(text),
    text.toLowerCase(),
    text.toUpperCase(),
    ...escaped,
    encodeURIComponent(text).replaceAll("%20", "+"),
  ];
}

/** The usual ways to write the number of a card or an account: unbroken, and in fours. */
function regrouped(text: string): string[] {
  if (!/^[A-Z]{0,2}\d[\d -]{10,40}$/i.test(text)) return [];
  const fours = text.replace(/[ -]/g, "").match(/.{1,4}/g) ?? [];
  return ["", " ", "-"].map((separator) => fours.join(separator));
}

/** Only ASCII, since other letters can change their length with their case. */
function fold(text: string): string {
  return text.replace(/[A-Z]+/g, (letters) => letters.toLowerCase());
}
