import { mkdirSync } from "node:fs";
import { join } from "node:path";
import Database from "libsql";
import { SkaldError } from "../../core/errors.js";

/**
 * Keeps a second nats-server off the same files, and returns the function that lets go. Node has no file locks, so this
 * borrows SQLite's: the operating system drops it when the process dies, and it can never be left stale.
 */
export function lockFolder(folder: string): () => void {
  mkdirSync(folder, { recursive: true });
  const lock = new Database(join(folder, "dev.lock"), { timeout: 0 });
  try {
    lock.exec("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE");
  } catch (error) {
    lock.close();
    if ((error as { code?: string }).code !== "SQLITE_BUSY") throw error;
    throw new SkaldError("conflict", `another skald dev is using ${folder}: stop it, or give this one another --data`);
  }
  return () => void lock.close();
}
