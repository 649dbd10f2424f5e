import { createReadStream } from "node:fs";
import type { Readable } from "node:stream";
import { messageOf, type RefusedField, SkaldError } from "../core/errors.js";
import { fromJsonText } from "../core/json-form.js";
import { type Payload, toPayload } from "../core/payload.js";

/** Leaves room for the indentation of a payload of the largest size. */
const maxTextBytes = 8 * 1024 * 1024;

/** Reads an option that gives a payload: JSON itself, a file's path (with or without `@`), or `-` for standard input. */
export async function readJson(source: string, label: string): Promise<Payload> {
  if (source === "-") return parse(await readText(process.stdin, "standard input"), "standard input", label);
  if (/^\s*([[{"]|(-?\d[\d.eE+-]*|true|false|null)?\s*$)/.test(source)) return parse(source, `--${label}`, label);
  const path = source.replace(/^@/, "");
  return parse(await readText(createReadStream(path), path), path, label);
}

/** The payload that is piped to this process, if any is. */
export async function readPipedJson(label: string): Promise<Payload | undefined> {
  const text = process.stdin.isTTY ? "" : await readText(process.stdin, "standard input");
  return text === "" ? undefined : parse(text, "standard input", label);
}

async function readText(stream: Readable, name: string): Promise<string> {
  const chunks: Buffer[] = [];
  let bytes = 0;
  try {
    for await (const chunk of stream) {
      bytes += chunk.length;
      if (bytes > maxTextBytes) throw new Error(`it is larger than ${maxTextBytes / 1024 / 1024} MiB`);
      chunks.push(chunk);
    }
    // Drops a byte order mark, and refuses bytes that it would otherwise have to replace.
    return new TextDecoder("utf-8", { fatal: true }).decode(Buffer.concat(chunks));
  } catch (error) {
    throw new SkaldError("invalid", `cannot read ${name}: ${messageOf(error)}`);
  }
}

function parse(text: string, name: string, label: string): Payload {
  let value: unknown;
  try {
    value = fromJsonText(text.trim());
  } catch (error) {
    throw new SkaldError("invalid", `${name} is not valid JSON: ${messageOf(error)}`);
  }
  return toPayload(value, label);
}

/** When a payload that the user left out fails its schema, the error also names the flag that gives it. */
export function adviseFlag(field: RefusedField, given: unknown): (error: unknown) => never {
  return (error) => {
    const refused = error instanceof SkaldError && error.field === field;
    if (!refused || given !== undefined) throw error;
    throw new SkaldError("invalid", `${error.message} (give it with --${field} '<JSON>')`);
  };
}
