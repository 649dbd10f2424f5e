import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";

/** What a disk can do to a stopped broker's files. */
export const harms = {
  truncate: (bytes) => bytes.subarray(0, Math.floor(bytes.length * 0.6)),
  empty: (bytes) => bytes.subarray(0, 0),
  flip: (bytes) => bytes.map((byte, index) => (index === bytes.length >> 1 ? byte ^ 1 : byte)),
};

/** Harms the message files of the streams whose names match, and returns how many there were. */
export function damage(dataDir, streams, harm) {
  const pattern = new RegExp(`skald_(${streams}).msgs.*\\.blk$`);
  const files = readdirSync(dataDir, { recursive: true }).filter((name) => pattern.test(name));
  for (const name of files) writeFileSync(join(dataDir, name), harms[harm](readFileSync(join(dataDir, name))));
  return files.length;
}

/** Changes the block of a stream that has this text, and is given where the text is. */
export function harmAt(dataDir, stream, text, harm) {
  const path = readdirSync(dataDir, { recursive: true })
    .filter((name) => name.includes(`/${stream}/msgs/`) && name.endsWith(".blk"))
    .map((name) => join(dataDir, name))
    .find((each) => readFileSync(each).includes(text));
  const bytes = readFileSync(path);
  writeFileSync(path, harm(bytes, bytes.indexOf(text)));
}

export const flipAt = (bytes, at) => bytes.fill(bytes[at + 8] ^ 1, at + 8, at + 9);
export const cutAt = (bytes, at) => bytes.subarray(0, at);
