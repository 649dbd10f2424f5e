import { saga } from "skald-sagas";
import { expect, test } from "vitest";
import { z } from "zod";
import { followEvents } from "../../src/operator/follow.js";
import { readJournal } from "../../src/operator/journal.js";
import { wholeRecord } from "../../src/persistence/log/records.js";
import { cleanUp, until } from "../support/index.js";
import { openMarket, order } from "./market.js";

const parked = saga("parked", { version: 1, input: z.object({}) })
  .sleep("nap", "1d")
  .returns();

test("each new event comes once, through copies of journals and a restart of the broker", async () => {
  const world = await openMarket({ partitions: 1, sagas: [order, parked] });
  const { bus, client, engine } = world;
  await client.start(parked, { id: "before", input: {} });
  const seen = [];
  const gaps = [];
  const stop = new AbortController();
  await new Promise((onReady) => {
    const follower = { onReady, onEvents: (events) => seen.push(...events), onGap: (gap) => gaps.push(gap) };
    const following = followEvents(bus, follower, stop.signal);
    cleanUp(() => Promise.all([stop.abort(), following]));
  });
  await client.start(parked, { id: "after", input: {} });
  await world.run("order", ["first"]);
  const { store } = engine.ownership.owned.get(0);
  await until("the letter", () => seen.some(({ type }) => type === "letterSent"));
  await Promise.all([...store.entries.values()].map((entry) => store.log.append(wholeRecord(entry))));
  await world.broker.restart();
  await world.run("order", ["second"], { decline: true });
  await until("the last event", () => seen.at(-1).type === "ended");

  const journals = [];
  for (const [saga, id] of [
    ["parked", "after"],
    ["order", "first"],
    ["order", "second"],
  ]) {
    journals.push(...(await readJournal(bus, saga, id)).events.map((event) => ({ saga, id, ...event })));
  }
  expect([seen, gaps]).toEqual([journals, []]);
});
