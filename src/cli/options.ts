import { InvalidArgumentError, Option } from "commander";
import { toMs } from "../core/duration.js";
import { messageOf } from "../core/errors.js";
import { isoOf, toTime } from "../core/instant.js";

export interface JsonFlag {
  readonly json?: boolean;
}

export function jsonOption(): Option {
  return new Option("--json", "print JSON");
}

export interface RevealFlag {
  readonly reveal?: boolean;
}

export function revealOption(): Option {
  return new Option("--reveal", "show the fields that are marked as sensitive");
}

export const maskedHint = "Sensitive fields are shown as ***. Add --reveal to see them.";

/** Reads an option's value such as "30s" as milliseconds. */
export function duration(text: string): number {
  return readOption(() => toMs(text, "It"));
}

/** Checks that an option's value is a date with a zone. */
export function date(text: string): string {
  return readOption(() => isoOf(toTime(text, "It")));
}

function readOption<Value>(read: () => Value): Value {
  try {
    return read();
  } catch (error) {
    throw new InvalidArgumentError(`${messageOf(error)}.`);
  }
}

/** Reads an option's value as a whole number within limits. */
export function integer(least: number, most: number = Number.MAX_SAFE_INTEGER): (text: string) => number {
  const range = most === Number.MAX_SAFE_INTEGER ? `, ${least} or more` : ` from ${least} to ${most}`;
  return (text) => {
    if (/^\d+$/.test(text) && Number(text) >= least && Number(text) <= most) return Number(text);
    throw new InvalidArgumentError(`It must be a whole number${range}.`);
  };
}

/** Reads an option that may be repeated or hold several values separated by commas. */
export function list(text: string, earlier: readonly string[] = []): string[] {
  const values = text.split(",").map((value) => value.trim());
  if (values.includes("")) throw new InvalidArgumentError("It must be one or more names, separated by commas.");
  return [...earlier, ...values];
}
