// Reads keys as people write them down. No error quotes a key or a path, since a key may stand in a path's place.
import { randomBytes } from "node:crypto";
import { readFileSync, statSync } from "node:fs";
import { SkaldError } from "../core/errors.js";
import { Keys, keyBytes } from "./keys.js";

export interface KeyOptions {
  /** The keys that encrypt what Skald stores (SKALD_KEYS). The first encrypts, and all decrypt. */
  readonly keys?: string | readonly string[];
  /** Path of a file with such keys (SKALD_KEYS_FILE). */
  readonly keysFile?: string;
}

const maxFileBytes = 65_536;
/** In the first place, it turns encryption off on purpose. */
const optOut = "none";

export function generateKey(): string {
  return randomBytes(keyBytes).toString("hex");
}

/** The options come before the variables. */
export function readKeys(options: KeyOptions, env: Readonly<Record<string, string | undefined>> = process.env): Keys {
  const given = options.keys !== undefined || options.keysFile !== undefined;
  const { keys, keysFile } = given
    ? options
    : { keys: env.SKALD_KEYS || undefined, keysFile: env.SKALD_KEYS_FILE || undefined };
  const names = given ? ["keys", "keysFile"] : ["SKALD_KEYS", "SKALD_KEYS_FILE"];
  if (keys !== undefined && keysFile !== undefined)
    throw new SkaldError("invalid", `set ${names.join(" or ")}, not both`);
  if (keysFile !== undefined) return parseKeys(readKeysFile(keysFile), `the keys' file (${names[1]})`);
  return keys === undefined ? Keys.none : parseKeys([keys].flat().map(String).join(), `${names[0]}`);
}

function readKeysFile(path: string): string {
  let bytes: Buffer | undefined;
  try {
    if (statSync(path).size <= maxFileBytes) bytes = readFileSync(path);
  } catch (error) {
    throw new SkaldError("invalid", `cannot read the keys' file: ${(error as NodeJS.ErrnoException).code}`);
  }
  if (!bytes) throw new SkaldError("invalid", `the keys' file is larger than ${maxFileBytes} bytes`);
  // Windows PowerShell redirects output as UTF-16.
  return bytes.toString(bytes[0] === 0xff && bytes[1] === 0xfe ? "utf16le" : "utf8");
}

/** Takes a list with any separators, a JSON array, or a line of a `.env` file. `#` begins a comment. */
function parseKeys(text: string, source: string): Keys {
  const words = text.replace(/#.*|(export\s+)?SKALD_KEYS\s*=/g, "").match(/[^\s,;"'[\]]+/g) ?? [];
  if (words.length === 0) throw new SkaldError("invalid", `${source} holds no key: skald keygen prints one`);
  const optedOut = words[0] === optOut;
  const keys = words.flatMap((word, index) => {
    if (optedOut && index === 0) return [];
    if (/^[\da-f]{64}$/i.test(word)) return [Buffer.from(word, "hex")];
    // Hex digits alone are a key that was cut short.
    if (/^[\w+/-]{43}=?$/.test(word) && !/^[\da-f]+$/i.test(word)) return [Buffer.from(word, "base64")];
    const form = `a key is ${keyBytes} random bytes in hex or base64, as skald keygen prints it`;
    throw new SkaldError("invalid", `entry ${index + 1} of ${source} is not a key: ${form}`);
  });
  return new Keys(keys, optedOut);
}
