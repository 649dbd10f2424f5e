// Where bytes go that the process must keep and has no memory for. The file is unlinked at once, and nothing durable
// depends on it: after a crash the log has everything.
import { randomUUID } from "node:crypto";
import { openSync, readSync, unlinkSync, writeSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { messageOf } from "../core/errors.js";

/** Less than this is not worth its bookkeeping. */
export const minSpillBytes = 256;
const retryAfterMs = 5000;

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
    const sizeClass = classOf(text.length);
    const free = unused[sizeClass] as number[];
    if (free.length === 0) {
      free.push(end);
      end += 2 ** sizeClass;
    }
    try {
      file ??= openScratch();
      const written = writeSync(file, text, free.at(-1), "latin1");
      if (written < text.length) throw new Error("the disk is full");
    } catch (error) {
      const message = `the scratch file in ${tmpdir()} cannot be written: ${messageOf(error)}`;
      if (!failure) process.emitWarning(`Skald may run out of memory, since ${message}`);
      failure = { message, at: performance.now() };
      return false;
    }
    failure = undefined;
    if (this.#extents.push([free.pop() as number, text.length]) === 1) collector.register(this, this.#extents);
    this.length += text.length;
    return true;
  }

  read(): string {
    const bytes = Buffer.allocUnsafe(this.length);
    let filled = 0;
    for (const [offset, length] of this.#extents) filled += readSync(file as number, bytes, filled, length, offset);
    if (filled < this.length) throw new Error("the scratch file has lost bytes");
    return bytes.toString("latin1");
  }
}
