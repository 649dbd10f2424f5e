// The stream of dead letters. A letter may be stored twice: readers tell by `letterId`.

import { sagaKey } from "../core/names.js";
import { type DeadLetter, isNotice } from "../core/protocol.js";
import type { Bus } from "../transport/bus.js";
import { encode } from "../transport/codec.js";
import { manage, type Stored, store } from "../transport/jetstream/api.js";
import { readMessage } from "../transport/jetstream/checked-reads.js";
import { readStream } from "../transport/jetstream/read-stream.js";
import { streamName } from "./namespace.js";
import { fieldsOf } from "./stored-message.js";

const letterFormat = 1;

export interface StoredLetter {
  readonly seq: number;
  readonly letter: DeadLetter;
}

export function storeLetter(
  bus: Bus,
  letter: DeadLetter,
  subject = bus.subjects.deadLetter(letter.saga),
): Promise<number> {
  return store(bus, subject, encode({ format: letterFormat, ...letter }, "json"));
}

/** Someone else's message in the stream is no letter. */
export function unpackLetter({ seq, data }: Stored): DeadLetter | undefined {
  return fieldsOf(data, letterFormat, `dead letter ${seq}`) as DeadLetter | undefined;
}

/** Yields the letters stored so far, oldest first. */
export async function* readLetters(bus: Bus, signal?: AbortSignal): AsyncGenerator<StoredLetter[]> {
  const stream = streamName(bus, "deadletters");
  const last = await readMessage(bus, stream, { last_by_subj: bus.subjects.deadLetter("*") });
  for await (const chunk of readStream(bus, stream, { to: last?.seq ?? 0, signal })) {
    yield chunk.flatMap((stored) => {
      const letter = stored.subject.startsWith(bus.subjects.deadLetter("*").slice(0, -1)) && unpackLetter(stored);
      return letter ? { seq: stored.seq, letter } : [];
    });
  }
}

/** Deletes the letters of these sagas, apart from notices. Those that release 0.1 stored quote what was thrown. */
export async function deleteLettersOf(bus: Bus, sagaKeys: ReadonlySet<string>): Promise<void> {
  for await (const chunk of readLetters(bus)) {
    for (const { seq, letter } of chunk) {
      if (sagaKeys.has(sagaKey(letter.saga, letter.id)) && !isNotice(letter)) await deleteLetter(bus, seq);
    }
  }
}

export function deleteLetter(bus: Bus, seq: number): Promise<boolean> {
  return manage(bus, ({ streams }) => streams.deleteMessage(streamName(bus, "deadletters"), seq, false));
}
