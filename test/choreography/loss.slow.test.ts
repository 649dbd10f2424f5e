// Whatever the broker loses of events is healed from the participants' databases, or stops its subscription visibly.
import { cpSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import BetterSqlite from "better-sqlite3";
import { beforeAll, expect, test } from "vitest";
import { readFlows } from "../../src/choreography/streams/flows.js";
import { mendEventLetter } from "../../src/choreography/streams/letter-actions.js";
import { trimEvents } from "../../src/choreography/streams/trim.js";
import { memory, sqlite, subscriber } from "../../src/index.js";
import { listEventLetters, listLetterActions } from "../../src/operator/events.js";
import { checkHealth } from "../../src/operator/health.js";
import { api } from "../../src/transport/jetstream/api.js";
import { describeStores } from "../participants/backends.js";
import { capturedLogger } from "../participants/fixtures.js";
import { type Broker, startBroker, tempDir, until } from "../support/index.js";
import { Echoed, envelope, Rang, worldOn } from "./fixtures.js";

let broker: Broker;
beforeAll(async () => {
  broker = await startBroker();
});

const discard = { action: "discard", by: "ops", reason: "looked into it" };

/** A subscriber that has handled event 1 and gone away, and a publisher that is served. */
async function scene(on = broker, { store = memory(), publisher = memory(), handler = {} } = {}) {
  const { lines, logger } = capturedLogger();
  const world = await worldOn(on, { logger });
  const heard = [];
  const ear = subscriber("ear", store).on(Rang, { run: ({ data }) => heard.push(data.n), ...handler });
  const bell = subscriber("bell", publisher);
  const outbox = bell.outbox({ publishes: [Rang] });
  const ring = async (...numbers) => {
    await outbox.transaction(({ publish }) => numbers.map((n) => publish(Rang, { n })));
    await until("an empty outbox", async () => (await publisher.events.backlog()).length === 0);
  };
  const [listening, ringing] = await Promise.all([world.serve([ear]), world.serve([bell])]);
  await ring(1);
  await listening.handled(1);
  await listening.stop();
  const call = (verb, role, rest = "", body) => api(world.bus, `${verb}.${world.stream(role)}${rest}`, body);
  const hears = (...numbers) => expect.poll(() => heard.toSorted(), { timeout: 30_000 }).toEqual(numbers);

  /** The subscriber comes back, stops with a letter, and goes on once that is discarded. */
  async function stopsFor(what) {
    await world.serve([ear]);
    const [stored] = await world.letters(1);
    expect(stored.letter).toMatchObject({ participant: "ear", cause: "lost", message: expect.stringContaining(what) });
    await until("the error", () => lines.some(({ level, cause }) => level === 50 && cause === "lost"));
    await world.send(envelope(9));
    expect((await checkHealth(world.bus)).problems).toContain("1 dead letter of events: see skald dead-letters");
    expect(heard).not.toContain(9);
    await expect(mendEventLetter(world.bus, stored, { action: "retry", by: "ops" })).rejects.toThrow("discarded");
    await mendEventLetter(world.bus, stored, discard);
  }
  return { ...world, ear, bell, ringing, heard, ring, call, hears, stopsFor };
}

describeStores((open) => {
  test("events that are purged while their subscriber is away stop it, and their publisher sends them again", async () => {
    const [{ store }, { store: publisher }] = [await open(), await open()];
    const world = await scene(broker, { store, publisher });
    await world.ring(2, 3);
    await world.call("STREAM.PURGE", "events");
    expect((await checkHealth(world.bus)).problems).toEqual([expect.stringContaining("has lost events before ear")]);
    await world.stopsFor("has lost messages 2 to 3");
    await world.hears(1, 2, 3, 9);
    const scope = { source: "bell", namespace: world.bus.subjects.namespace };
    await until("no copies", async () => (await publisher.events.witness.copiesOutside(scope, 0, 0, 1)).length === 0);
    expect((await checkHealth(world.bus)).problems).toEqual([]);
  });

  test("retries, dead letters, actions and flows that are deleted come back", async () => {
    const { store } = await open();
    let mended = false;
    const heard = [];
    const run = ({ data: { n } }) => {
      if (n > 1 && !mended) throw new Error("deaf");
      heard.push(n);
    };
    const world = await scene(broker, { store, handler: { run } });
    const running = await world.serve([world.ear]);
    for (const body of [envelope(2), envelope(3, { data: {} }), envelope(4, { data: {} })]) await world.send(body);
    const [first, second] = await world.letters(2);
    await mendEventLetter(world.bus, first, discard);
    const scope = { source: "ear", namespace: world.bus.subjects.namespace, kind: "action" };
    await until("the action's note", async () => (await store.events.witness.notesAfter(scope, "", 1)).length);
    await running.stop();
    for (const role of ["eventretries", "eventletters", "eventactions", "eventflows"]) {
      await expect(world.call("STREAM.PURGE", role)).rejects.toThrow("purge not permitted");
      await world.call("STREAM.DELETE", role);
    }
    mended = true;
    await world.serve([world.ear]);
    await until("the retry", () => heard.includes(2));
    expect((await world.letters(1))[0]).toMatchObject({ letter: second.letter, body: second.body });
    await until("the action", async () => (await listLetterActions(world.bus)).length);
    expect(await listLetterActions(world.bus)).toMatchObject([{ ...discard, letter: first.letter }]);
    await until("the flows", async () => (await readFlows(world.bus)).length === 2);
  });
});

test("a stream that is deleted and filled again past the old position is not taken for the old one", async () => {
  const world = await scene();
  await world.ring(2);
  await world.call("STREAM.DELETE", "events");
  await world.ring(3, 4);
  await world.stopsFor("was deleted and made again");
  await world.hears(1, 2, 3, 4, 9);
});

test.each([
  ["deleted", () => {}],
  ["ahead of what was handled", (make) => make({ deliver_policy: "new" })],
])("a consumer that is %s skips nothing, also for a subscription from now", async (_, replace) => {
  const world = await scene(broker, { handler: { from: "now" } });
  await world.call("CONSUMER.DELETE", "events", ".ear=Rang");
  // Enough to be read through a consumer, among events of another type.
  for (let n = 2; n <= 7; n++) await Promise.all([world.send(envelope(n)), world.send(envelope(-n), Echoed)]);
  const config = { durable_name: "ear=Rang", filter_subject: world.bus.subjects.event("Rang"), ack_policy: "explicit" };
  const stream_name = world.stream("events");
  await replace((more) =>
    world.call("CONSUMER.CREATE", "events", ".ear=Rang", { stream_name, config: { ...config, ...more } }),
  );
  await world.serve([world.ear]);
  await world.hears(1, 2, 3, 4, 5, 6, 7);
  await world.letters(0);
});

test("a trim is no loss, and one that passes a deleted consumer is", async () => {
  const world = await scene();
  await world.send(envelope(2), Echoed);
  expect(await trimEvents(world.bus, Infinity)).toEqual(["ear=Rang"]);
  const running = await world.serve([world.ear]);
  await until("an empty stream", async () => (await trimEvents(world.bus, Infinity)).length === 0);
  await running.stop();
  expect([await listEventLetters(world.bus), (await world.state("events")).messages]).toEqual([[], 0]);
  await world.call("CONSUMER.DELETE", "events", ".ear=Rang");
  await world.send(envelope(3));
  await trimEvents(world.bus, Infinity);
  await world.stopsFor("has lost messages 3 to 3");
});

async function whileDown(own: Broker, world, change) {
  await own.stop();
  await until("the connection to drop", () => !world.bus.connected);
  change(join(own.dataDir, "jetstream"));
  await own.restart();
  await until("the connection", () => world.bus.connected);
}

test("a broker that is restored from a backup gets its events again, and a subscriber that was further stops", async () => {
  const own = await startBroker();
  const world = await scene(own);
  const backup = tempDir();
  await whileDown(own, world, (folder) => cpSync(folder, backup, { recursive: true }));
  const running = await world.serve([world.ear]);
  await world.ring(2);
  await running.handled(1);
  await running.stop();
  await world.ring(3);
  await whileDown(own, world, (folder) => {
    rmSync(folder, { recursive: true });
    cpSync(backup, folder, { recursive: true });
  });
  await world.send(envelope(4));
  await world.send(envelope(5));
  await world.stopsFor("has gone back");
  await world.hears(1, 2, 3, 4, 5, 9);
});

test("one flipped bit stops the subscriber, and the events that it cost are sent again", async () => {
  const own = await startBroker();
  const world = await scene(own);
  await world.ring(2);
  await world.send(envelope(-1, { correlationId: "flip-here" }), Echoed);
  await world.ring(3, 4);
  await whileDown(own, world, (folder) => {
    const block = readdirSync(folder, { recursive: true }).find((path) => /_events.msgs.1\.blk$/.test(path));
    const bytes = readFileSync(join(folder, block));
    bytes[bytes.indexOf("flip-here")] ^= 1;
    writeFileSync(join(folder, block), bytes);
  });
  await world.stopsFor(world.stream("events"));
  await world.hears(1, 2, 3, 4, 9);
});

test("a subscriber whose own database has gone back stops, and repeats no effect", async () => {
  const db = new BetterSqlite(":memory:");
  const world = await scene(broker, { store: sqlite(db) });
  const backup = new BetterSqlite(db.serialize());
  const running = await world.serve([world.ear]);
  await world.ring(2);
  await running.handled(1);
  await running.stop();
  await world.serve([subscriber("ear", sqlite(backup)).on(Rang, { run: ({ data }) => world.heard.push(data.n) })]);
  const [stored] = await world.letters(1);
  expect(stored.letter.message).toContain("database has gone back");
  await mendEventLetter(world.bus, stored, discard);
  await world.ring(3);
  await world.hears(1, 2, 3);
});
