// A broker's disk, and what can happen to it.
import { execFileSync } from "node:child_process";
import { cpSync, mkdirSync, readdirSync, readFileSync, rmSync, statfsSync, writeFileSync } from "node:fs";
import { join } from "node:path";

/** Only root may mount a file system, and only one of its own can be filled without harm to anything else. */
export const canFill = process.getuid?.() === 0;
const roomy = "50%";

const damages = [
  (bytes) => bytes.subarray(0, Math.floor(bytes.length * 0.7)),
  (bytes) => bytes.subarray(0, 0),
  (bytes) => bytes.fill(bytes[bytes.length >> 1] ^ 1, bytes.length >> 1, (bytes.length >> 1) + 1),
];

export class Disk {
  #store;
  #backup;

  constructor(folder) {
    this.folder = folder;
    this.#store = join(folder, "jetstream");
    this.#backup = `${folder}.backup`;
    mkdirSync(folder, { recursive: true });
    if (canFill) execFileSync("mount", ["-t", "tmpfs", "-o", `size=${roomy}`, "tmpfs", folder]);
  }

  /** Shrinks the file system to what it holds. The broker must be frozen, or it may have written more by then. */
  fill() {
    const { blocks, bfree, bsize } = statfsSync(this.folder);
    this.#resize((blocks - bfree) * bsize + 16 * bsize);
  }

  makeRoom() {
    this.#resize(roomy);
  }

  /** Cuts short, empties or flips one bit of about half of the files in which the streams keep their messages. */
  damage(random) {
    const names = readdirSync(this.#store, { recursive: true }).filter((name) =>
      /streams\/.*\/msgs\/\d+\.blk$/.test(name),
    );
    for (const path of names.map((name) => join(this.#store, name))) {
      const bytes = readFileSync(path);
      if (bytes.length > 0 && random.chance(0.5)) writeFileSync(path, random.pick(damages)(bytes));
    }
  }

  wipe() {
    rmSync(this.#store, { recursive: true, force: true });
  }

  backUp() {
    cpSync(this.#store, this.#backup, { recursive: true });
  }

  restore() {
    this.wipe();
    cpSync(this.#backup, this.#store, { recursive: true });
    rmSync(this.#backup, { recursive: true });
  }

  /** With `keep`, its files stay beside the folder. */
  close({ keep }) {
    if (!canFill) return;
    if (keep) cpSync(this.folder, `${this.folder}.kept`, { recursive: true });
    execFileSync("umount", ["-l", this.folder]);
  }

  #resize(size) {
    execFileSync("mount", ["-o", `remount,size=${size}`, this.folder]);
  }
}
