import type { DeadLetter } from "./protocol.js";

/**
 * A journal's letter as others get it. The journal numbers its letters, and one that is restored from a backup gives the
 * same numbers out again. So the id that readers tell repeats by also has the time at which the letter was raised.
 */
export function asPublished(letter: DeadLetter): DeadLetter {
  return { ...letter, letterId: `${letter.letterId}-${Math.floor(letter.at).toString(36)}` };
}
