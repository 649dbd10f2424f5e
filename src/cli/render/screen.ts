// How the operator's commands lay out and colour their text.
import { stripVTControlCharacters } from "node:util";
import colors from "picocolors";
import type { SkaldCall } from "../../operator/explanation.js";
import { type Tone, toneOf } from "../../operator/words.js";
import type { ConnectionFlags } from "../connection.js";
import { printable, shellWord } from "./output.js";

const palette = { good: "green", busy: "cyan", warn: "yellow", bad: "red", quiet: "dim" } as const;

export function paint(text: string, tone: Tone = toneOf(text)): string {
  return colors[palette[tone]](text);
}

/** Aligned columns, quick enough for a million rows. The cells must be `printable` already. */
export function columns(rows: readonly (readonly string[])[], head?: readonly string[]): string[] {
  const all = head ? [head.map((title) => colors.dim(title)), ...rows] : rows;
  const widthOf = (cell = ""): number => stripVTControlCharacters(cell).length;
  const widths = (all[0] ?? []).map((_, index) => all.reduce((most, row) => Math.max(most, widthOf(row[index])), 0));
  const pad = (cell: string, index: number): string => cell + " ".repeat((widths[index] ?? 0) - widthOf(cell));
  return all.map((row) => row.map(pad).join("  ").trimEnd());
}

export function shorten(text: string, length: number): string {
  return text.length > length ? `${text.slice(0, length - 1).toWellFormed()}…` : text;
}

/** A command to paste, for the same server and namespace. Credentials are left out. */
export function commandLine({ verb, operands, flags = [] }: SkaldCall, { server, namespace }: ConnectionFlags): string {
  const options = [
    ...flags,
    ...(server ? ["--server", server.replace(/(^|,|\/\/)[^/,]*@/g, "$1")] : []),
    ...(namespace ? ["--namespace", namespace] : []),
  ];
  const dashed = operands.some((operand) => operand.startsWith("-"));
  const words = dashed ? [...options, "--", ...operands] : [...operands, ...options];
  return printable(["skald", verb, ...words.map(shellWord)].join(" "));
}
