// Where bytes go that the process must keep and has no memory for. The file is unlinked at once, and nothing durable
// depends on it: after a crash the log has everything.
import { randomBytes, randomUUID } from "node:crypto";
import { openSync, readSync, unlinkSync, writeSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { messageOf } from "../core/errors.js";
import { Keys, keyBytes } from "../transport/keys.js";

/** Less than this is not worth its bookkeeping. */
export const minSpillBytes = 256;
const retryAfterMs = 5000;

/** Only this process ever reads the file, so its key is never stored, and it is encrypted whatever the settings. */
const keys = new Keys([randomBytes(keyBytes)]);
const place = "the scratch file";

let file: number | undefined;
let end = 0;
let failure: { readonly message: string; readonly at: number } | undefined;
/** The offsets of unused extents, by the power of two that is their size. */
const unused: number[][] = Array.from({ length: 33 }, () => []);
const classOf = (length: number): number => 32 - Math.clz32(length - 1);

type Extents = [offset: number, length: number][];

/** An extent is used again only when nobody can read it any more. */
const collector = new FinalizationRegistry<Extents>((extents) => {
  for (const [offset, length] of extents) unused[classOf(length)]?.push(offset);
});

/** Why the scratch file took no write just now, if it did not. */
export function scratchTrouble(): string | undefined {
  return failure && performance.now() - failure.at < retryAfterMs ? failure.message : undefined;
}

function openScratch(): number {
  const path = join(tmpdir(), `skald-scratch-${randomUUID()}`);
  const opened = openSync(path, "wx+", 0o600);
  unlinkSync(path);
  return opened;
}

/** Bytes in the scratch file, given and taken as a string with one character for each. */
export class Spill {
  length = 0;
  readonly #extents: Extents = [];

  /** False if the file cannot be written. The caller then keeps the bytes, since memory is all that is left. */
  append(text: string): boolean {
    if (scratchTrouble()) return false;
    const bytes = keys.encrypt(Buffer.from(text, "latin1"), place);
    const sizeClass = classOf(bytes.length);
    const free = unused[sizeClass] as number[];
    if (free.length === 0) {
      free.push(end);
      end += 2 ** sizeClass;
    }
    try {
      file ??= openScratch();
      const written = writeSync(file, bytes, 0, bytes.length, free.at(-1));
      if (written < bytes.length) throw new Error("the disk is full");
    } catch (error) {
      const message = `the scratch file in ${tmpdir()} cannot be written: ${messageOf(error)}`;
      if (!failure) process.emitWarning(`Skald may run out of memory, since ${message}`);
      failure = { message, at: performance.now() };
      return false;
    }
    failure = undefined;
    if (this.#extents.push([free.pop() as number, bytes.length]) === 1) collector.register(this, this.#extents);
    this.length += text.length;
    return true;
  }

  read(): string {
    const pieces = this.#extents.map(([offset, length]) => {
      const bytes = Buffer.allocUnsafe(length);
      if (readSync(file as number, bytes, 0, length, offset) < length)
        throw new Error("the scratch file has lost bytes");
      return keys.decrypt(bytes, place);
    });
    return Buffer.concat(pieces).toString("latin1");
  }
}
