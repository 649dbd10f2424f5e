// Load with no saga: a parcel is posted through an outbox, sorted by one subscriber, and delivered by another.
import { setTimeout as sleep } from "node:timers/promises";
import { z } from "zod";
import { query } from "../../dist/bookstore/sql.js";
import { event, subscriber } from "../../dist/index.js";

const Parcel = z.object({ parcel: z.int() });
const ParcelPosted = event("ParcelPosted", Parcel);
const ParcelSorted = event("ParcelSorted", Parcel);
const stages = ["counter", "depot", "van"];
const postEveryMs = 100;
/** Longer than a subscriber takes to notice a loss, be let go on, and get the publishers' copies. */
const patienceMs = 90_000;

/** The tables have no unique key, so each repeat that gets through is on record. */
const databases = Object.fromEntries(
  stages.map((name) => [
    name,
    { name, format: 1, create: (tx) => query(tx, "CREATE TABLE parcels (parcel INTEGER NOT NULL)") },
  ]),
);

const enter = (tx, parcel) => query(tx, "INSERT INTO parcels VALUES (?)", parcel);
const open = async (shop, name) => subscriber(name, await shop.databases.store(databases[name]));

/** The counter is served with no outbox declared: its rows come from the customers' process. */
export async function parcelParticipants(shop) {
  const [counter, depot, van] = await Promise.all(stages.map((name) => open(shop, name)));
  depot.on(ParcelPosted, {
    publishes: [ParcelSorted],
    async run({ data, tx, publish }) {
      await enter(tx, data.parcel);
      publish(ParcelSorted, data);
    },
  });
  van.on(ParcelSorted, { run: ({ data, tx }) => enter(tx, data.parcel) });
  return [counter, depot, van];
}

export async function postParcels(shop, isOver) {
  const outbox = (await open(shop, "counter")).outbox({ publishes: [ParcelPosted] });
  for (let parcel = 1; !isOver(); parcel++) {
    const posting = outbox.transaction(async ({ tx, publish }) => {
      await enter(tx, parcel);
      publish(ParcelPosted, { parcel });
    });
    // The database may be away. The counter's own table says whether the parcel was taken.
    await Promise.all([posting.catch(() => {}), sleep(postEveryMs)]);
  }
}

/** Waits while parcels still arrive, and returns each stage's. */
export async function readParcels(shop) {
  const read = (name) => shop.databases.transaction(databases[name], (tx) => query(tx, "SELECT parcel FROM parcels"));
  for (let [delivered, movedAt] = [-1, Date.now()]; ; await sleep(500)) {
    const [counter, depot, van] = (await Promise.all(stages.map(read))).map((rows) => rows.map(({ parcel }) => parcel));
    if (van.length !== delivered) [delivered, movedAt] = [van.length, Date.now()];
    if (van.length >= counter.length || Date.now() - movedAt > patienceMs) return { counter, depot, van };
  }
}

/** Every parcel that was posted is at each later stage exactly once, whatever the broker has lost. */
export function* parcelFaults({ counter, ...later }) {
  const posted = new Set(counter);
  for (const [stage, parcels] of Object.entries(later)) {
    const counts = new Map(counter.map((parcel) => [parcel, 0]));
    for (const parcel of parcels) counts.set(parcel, (counts.get(parcel) ?? 0) + 1);
    for (const [parcel, count] of counts) {
      if (count !== Number(posted.has(parcel))) yield `parcel ${parcel} reached the ${stage} ${count} times`;
    }
  }
}
