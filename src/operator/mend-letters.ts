// What operators do to dead letters that no saga's own request can close.
import type { EventLetter } from "../choreography/event-type.js";
import type { LetterRemedy } from "../choreography/streams/letter-actions.js";
import type { StoredEventLetter } from "../choreography/streams/letters.js";
import type { Author } from "../core/inputs.js";
import { checkName } from "../core/names.js";
import type { DeadLetter } from "../core/protocol.js";
import type { Bus } from "../transport/bus.js";
import { ask } from "../transport/wire.js";
import { counted } from "./words.js";

const notRetriedInBulk: Partial<Record<EventLetter["cause"], string>> = {
  tooOld: "Such an event may have been handled already: check each, and retry it by its id.",
  missed: "These can only be discarded.",
  lost: "These can only be discarded, which lets their subscriptions go on.",
};
const answerWithinMs = 10_000;

/** Which of these letters of events a bulk action takes, and a line for each kind that it leaves. */
export function planEventLetters(
  found: readonly StoredEventLetter[],
  action: LetterRemedy["action"],
): { chosen: StoredEventLetter[]; leftAlone: string[] } {
  const unfit = action === "retry" ? notRetriedInBulk : {};
  const leftAlone = Object.entries(unfit).flatMap(([cause, why]) => {
    const count = found.filter(({ letter }) => letter.cause === cause).length;
    return count > 0 ? `Left alone: ${counted(count, `${cause} letter`)}. ${why}` : [];
  });
  return { chosen: found.filter(({ letter }) => !Object.hasOwn(unfit, letter.cause)), leftAlone };
}

export function goneWords(count: number): string {
  return `Left alone: ${counted(count, "letter")} that had been retried or discarded since the preview.`;
}

/** Closes the letters of a late outside effect or of a restored database. */
export async function closeNotices(
  bus: Bus,
  saga: string,
  request: Author & { readonly id: string; readonly step?: string },
): Promise<DeadLetter[]> {
  const subject = bus.subjects.close(checkName(saga, "the saga's name"));
  return (await ask<{ letters: DeadLetter[] }>(bus, subject, request, answerWithinMs)).letters;
}
