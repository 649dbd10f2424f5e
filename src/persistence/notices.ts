// Notices are the dead letters that stay open until a person closes them: of a late effect, or of a restored database.
// They have a subject of their own beside their saga's, so that a check of health need not read every other letter.
// Nothing else records what they say, so the catalog keeps a second copy.

import { hash } from "node:crypto";
import type { DeadLetter } from "../core/protocol.js";
import type { Bus } from "../transport/bus.js";
import { Code, hasCode } from "../transport/jetstream/api.js";
import { walkStream } from "../transport/jetstream/checked-reads.js";
import { storeLetter, unpackLetter } from "./dead-letters.js";
import { streamName } from "./namespace.js";

export async function storeNotice(bus: Bus, letter: DeadLetter): Promise<void> {
  await storeLetter(bus, letter, bus.subjects.lateEffects());
  await storeLetter(bus, letter, bus.subjects.catalog(`late.${hash("sha256", letter.letterId)}`));
  if (!letter.closed) await storeLetter(bus, letter);
}

/** Oldest first. */
export async function readNotices(bus: Bus): Promise<DeadLetter[]> {
  const letters = new Map<string, DeadLetter>();
  const copies = { deadletters: bus.subjects.lateEffects(), catalog: bus.subjects.catalog("late.*") };
  for (const role of ["deadletters", "catalog"] as const) {
    try {
      for await (const found of walkStream(bus, streamName(bus, role), copies[role])) {
        const letter = unpackLetter(found);
        // A report that is repeated opens nothing again.
        if (letter && (letter.closed || !letters.has(letter.letterId))) letters.set(letter.letterId, letter);
      }
    } catch (error) {
      if (!hasCode(error, Code.noStream)) throw error;
    }
  }
  return [...letters.values()];
}
