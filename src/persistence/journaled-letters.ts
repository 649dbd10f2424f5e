// Finds the dead letters that one partition's journals have raised. It reads every journal, so it is slow.

import { erasureIn } from "../core/erasure.js";
import type { SagaEvent } from "../core/events.js";
import { lettersRaised } from "../core/letters.js";
import { splitSagaKey } from "../core/names.js";
import type { DeadLetter } from "../core/protocol.js";
import { inBackground } from "../runtime/background.js";
import { eventsIn } from "./journal.js";
import { entryFrom, type StoredSaga } from "./log/records.js";
import { unreadable } from "./lost-sagas.js";
import type { PartitionStore } from "./partition-store.js";

/** Yields those that should still be kept, and that `isMissing`. */
export async function* findRaisedLetters(
  store: PartitionStore,
  isMissing: (letter: DeadLetter) => boolean,
): AsyncGenerator<DeadLetter> {
  const { entries, archive, log } = store;
  const missingFrom = (entry: StoredSaga): DeadLetter[] =>
    raisedBy(entry).filter((letter) => (!entry.ended || archive.index.window.mustKeep(letter.at)) && isMissing(letter));
  // The log comes first, since a saga that leaves it meanwhile is in the archive by then.
  for await (const entry of inBackground(entries.values(), log.signal)) yield* missingFrom(entry);
  for await (const entry of inBackground(archivedSagas(store), log.signal)) {
    if (missingFrom(entry).length === 0) continue;
    // Only a look-up knows of an erasure that left the page as it was.
    const latest = await archive.index.find(entry.key);
    if (latest) yield* missingFrom(latest);
  }
}

async function* archivedSagas({ archive, log }: PartitionStore): AsyncGenerator<StoredSaga> {
  for await (const { records } of archive.index.pages(log.checkpoint.archive)) yield* records.map(entryFrom);
}

/** An erasure deletes a saga's letters for good. */
function raisedBy(entry: StoredSaga): readonly DeadLetter[] {
  const { saga, id } = splitSagaKey(entry.key);
  let events: SagaEvent[];
  try {
    events = eventsIn(entry.journal);
  } catch {
    // Such a saga is shown as lost, and has no letter of its own to restore.
    return [];
  }
  // Few journals have a letter, and only those are replayed.
  if (!events.some(({ type }) => type === "letterRaised") || erasureIn(events)) return [];
  return unreadable(entry) === undefined ? lettersRaised(saga, id, events) : [];
}
