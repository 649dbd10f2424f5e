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
