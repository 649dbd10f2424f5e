import { readFile, stat } from "node:fs/promises";
import { messageOf, SkaldError } from "../../core/errors.js";
import { fromJsonText } from "../../core/json-form.js";
import { type Payload, toPayload } from "../../core/payload.js";

export interface Input {
  readonly value: Payload;
  /** Where it came from, such as `orders.jsonl line 7` or `orders.json item 7`. */
  readonly place: string;
}

const maxFileBytes = 256 * 1024 * 1024;

/** Reads a file of JSON Lines or one JSON array whole, so that a bad input is named before any saga starts. */
export async function readInputs(path: string): Promise<Input[]> {
  const unreadable = (error: NodeJS.ErrnoException): never => {
    throw new SkaldError(error.code === "ENOENT" ? "notFound" : "invalid", `cannot read ${path}: ${messageOf(error)}`);
  };
  if ((await stat(path).catch(unreadable)).size > maxFileBytes) {
    throw new SkaldError("tooLarge", `${path} is over ${maxFileBytes / 2 ** 20} MiB; a shorter file is repeated`);
  }
  const bytes = await readFile(path).catch(unreadable);
  let text: string;
  try {
    text = new TextDecoder("utf-8", { fatal: true }).decode(bytes);
  } catch {
    throw new SkaldError("invalid", `${path} is not UTF-8 text; save it as UTF-8`);
  }
  const inputs = parseArray(text, path) ?? parseLines(text, path);
  if (inputs.length > 0) return inputs;
  throw new SkaldError("invalid", `${path} holds no input; write one JSON value a line, or one array of them`);
}

/** Gives nothing unless the whole file is one array. Several arrays are JSON Lines, and each is one input. */
function parseArray(text: string, path: string): Input[] | undefined {
  const trimmed = text.trim();
  if (!trimmed.startsWith("[")) return undefined;
  let items: unknown[];
  try {
    items = fromJsonText(trimmed) as unknown[];
  } catch {
    return undefined;
  }
  return items.map((item, index) => {
    const place = `${path} item ${index + 1}`;
    return { value: toPayload(item, `${place}: input`), place };
  });
}

function parseLines(text: string, path: string): Input[] {
  const lines = text.split(/\r\n?|\n/);
  const inputs: Input[] = [];
  for (let first = 0; first < lines.length; first++) {
    if (lines[first]?.trim() === "") continue;
    const last = lastLineOfValue(lines, first);
    const place = last === first ? `${path} line ${first + 1}` : `${path} lines ${first + 1} to ${last + 1}`;
    inputs.push({ value: toPayload(parseJson(lines.slice(first, last + 1), place), `${place}: input`), place });
    first = last;
  }
  return inputs;
}

/** An indented value, as `jq` prints it, runs from a lone opening bracket to the next closing one at the margin. */
function lastLineOfValue(lines: readonly string[], first: number): number {
  if (!/^[{[]\s*$/.test(lines[first] as string)) return first;
  let last = first;
  while (last < lines.length - 1 && !/^[}\]]/.test(lines[last] as string)) last++;
  return last;
}

function parseJson(lines: readonly string[], place: string): unknown {
  try {
    // Files joined with `cat` have a byte order mark at each seam, and `trim` takes that too.
    return fromJsonText(lines.join("\n").trim());
  } catch (error) {
    throw new SkaldError("invalid", `${place} is not JSON: ${messageOf(error)}`);
  }
}
