import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import Libsql from "libsql";
import { beforeAll, expect, test, vi } from "vitest";
import { z } from "zod";
import { Dispatcher } from "../../src/choreography/dispatcher.js";
import { mendEventLetter } from "../../src/choreography/streams/letter-actions.js";
import { retryEventLetter } from "../../src/choreography/streams/letters.js";
import { trimEvents } from "../../src/choreography/streams/trim.js";
import { Verifier } from "../../src/choreography/witness/verifier.js";
import { event, memory, sqlite, startParticipants, subscriber } from "../../src/index.js";
import { serving } from "../../src/participants/implement.js";
import { within } from "../../src/runtime/maybe-promise.js";
import { api } from "../../src/transport/jetstream/api.js";
import { describeStores, openSqlite } from "../participants/backends.js";
import { crashAt } from "../participants/fixtures.js";
import { type Broker, cleanUp, startBroker, startCluster, tempDir, until } from "../support/index.js";
import { Echoed, envelope, Rang, worldOn } from "./fixtures.js";

let broker: Broker;
beforeAll(async () => {
  broker = await startBroker();
});

const noting = (heard, name = "ear") => subscriber(name, memory()).on(Rang, { run: ({ data }) => heard.push(data.n) });

describeStores((open) => {
  const ear = (database, store = database.store) =>
    subscriber("ear", store).on(Rang, { run: ({ data, tx }) => database.write(tx, `${data.n}`) });

  test("copies of an event, shared among replicas, have one effect", async () => {
    const database = await open();
    const world = await worldOn(broker);
    const replicas = await Promise.all([
      world.serve([ear(database)]),
      world.serve([ear(database, database.replica())]),
    ]);
    const events = Array.from({ length: 20 }, (_, n) => envelope(n));
    await Promise.all(events.flatMap((each) => [each, each, each]).map(world.send));
    await until("all copies", () => replicas[0].counted("handled") + replicas[1].counted("handled") >= 60);
    expect((await database.effects()).sort()).toEqual(events.map(({ data }) => `${data.n}`).sort());
  });

  test("a copy that comes after its row was pruned waits for a person, and a newer event does not", async () => {
    const database = await open();
    const world = await worldOn(broker);
    const running = await world.serve([ear(database)], { keepRowsFor: "1h", pruneEvery: 30 });
    const [old, recent] = [envelope(1, { at: Date.now() - 7_200_000 }), envelope(2)];
    await Promise.all([old, recent].map(world.send));
    await running.handled(2);
    const { namespace } = world.bus.subjects;
    const { events, transaction } = database.store;
    const mark = { command: "ear.on.Rang", namespace, name: "horizon" };
    await until("the horizon", async () => (await transaction((tx) => events.readMark(tx, mark))) === old.at);
    await until("the old row to go", async () => (await events.raiseHorizon(mark.command, namespace, old.at)) === 0);
    await Promise.all([old, recent, envelope(3)].map(world.send));
    const [stored] = await world.letters(1);
    await running.handled(4);
    expect(stored.letter).toMatchObject({ cause: "tooOld", eventId: "e1" });
    expect((await database.effects()).sort()).toEqual(["1", "2", "3"]);
    await retryEventLetter(world.bus, stored);
    await until("the person's word", async () => (await database.effects()).length === 4);
  });

  test("the row of an outside call in doubt is pruned once its letter is discarded, and not before", async () => {
    const { store } = await open();
    const world = await worldOn(broker);
    const { namespace } = world.bus.subjects;
    const run = () => Promise.reject(new Error("no answer"));
    const caller = subscriber("ear", store).on(Rang, {
      outside: true,
      keyLifetime: "12h",
      from: "oldest",
      retryFor: 0,
      run,
    });
    await world.serve([caller], { keepRowsFor: "1h", pruneEvery: 30 });
    const at = Date.now() - 7_200_000;
    const events = [1, 2].map((n) => envelope(n, { at: at + n }));
    await Promise.all([...events, envelope(3, { at, data: {} })].map(world.send));
    for (const stored of await world.letters(3)) {
      if (stored.letter.eventId !== "e1") await mendEventLetter(world.bus, stored, { action: "discard", by: "ops" });
    }
    const mark = { command: "ear.on.Rang", namespace, name: "horizon" };
    await until(
      "the horizon",
      async () => (await store.transaction((tx) => store.events.readMark(tx, mark))) === at + 2,
    );
    await until("the row to go", async () => (await store.events.raiseHorizon(mark.command, namespace, at + 2)) === 0);
    const subscription = caller[serving].registry.subscriptions.get("Rang");
    const setbacks = await Promise.all(events.map((each) => subscription.deliver(each, { namespace })));
    expect(setbacks.map(({ cause }) => cause)).toEqual(["failed", "tooOld"]);
  });

  test("an outside handler is called again under one key, records once, and never trusts a stale key", async () => {
    const database = await open();
    const keys = [];
    const handler = {
      outside: true,
      from: "oldest",
      keyLifetime: 1000,
      run: ({ key }) => keys.push(key) && "called",
      record: ({ data, result, tx }) => database.write(tx, `${data.n} ${result}`),
    };
    const deliverTo = (given) => {
      const subscription = subscriber("ear", database.store)
        .on(Rang, given)
        [serving].registry.subscriptions.get("Rang");
      return (n, now, options) => subscription.deliver(envelope(n), { now: () => now, ...options });
    };
    const deliver = deliverTo(handler);
    for (const n of [1, 2]) expect(await deliver(n, 0, crashAt("afterCall"))).toMatchObject({ cause: "failed" });
    expect([await deliver(1, 999), await deliver(1, 5000)]).toEqual([undefined, undefined]);
    expect((await deliver(2, 1000)).message).toContain("may have forgotten this key");
    expect(await deliverTo({ ...handler, reconcile: () => "found" })(2, 1000)).toBeUndefined();
    expect([keys.length, new Set(keys).size, keys[2]]).toEqual([3, 2, keys[0]]);
    expect(await database.effects()).toEqual(["1 called", "2 found"]);
  });
});

test("events that keep failing hold up no other, become dead letters, and are retried for their subscriber alone", async () => {
  const world = await worldOn(broker);
  const [heard, overheard] = [[], []];
  let mended = false;
  const ear = subscriber("ear", memory()).on(Rang, {
    retryFor: 200,
    run({ data: { n } }) {
      if (n < 40 && !mended) throw new Error("deaf");
      heard.push(n);
    },
  });
  await world.serve([ear, noting(overheard, "neighbour")]);
  for (let n = 0; n <= 40; n++) await world.send(envelope(n));
  const letters = await world.letters(40);
  await until("the good event", () => heard.length > 0 && overheard.length === 41);
  expect(heard).toEqual([40]);
  expect(letters[0].letter).toMatchObject({
    participant: "ear",
    topic: "Rang",
    cause: "failed",
    message: expect.stringContaining("Error: deaf"),
  });
  mended = true;
  await Promise.all([...letters, letters[0]].map((letter) => retryEventLetter(world.bus, letter)));
  await until("an empty queue", async () => (await world.state("eventretries")).messages === 0);
  expect([heard.length, new Set(heard).size, overheard.length]).toEqual([41, 41, 41]);
  await world.letters(0);
});

test("an event whose key is too old for its provider is a dead letter at once", async () => {
  const world = await worldOn(broker);
  const run = () => Promise.reject(new Error("no answer"));
  await world.serve([subscriber("ear", memory()).on(Rang, { outside: true, from: "oldest", keyLifetime: 20, run })]);
  await world.send(envelope(1));
  expect((await world.letters(1))[0].letter.message).toContain("may have forgotten this key");
});

test("what cannot be read is a dead letter at once, with its cause and its bytes", async () => {
  const world = await worldOn(broker);
  const heard = [];
  await world.serve([noting(heard)]);
  const bad = [
    Buffer.from("{oops"),
    envelope(1, { format: 2 }),
    envelope(2, { data: { n: "2" } }),
    envelope(3, { at: 0 }),
  ];
  for (const body of [...bad, envelope(4)]) await world.send(body);
  const letters = await world.letters(4);
  for (const cause of ["not valid UTF-8 JSON", "has format 2", "Rang.n", "at must be"]) {
    expect(letters.find(({ letter }) => letter.message.includes(cause))?.letter).toMatchObject({
      cause: "invalid",
      attempts: 1,
    });
  }
  expect(letters.map(({ body }) => Buffer.from(body).toString())).toContain("{oops");
  await until("the good event", () => heard.includes(4));
});

test("a hung handler is given up, and a consumer that someone deletes is made again, with no effect repeated", async () => {
  const world = await worldOn(broker);
  const heard = [];
  const ear = subscriber("ear", memory()).on(Rang, {
    outside: true,
    keyLifetime: "12h",
    from: "oldest",
    retryFor: 0,
    run: ({ data }) => (data.n === 0 ? new Promise(() => {}) : heard.push(data.n)),
  });
  await world.serve([ear], { handlerTimeout: 300 });
  await Promise.all([envelope(0), envelope(1)].map(world.send));
  expect((await world.letters(1))[0].letter.message).toBe("the handler took more than 300 ms");
  await api(world.bus, `CONSUMER.DELETE.${world.stream("events")}.ear=Rang`);
  await world.send(envelope(2));
  await until("the next event", () => heard.includes(2));
  expect(heard).toEqual([1, 2]);
});

test("the largest event survives a retry and a dead letter, and a larger one is refused", async () => {
  const world = await worldOn(broker);
  const Wrote = event("Wrote", z.string());
  const ear = subscriber("ear", memory()).on(Wrote, { retryFor: 1, run: ({ data }) => Promise.reject(data.length) });
  const outbox = ear.outbox({ publishes: [Wrote] });
  await world.serve([ear]);
  // Each of these takes six bytes in the outbox's JSON.
  const write = (length) => outbox.transaction(({ publish }) => publish(Wrote, "\u0001".repeat(length)));
  await expect(write(262_140)).rejects.toMatchObject({ code: "tooLarge" });
  await write(262_139);
  expect((await world.letters(1))[0].letter).toMatchObject({
    cause: "failed",
    message: expect.stringContaining("262139"),
  });
});

test("a runaway chain stops at the hop limit, and each event names its cause", async () => {
  const world = await worldOn(broker);
  const answer = (type) => ({ publishes: [type], run: ({ data, publish }) => publish(type, { n: data.n + 1 }) });
  await world.serve([subscriber("wall", memory()).on(Rang, answer(Echoed)).on(Echoed, answer(Rang))]);
  await world.send(envelope(0));
  expect((await world.letters(1))[0].letter).toMatchObject({ cause: "hopLimit", correlationId: "c0" });
  const chain = [...new Map((await world.events()).map((each) => [each.eventId, each])).values()];
  expect(chain.map(({ hops }) => hops)).toEqual([...Array(18).keys()]);
  expect(chain.slice(1).map(({ causationId }) => causationId)).toEqual(
    chain.slice(0, -1).map(({ eventId }) => eventId),
  );
});

test("a subscriber does not trim an event that came before it had made its consumer", async () => {
  const world = await worldOn(broker);
  const heard = [];
  const ear = subscriber("ear", memory()).on(Rang, { from: "now", run: ({ data }) => heard.push(data.n) });
  const held = vi.spyOn(Verifier.prototype, "verify").mockResolvedValue(false);
  cleanUp(() => held.mockRestore());
  await world.serve([ear], { keepEventsFor: 0, pruneEvery: 10 });
  await world.send(envelope(1));
  // Only a trim searches the stream by sequence.
  const reads = [];
  world.bus.subscribe(`$JS.API.STREAM.MSG.GET.${world.stream("events")}`, (message) => reads.push(message));
  await until("some trims", async () => reads.length > 10 || (await world.state("events")).messages === 0);
  expect((await world.state("events")).messages).toBe(1);
  held.mockRestore();
  await until("the event, and then its trim", async () => heard.length && !(await world.state("events")).messages);
});

test("trimming keeps what an absent subscriber has not handled, and a full stream holds events in the outbox", async () => {
  const world = await worldOn(broker);
  const heard = [];
  const ear = noting(heard);
  const first = await world.serve([ear], { maxEventBytes: 4096 });
  await world.send(envelope(-1));
  await first.handled(1);
  await first.stop();

  const store = memory();
  const bell = subscriber("bell", store).on(Echoed, { run() {} });
  const outbox = bell.outbox({ publishes: [Rang] });
  await world.serve([bell]);
  await outbox.transaction(({ publish }) => Array.from({ length: 30 }, (_, n) => publish(Rang, { n })));
  await until("a full stream", async () => (await world.state("events")).bytes > 3800);
  await expect.poll(() => trimEvents(world.bus, Infinity), { timeout: 30_000 }).toEqual(["ear=Rang"]);
  expect([(await world.state("events")).first_seq, store.events.holdsMore(undefined, "bell", 0)]).toEqual([2, true]);

  await world.serve([ear]);
  await until("all events", () => heard.length === 31);
  await until(
    "a stream that can be emptied",
    async () => (await trimEvents(world.bus, Infinity)) && (await world.state("events")).messages === 0,
  );
});

test("a new subscription takes the stored events, unless it is from now", async () => {
  const world = await worldOn(broker);
  const [all, some] = [[], []];
  await world.serve([noting([], "first")]);
  await world.send(envelope(1));
  const sentAt = Date.now();
  await until("the clock to move", () => Date.now() > sentAt + 1);
  await world.serve([
    noting(all),
    subscriber("late", memory()).on(Rang, { from: "now", run: ({ data }) => some.push(data.n) }),
  ]);
  await world.send(envelope(2));
  await until("both", () => all.length === 2 && some.length > 0);
  expect(some).toEqual([2]);
});

test("a stream of an unknown format, or one that drops events by age, stops the start", async () => {
  for (const [change, text] of [
    [{ metadata: { "skald.format": "2" } }, "has format 2"],
    [{ max_age: 3600e9 }, "discards messages by age"],
  ]) {
    const { bus, stream } = await worldOn(broker);
    const config = { name: stream("events"), subjects: [bus.subjects.event("*")], discard: "new", ...change };
    await api(bus, `STREAM.CREATE.${config.name}`, config);
    await expect(startParticipants(bus, [noting([])])).rejects.toThrow(text);
  }
});

test.each([
  ["a broker is killed and comes back", () => startBroker(), (own) => own.kill().then(() => () => own.restart())],
  [
    "one server of a cluster is killed",
    () => startCluster(),
    (cluster) => cluster.nodes[0].kill().then(() => () => {}),
  ],
])("nothing is lost when %s", async (_, start, strike) => {
  const servers = await start();
  const world = await worldOn(servers);
  const heard = [];
  const ear = noting(heard);
  const outbox = ear.outbox({ publishes: [Rang] });
  const ring = (n) => outbox.transaction(({ publish }) => publish(Rang, { n }));
  await world.serve([ear]);
  await ring(1);
  await until("the first event", () => heard.length === 1);
  await ring(2);
  const mend = await strike(servers);
  await ring(3);
  await mend();
  await until("the others", () => heard.length >= 3);
  expect(heard.sort()).toEqual([1, 2, 3]);
});

test.each([
  ["needs what event() returns", (ear) => ear.on("Rang", { run() {} })],
  ["needs a handler with a run function", (ear) => ear.on(Rang, () => {})],
  ["has record, which needs outside: true", (ear) => ear.on(Rang, { run() {}, record() {} })],
  ["must state keyLifetime", (ear) => ear.on(Rang, { outside: true, from: "now", run() {} })],
  ["must state from", (ear) => ear.on(Rang, { outside: true, keyLifetime: "1h", run() {} })],
  ["must state from", (ear) => ear.onEnded("checkout", { outside: true, keyLifetime: "1h", run() {} })],
  ["no option publish (did you mean publishes?)", (ear) => ear.on(Rang, { run() {}, publish: [Echoed] })],
  ["a list of what event() returns", (ear) => ear.on(Rang, { run() {}, publishes: Echoed })],
  ["retryFor of ear.on.Rang", (ear) => ear.on(Rang, { run() {}, retryFor: "soon" })],
  ["has two handlers", (ear) => ear.on(Rang, { run() {} }).on(Rang, { run() {} })],
  ["completed or compensated", (ear) => ear.onEnded("checkout", { run() {}, status: "stuck" })],
])("JavaScript callers are told: %s", (text, misuse) => {
  expect(() => misuse(subscriber("ear", memory()))).toThrow(text);
});

test("a subscription cannot be added while its participant is served", async () => {
  const ear = noting([]);
  await (await worldOn(broker)).serve([ear]);
  expect(() => ear.on(Echoed, { run() {} })).toThrow("before it is served");
});

test("every hook of an outside subscription is called as a method of its handler", async () => {
  const calls = [];
  const ear = subscriber("ear", memory()).on(Rang, {
    outside: true,
    from: "oldest",
    keyLifetime: 1000,
    run() {
      calls.push(`run ${this.from}`);
    },
    reconcile() {
      calls.push(`reconcile ${this.from}`);
    },
    record() {
      calls.push(`record ${this.from}`);
    },
  });
  const subscription = ear[serving].registry.subscriptions.get("Rang");
  await subscription.deliver(envelope(1), { now: () => 0, ...crashAt("afterCall") });
  expect(await subscription.deliver(envelope(1), { now: () => 5000 })).toBeUndefined();
  expect(calls).toEqual(["run oldest", "reconcile oldest", "record oldest"]);
});

test("a stop does not wait out a locked database to verify", async () => {
  const world = await worldOn(broker);
  world.bus.timings = { ...world.bus.timings, verifyEventsEveryMs: 3_600_000, finishVerifyingMs: 50 };
  const file = join(tempDir(), "ear.db");
  const store = sqlite(openSqlite(Libsql, file), { timeout: "1h" });
  const running = await world.serve([subscriber("ear", store).on(Rang, { run() {} })]);
  await world.send(envelope(1));
  await running.handled(1);
  const other = openSqlite(Libsql, file);
  other.exec("BEGIN IMMEDIATE");
  cleanUp(() => other.exec("ROLLBACK"));
  await within(running.stop(), 20_000, "the stop");
});

test("a stop does not wait out a periodic check that a locked database holds", async () => {
  const world = await worldOn(broker);
  world.bus.timings = { ...world.bus.timings, verifyEventsEveryMs: 20, finishVerifyingMs: 50 };
  const file = join(tempDir(), "ear.db");
  const store = sqlite(openSqlite(Libsql, file), { timeout: "1h" });
  const running = await world.serve([subscriber("ear", store).on(Rang, { run() {} })]);
  await world.send(envelope(1));
  await running.handled(1);
  const other = openSqlite(Libsql, file);
  other.exec("BEGIN IMMEDIATE");
  cleanUp(() => other.exec("ROLLBACK"));
  // Many times the pause between checks, so that each has met the lock.
  await sleep(300);
  await within(running.stop(), 10_000, "the stop");
});

test("a round of verifying that a stop has given up on starts no handler", async () => {
  const world = await worldOn(broker);
  world.bus.timings = { ...world.bus.timings, finishVerifyingMs: 50 };
  const heard = [];
  const running = await world.serve([noting(heard)]);
  await world.send(envelope(1));
  await running.handled(1);
  let resume: (skipped: unknown) => void;
  const held = new Promise((resolve) => (resume = resolve));
  const lookUp = vi.spyOn(Dispatcher.prototype, "unknownAmong").mockImplementation(() => held);
  const rounds = vi.spyOn(Verifier.prototype, "verify");
  cleanUp(() => [lookUp.mockRestore(), rounds.mockRestore(), resume([])]);
  await world.send(envelope(2));
  await running.handled(2);
  await until("the look-up", () => lookUp.mock.calls.length > 0);
  await within(running.stop(), 20_000, "the stop");
  const delivering = vi.spyOn(Dispatcher.prototype, "first");
  cleanUp(() => delivering.mockRestore());
  resume(lookUp.mock.calls[0][1]);
  await expect(rounds.mock.results.at(-1).value).rejects.toThrow("stopped");
  expect(delivering).not.toHaveBeenCalled();
});
