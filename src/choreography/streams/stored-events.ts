// An event's bytes as its stream holds them.

import { SkaldError } from "../../core/errors.js";
import type { Bus } from "../../transport/bus.js";
import { asBuffer, type StoredMessage } from "../../transport/jetstream/api.js";
import { readMessage } from "../../transport/jetstream/checked-reads.js";
import { keyIdOf, unlessAltered } from "../../transport/keys.js";
import { eventStream } from "./streams.js";

export function encryptEvent(bus: Bus, type: string, clear: Uint8Array): Uint8Array {
  return bus.keys.encrypt(clear, `an event ${type}`);
}

/** Throws `MissingKey`. One that was altered stays as it is, and so is as unreadable as any other that is malformed. */
export function decryptEvent(bus: Bus, type: string, stored: Uint8Array): Buffer {
  return asBuffer(unlessAltered(() => bus.keys.decrypt(stored, `an event ${type}`)) ?? stored);
}

export function typeOf({ subject }: StoredMessage): string {
  return subject.slice(subject.lastIndexOf(".") + 1);
}

/** For one that has no keys. Where only participants run, the newest event is all that says whether there are any. */
export async function requireClearEvents(bus: Bus): Promise<void> {
  const stream = eventStream(bus, "events");
  const newest = await readMessage(bus, stream, { last_by_subj: bus.subjects.event("*") }).catch(() => undefined);
  const keyId = newest && keyIdOf(newest.data);
  if (keyId) throw new SkaldError("invalid", bus.keys.lack(stream, keyId));
}
