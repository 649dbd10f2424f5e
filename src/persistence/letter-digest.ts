// A sum that stands for a set of dead letters, so that a checkpoint stays small however many there are.

import { hash } from "node:crypto";
import type { DeadLetter } from "../core/protocol.js";

export interface LetterDigest {
  readonly format: number;
  readonly sum: number;
}

const digestFormat = 1;
const hashBytes = 6;
const modulus = 2 ** (8 * hashBytes);

/** Each owner raises the letter of an unreadable saga under the same id, so the time is needed to count them apart. */
export function hashOfLetter({ letterId, at }: DeadLetter): number {
  return hash("sha256", `${letterId}\n${at}`, "buffer").readUIntLE(0, hashBytes);
}

export function sumOf(hashes: readonly number[]): number {
  return hashes.reduce((sum, hashed) => (sum + hashed) % modulus, 0);
}

export function digestOf(sum: number): LetterDigest {
  return { format: digestFormat, sum };
}

/** One of another format counts as none. That loses nothing, since the journals are then compared. */
export function sumIn(digest: LetterDigest | undefined): number | undefined {
  return digest?.format === digestFormat ? digest.sum : undefined;
}
