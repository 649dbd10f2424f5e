import { randomUUID } from "node:crypto";
import { type FileHandle, open, unlink } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { crc32 } from "node:zlib";

const bitsPerLevel = 6;
const lastLevel = 4;

interface Bucket {
  lines: string[];
  bytes: number;
  readonly stored: [offset: number, length: number][];
}

/** Groups values by key in bounded memory: past a size, they are hashed into buckets in a temporary file. */
export class Grouping<Value> {
  readonly #maxBytes: number;
  readonly #level: number;
  readonly #buckets = Array.from({ length: 2 ** bitsPerLevel }, (): Bucket => ({ lines: [], bytes: 0, stored: [] }));
  #bufferedBytes = 0;
  #fileBytes = 0;
  #file: FileHandle | undefined;

  constructor(maxBytes: number, level = 0) {
    this.#maxBytes = maxBytes;
    this.#level = level;
  }

  /** Calls must not overlap. */
  async add(entries: Iterable<readonly [key: string, value: Value]>): Promise<void> {
    for (const entry of entries) {
      const index = (crc32(entry[0]) >>> (bitsPerLevel * this.#level)) % this.#buckets.length;
      const bucket = this.#buckets[index] as Bucket;
      const line = JSON.stringify(entry);
      bucket.lines.push(line);
      bucket.bytes += line.length;
      this.#bufferedBytes += line.length;
      if (this.#bufferedBytes > this.#maxBytes) await this.#spill();
    }
  }

  /** Each key once, with all of its values. */
  async *groups(): AsyncGenerator<[key: string, values: Value[]]> {
    for (const bucket of this.#buckets) {
      if (bucket.bytes > this.#maxBytes && this.#level < lastLevel) {
        yield* this.#divide(bucket);
        continue;
      }
      const groups = new Map<string, Value[]>();
      for await (const entries of this.#read(bucket)) {
        for (const [key, value] of entries) if (!groups.get(key)?.push(value)) groups.set(key, [value]);
      }
      yield* groups;
    }
  }

  async close(): Promise<void> {
    await this.#file?.close();
  }

  async *#divide(bucket: Bucket): AsyncGenerator<[string, Value[]]> {
    const finer = new Grouping<Value>(this.#maxBytes, this.#level + 1);
    try {
      for await (const entries of this.#read(bucket)) await finer.add(entries);
      yield* finer.groups();
    } finally {
      await finer.close();
    }
  }

  async *#read({ stored, lines }: Bucket): AsyncGenerator<[string, Value][]> {
    for (const [offset, length] of stored) {
      const { buffer } = await (this.#file as FileHandle).read(Buffer.alloc(length), 0, length, offset);
      yield JSON.parse(buffer.toString());
    }
    yield JSON.parse(`[${lines}]`);
  }

  async #spill(): Promise<void> {
    this.#file ??= await openUnnamed();
    for (const bucket of this.#buckets.filter(({ lines }) => lines.length > 0)) {
      const bytes = Buffer.from(`[${bucket.lines}]`);
      await this.#file.appendFile(bytes);
      bucket.stored.push([this.#fileBytes, bytes.length]);
      bucket.lines = [];
      this.#fileBytes += bytes.length;
    }
    this.#bufferedBytes = 0;
  }
}

/** It has no name from the start, so that not even a kill leaves it behind. */
async function openUnnamed(): Promise<FileHandle> {
  const path = join(tmpdir(), `skald-audit-${randomUUID()}`);
  const file = await open(path, "ax+", 0o600);
  await unlink(path);
  return file;
}
