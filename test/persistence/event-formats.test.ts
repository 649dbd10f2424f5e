// The samples were written once and are never regenerated: whatever a release has stored, the next must read.
import { readFileSync } from "node:fs";
import Database from "better-sqlite3";
import { expect, test } from "vitest";
import { readFlows } from "../../src/choreography/streams/flows.js";
import { mendEventLetter } from "../../src/choreography/streams/letter-actions.js";
import { retryEventLetter, storeEventLetter, unpackRetry } from "../../src/choreography/streams/letters.js";
import { sqlite, subscriber } from "../../src/index.js";
import { listEventLetters, listLetterActions, readEventTimeline } from "../../src/operator/events.js";
import { decode, encode } from "../../src/transport/codec.js";
import { api, store, streamInfo } from "../../src/transport/jetstream/api.js";
import { Keys } from "../../src/transport/keys.js";
import { answer } from "../../src/transport/wire.js";
import { Rang, worldOn } from "../choreography/fixtures.js";
import { startBroker, until } from "../support/index.js";

const sample = (name) => readFileSync(new URL(`samples/${name}`, import.meta.url), "utf8");

async function restored() {
  const world = await worldOn(await startBroker(), { namespace: "skald" });
  for (const { config, messages } of JSON.parse(sample("event-streams-1.json"))) {
    await api(world.bus, `STREAM.CREATE.${config.name}`, config);
    for (const { subject, hex } of messages) await store(world.bus, subject, Buffer.from(hex, "hex"));
  }
  return world;
}

function earOn(db, heard = []) {
  const ear = subscriber("ear", sqlite(db)).on(Rang, { run: ({ data }) => heard.push(data.n) });
  ear.outbox({ publishes: [Rang] });
  return ear;
}

test("the streams of format 1 are read as they were written", async () => {
  const { bus } = await restored();
  const { events, retrying, letters } = await readEventTimeline(bus, "c");
  expect(events).toMatchObject([1, 2, 3, 4].map((n) => ({ type: "Rang", source: "ear", hops: 0, data: { n } })));
  expect(letters).toMatchObject([{ participant: "ear", eventId: events[2].eventId, cause: "failed", message: "deaf" }]);
  expect(retrying).toEqual([{ participant: "ear", topic: "Rang", eventId: events[3].eventId }]);
  expect(await listLetterActions(bus, "ear")).toMatchObject([
    {
      action: "discard",
      by: "ops@host",
      reason: "a test order",
      letter: { cause: "failed" },
      event: { source: "bell" },
    },
  ]);
  expect((await readFlows(bus))[0].reactions).toEqual([
    { on: "Rang", publishes: [], starts: [] },
    { publishes: ["Rang"], starts: [{ saga: "permit", commands: ["desk.file"] }] },
  ]);
});

test("a participant goes on from tables of format 1: its rows, its horizon and its outbox", async () => {
  const { bus, serve } = await restored();
  const starts = [];
  bus.subscribe("skald.start.permit", (request) => starts.push(decode(request.data)) && answer(bus, request, {}));
  const heard = [];
  const running = await serve([earOn(new Database(":memory:").exec(sample("event-tables-1.sql")), heard)]);
  // Event 1 is behind the horizon, 2 has a row, 3 and 4 have failed so far, and 5 is in the outbox.
  await running.handled(5);
  await until("the start and the letter", () => starts.length > 0 && running.counted("deadLetters") > 0);
  const letters = await listEventLetters(bus);
  expect(letters.map(({ letter }) => letter.cause)).toEqual(["failed", "tooOld"]);
  await retryEventLetter(bus, letters[0]);
  await running.handled(6);
  expect([heard.sort(), starts[0]]).toEqual([[3, 4, 5], { id: "p1", input: { n: 6 }, ref: "r" }]);
});

test("a participant goes on from the witness's tables of format 1: its position, its letter and its copy", async () => {
  const { bus, serve, letters } = await worldOn(await startBroker(), { namespace: "skald" });
  const heard = [];
  // The broker is empty, so all that comes back comes from the sample.
  await serve([earOn(new Database(":memory:").exec(sample("witness-1.sql")), heard)]);
  const found = (await letters(2)).sort((a, b) => a.letter.cause.localeCompare(b.letter.cause));
  expect(found.map(({ letter }) => letter.cause)).toEqual(["invalid", "lost"]);
  expect(Buffer.from(found[0].body).toString()).toBe("{oops");
  await mendEventLetter(bus, found[1], { action: "discard", by: "ops" });
  await until("the copy and the retry", () => heard.length === 2);
  expect(heard.sort()).toEqual([1, 2]);
});

test("a full record of actions drops that participant's oldest, and refuses no operator", async () => {
  const { bus, serve, stream } = await worldOn(await startBroker());
  await serve([earOn(new Database(":memory:"))]);
  const { config } = await streamInfo(bus, stream("eventactions"));
  expect(config.max_msgs_per_subject).toBe(100_000);
  await api(bus, `STREAM.UPDATE.${config.name}`, { ...config, max_msgs_per_subject: 2 });
  for (const [n, participant] of ["eye", "ear", "ear", "ear"].entries()) {
    await storeEventLetter(bus, {
      letterId: "l",
      participant,
      topic: "Rang",
      cause: "missed",
      message: "",
      attempts: 0,
      at: 1,
    });
    const [stored] = await listEventLetters(bus);
    await expect(mendEventLetter(bus, stored, { action: "retry", by: "nobody" })).rejects.toThrow("only be discarded");
    await mendEventLetter(bus, stored, { action: "discard", by: `${n}` });
  }
  expect((await listLetterActions(bus)).map(({ by }) => by)).toEqual(["3", "2", "0"]);
});

test("an unknown format is refused in each place", async () => {
  const { bus, serve } = await restored();
  const newer = encode({ format: 2 });
  for (const subject of ["skald.event.letter.ear.id-1", "skald.event.flow.ear"]) await store(bus, subject, newer);
  await expect(listEventLetters(bus)).rejects.toThrow("has format 2");
  await store(bus, "skald.event.action.ear", newer);
  await expect(listLetterActions(bus)).rejects.toThrow("has format 2");
  await expect(readFlows(bus)).rejects.toThrow("has format 2");
  expect(() => unpackRetry({ keys: Keys.none }, newer)).toThrow("has format 2");
  const db = new Database(":memory:").exec(sample("event-tables-1.sql"));
  db.exec("UPDATE skald_format SET version = 2 WHERE name = 'events'");
  await expect(serve([earOn(db)])).rejects.toThrow("events has format 2");
  db.exec("BEGIN");
  const join = () =>
    earOn(db)
      .outbox({ publishes: [Rang] })
      .join(db, ({ publish }) => publish(Rang, { n: 1 }));
  expect(join).toThrow("an outbox of format 2");
});
