// A subscriber that hears of every saga that gets stuck. Its table has no unique key, so a repeat is on record.
import { setTimeout as sleep } from "node:timers/promises";
import { query } from "../../dist/bookstore/sql.js";
import { isNotice } from "../../dist/core/protocol.js";
import { subscriber } from "../../dist/index.js";

/** A letter that the archive has lost is repeated there by the second review at the latest. */
const patienceMs = 90_000;
const database = { name: "pager", format: 1, create: (tx) => query(tx, "CREATE TABLE pages (letter TEXT NOT NULL)") };

export async function pagerParticipant({ databases }) {
  const run = async ({ letter, tx }) => void (await query(tx, "INSERT INTO pages VALUES (?)", letter.letterId));
  return subscriber("pager", await databases.store(database)).onStuck("*", { from: "oldest", run });
}

/** Waits a while for the pages that these dead letters call for. A restore excuses none: it takes all streams back together. */
export async function readPages({ databases }, letters) {
  const due = letters.filter((letter) => letter.next === "operator" && !isNotice(letter));
  for (const giveUpAt = Date.now() + patienceMs; ; await sleep(250)) {
    const rows = await databases.transaction(database, (tx) => query(tx, "SELECT letter FROM pages"));
    const paged = rows.map(({ letter }) => letter);
    const heard = new Set(paged);
    if (due.every(({ letterId }) => heard.has(letterId)) || Date.now() > giveUpAt) return { due, paged };
  }
}

export function pageFaults({ due, paged }) {
  const lastHeardAt = new Map(paged.map((letterId, index) => [letterId, index]));
  const twice = paged.filter((letterId, index) => lastHeardAt.get(letterId) > index);
  const never = due.filter(({ letterId }) => !lastHeardAt.has(letterId));
  return [
    ...twice.map((letterId) => `the pager heard twice of letter ${letterId}`),
    ...never.map(({ id }) => `the pager never heard that ${id} was stuck`),
  ];
}
