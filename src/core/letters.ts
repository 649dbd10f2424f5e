import type { SagaEvent } from "./events.js";
import { replay } from "./evolve.js";
import type { DeadLetter } from "./protocol.js";

/**
 * A journal's letter as others get it. The journal numbers its letters, and one that is restored from a backup gives the
 * same numbers out again. So the id that readers tell repeats by also has the time at which the letter was raised.
 */
export function asPublished(letter: DeadLetter): DeadLetter {
  return { ...letter, letterId: `${letter.letterId}-${Math.floor(letter.at).toString(36)}` };
}

/** The forms in which the stream may have a journal's letter. Releases up to 0.4 stored it under the journal's own id. */
export function storedForms(letter: DeadLetter): DeadLetter[] {
  return [asPublished(letter), letter];
}

/** Every letter that a journal has raised, whether it has been sent or not. */
export function lettersRaised(saga: string, id: string, events: readonly SagaEvent[]): readonly DeadLetter[] {
  const neverSent = events.filter(({ type }) => type !== "letterSent");
  return replay(saga, id, neverSent).unsentLetters;
}
