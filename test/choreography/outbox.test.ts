import { fork } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import BetterSqlite from "better-sqlite3";
import { beforeAll, describe, expect, test, vi } from "vitest";
import { z } from "zod";
import { maxOutboxRows } from "../../src/choreography/outgoing.js";
import {
  contract,
  createClient,
  implement,
  memory,
  type Outgoing,
  postgres,
  saga,
  sqlite,
  startEngine,
  subscriber,
} from "../../src/index.js";
import { describeStores, openPool, openSqlite, sql, sqliteDatabase } from "../participants/backends.js";
import { message, shop, shopOn } from "../participants/fixtures.js";
import {
  type Broker,
  cleanUp,
  describePostgres,
  startBroker,
  startPostgres,
  tempDir,
  until,
} from "../support/index.js";
import { Echoed, Rang, worldOn } from "./fixtures.js";

let broker: Broker;
beforeAll(async () => {
  broker = await startBroker();
});

const unsent = (store, source = "shop") =>
  store.events
    .lease({ source, namespace: "skald", kind: "event" }, Date.now(), 60_000, 100)
    .then((rows) => rows.map(({ body }) => JSON.parse(body)));

describeStores((open, rollsBack) => {
  test("an event commits with its command's verdict, once, and with nothing else", async () => {
    const database = await open();
    let late: Outgoing["publish"];
    const participant = shopOn(database, {
      publishes: [Rang],
      run({ input: { count }, publish, reject }) {
        publish(Rang, { n: count === 4 ? "four" : count });
        late = publish;
        if (count === 2) return reject("short", { left: 0 });
        if (count === 3) throw new Error("no");
        if (count === 6) publish(Echoed, { n: 6 });
        return { receipt: count === 5 ? 5 : "r1" };
      },
      undo: ({ publish }) => publish(Rang, { n: -1 }, { correlationId: 7 }),
    });
    const run = (count) => participant.send("run", `k${count}`, { input: { count } });
    const replies = [];
    for (const count of [6, 5, 4, 3, 2, 1, 1]) replies.push(await run(count));
    expect(replies.map(({ outcome, message }) => message ?? outcome)).toEqual([
      expect.stringContaining("Echoed is not listed in this handler's publishes"),
      expect.stringContaining("output.receipt"),
      expect.stringContaining("Rang.n"),
      expect.stringContaining("Error: no"),
      "rejected",
      "done",
      "done",
    ]);
    expect(() => late(Rang, { n: 0 })).toThrow("has ended");
    expect(await unsent(database.store)).toMatchObject([
      { data: { n: 1 }, correlationId: "id-k1", causationId: "k1", hops: 0 },
    ]);
    await participant.send("undo", "k1");
    expect(await unsent(database.store)).toMatchObject([{ data: { n: -1 }, correlationId: "7" }]);
  });

  test("two replicas send what was committed while none ran, with no new traffic", async () => {
    const database = await open();
    const world = await worldOn(broker);
    const [first, second] = [database.store, database.replica()].map((store) => subscriber("bell", store));
    const [outbox] = [first, second].map((bell) => bell.outbox({ publishes: [Rang] }));
    const failing = outbox.transaction(async ({ tx, publish }) => {
      publish(Rang, { n: -1 });
      await database.write(tx, "lost");
      throw new Error("no");
    });
    await expect(failing).rejects.toThrow("no");
    await outbox.transaction(({ publish }) => Array.from({ length: 100 }, (_, n) => publish(Rang, { n })));
    await Promise.all([world.serve([first]), world.serve([second])]);
    await until(
      "an empty outbox",
      async () => !(await database.store.transaction((tx) => database.store.events.holdsMore(tx, "bell", 0))),
    );
    expect(new Set((await world.events()).map(({ data }) => data.n))).toEqual(new Set(Array(100).keys()));
    if (rollsBack) expect(await database.effects()).toEqual([]);
  });

  test("a row that one relay holds comes back when its lease ends, or the clock is set back", async () => {
    const { store } = await open();
    await subscriber("bell", store)
      .outbox({ publishes: [Rang] })
      .transaction(({ publish }) => publish(Rang, { n: 1 }));
    const found = [];
    for (const now of [10_000, 10_999, 11_000, 5000]) {
      found.push(
        (await store.events.lease({ source: "bell", namespace: "skald", kind: "event" }, now, 1000, 9)).length,
      );
    }
    expect(found).toEqual([1, 0, 1, 1]);
  });
});

test("a handler that lists nothing cannot publish, and needs no streams", async () => {
  const database = await sqliteDatabase(BetterSqlite);
  const participant = shopOn(database, { run: ({ publish }) => publish(Rang, { n: 1 }) });
  const world = await worldOn(broker);
  await world.serve([participant]);
  expect((await participant.send("run")).message).toContain("Rang is not listed in this handler's publishes");
  await expect(world.state("eventretries")).rejects.toThrow("not found");
});

test("an outside command publishes from its record hook, in the namespace that the command came from", async () => {
  const store = memory();
  const participant = implement(shop, store, {
    take: {
      outside: true,
      keyLifetime: "12h",
      publishes: [Rang],
      run: () => ({ receipt: "r" }),
      record: ({ publish }) => publish(Rang, { n: 1 }),
      undo() {},
    },
  });
  await participant.handle("take", message("run", "a"), { namespace: "other" });
  expect(await unsent(store)).toEqual([]);
  await participant.handle("take", message("run", "b"));
  expect(await unsent(store)).toMatchObject([{ causationId: "b" }]);
});

test("a full outbox fails the transaction that would add to it", async () => {
  const database = await sqliteDatabase(BetterSqlite);
  const outbox = subscriber("bell", database.store).outbox({ publishes: [Rang] });
  const ring = (what) => outbox.transaction(({ tx, publish }) => [database.write(tx, what), publish(Rang, { n: 1 })]);
  await ring("first");
  const fill = `WITH RECURSIVE n(i) AS (SELECT 3 UNION ALL SELECT i + 1 FROM n WHERE i < ${maxOutboxRows})
    INSERT INTO skald_outbox SELECT i, 'bell', '', 'event', 'Rang', '{}', 1, 0 FROM n`;
  await database.store.transaction((tx) => sql(tx, fill));
  await ring("last");
  await expect(ring("too many")).rejects.toMatchObject({ code: "busy" });
  expect(await database.effects()).toEqual(["first", "last"]);
});

const desk = contract("desk", { file: { input: z.any(), output: z.any() } });
const permit = saga("permit", { version: 1, input: z.object({ n: z.number() }) })
  .retryable("file", desk.file, ({ input }) => input)
  .returns(({ input }) => input.n);

function joining(open) {
  test("a saga starts if, and only if, the caller's own transaction commits, however late an engine comes", async () => {
    const { store, own, run } = await open();
    const world = await worldOn(broker);
    const clerk = implement(desk, store, { file: { run: () => null } });
    const outbox = clerk.outbox({ starts: [permit], publishes: [Rang] });
    const serving = await world.serve([clerk]);
    const ask = async (id, n) => outbox.join(own, ({ start }) => start(permit, { id, input: { n } }));
    await expect(ask("bare", 1)).rejects.toThrow("a transaction has begun");
    await run("BEGIN");
    await ask("dropped", 1);
    await expect(ask("wrong", "one")).rejects.toThrow("permit.n");
    await run("ROLLBACK");
    await run("BEGIN");
    await ask("kept", 1);
    await run("COMMIT");
    await outbox.transaction(({ publish }) => publish(Rang, { n: 1 }));
    await until("the event, which needs no engine", async () => (await world.events()).length > 0);

    const engine = await startEngine(world.bus, { sagas: [permit], partitions: 1 });
    cleanUp(() => engine.stop());
    const client = createClient(world.bus);
    expect(await client.outcome(permit, "kept")).toMatchObject({ output: 1 });
    for (const id of ["bare", "dropped", "wrong"])
      await expect(client.get(permit, id)).rejects.toMatchObject({ code: "notFound" });

    // A relay that has taken a row and died keeps it in the outbox, and a caller who waits is told so.
    const scope = { source: "desk", namespace: world.bus.subjects.namespace, kind: "start" };
    await serving.stop();
    await outbox.transaction(({ start }) => start(permit, { id: "held", input: { n: 3 } }));
    const waiting = client.outcome(permit, "held");
    await store.events.lease(scope, Date.now(), 2500, 1);
    // Neither the lease nor the engine's question may run out on a busy machine.
    const leasing = vi.spyOn(store.events, "lease").mockResolvedValue([]);
    const { timings } = world.bus;
    await world.serve([clerk]);
    world.bus.timings = { ...timings, surveyParticipantsMs: 3000 };
    await expect(client.outcome(permit, "held", { wait: 300 })).rejects.toThrow("still in an outbox");
    world.bus.timings = timings;
    await expect(client.outcome(permit, "typo", { wait: 300 })).rejects.toMatchObject({ code: "notFound" });
    leasing.mockRestore();
    expect(await waiting).toMatchObject({ output: 3 });

    await outbox.transaction(({ start }) => start(permit, { id: "kept", input: { n: 2 } }));
    expect((await world.letters(1))[0].letter).toMatchObject({
      topic: "start.permit",
      cause: "refused",
      correlationId: "kept",
    });
  });
}

describe("on SQLite", () =>
  joining(() => {
    const file = join(tempDir(), "service.db");
    const own = openSqlite(BetterSqlite, file);
    return { store: sqlite(openSqlite(BetterSqlite, file)), own, run: (text) => own.exec(text) };
  }));

describePostgres("on PostgreSQL", () =>
  joining(async () => {
    const pool = openPool(await (await startPostgres()).createDatabase());
    const own = await pool.connect();
    cleanUp(() => own.release());
    return { store: postgres(pool), own, run: (text) => own.query(text) };
  }),
);

test("events cross a relay and a subscriber that are killed at their worst moments, and each lands once", async () => {
  const file = join(tempDir(), "service.db");
  const database = await sqliteDatabase(BetterSqlite, file);
  const world = await worldOn(broker);
  const outbox = subscriber("bell", database.store).outbox({ publishes: [Rang] });
  await outbox.transaction(({ publish }) => [1, 2, 3].map((n) => publish(Rang, { n })));
  const replica = (dieAt) => {
    const child = fork(
      new URL("replica.mjs", import.meta.url),
      [broker.url, world.bus.subjects.namespace, file, dieAt],
      { execArgv: [] },
    );
    const exited = once(child, "exit");
    cleanUp(() => child.kill("SIGKILL") && exited);
    return exited;
  };
  for (const moment of ["beforeRemove", "beforeCommit", "beforeAck"])
    expect((await replica(moment))[1]).toBe("SIGKILL");
  replica("never");
  const rings = async () => (await world.events()).filter(({ type }) => type === "Rang").length;
  await until("the repeats to be sent and handled", async () => {
    const { num_pending, num_ack_pending } = await (await world.bus.nats.jetstreamManager()).consumers.info(
      world.stream("events"),
      "bell=Rang",
    );
    return (await rings()) >= 6 && num_pending + num_ack_pending === 0 && (await database.effects()).length >= 3;
  });
  expect((await database.effects()).sort()).toEqual(["1", "2", "3"]);
});
