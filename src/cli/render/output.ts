import { toJsonText } from "../../core/json-form.js";

/** Escapes what a terminal would obey or reorder, so that users' text stays text. */
export function printable(text: string): string {
  return text.replace(
    /[\p{Cc}\p{Bidi_Control}\u2028\u2029]/gu,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
}

/** A value as one line of JSON that is safe on a terminal and parses back to the same value. */
export function jsonLine(value: unknown): string {
  return printable(toJsonText(value));
}

/** Prints a command's result: as JSON under `--json`, and otherwise as `text` renders it. */
export function print<T>(flags: { readonly json?: boolean }, value: T, text: (value: T) => string): void {
  console.log(flags.json ? jsonLine(value) : text(value));
}

/** One argument of a command that is printed for the user to paste into a POSIX shell. */
export function shellWord(text: string): string {
  return /^[\w@%+=:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;
}
