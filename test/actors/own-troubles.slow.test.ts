// Whatever goes wrong in the engine or its broker must not be held against a saga, nor stay hidden.
import { setTimeout as sleep } from "node:timers/promises";
import { createClient, saga } from "skald-sagas";
import { expect, test } from "vitest";
import { z } from "zod";
import { listSagas } from "../../src/operator/list.js";
import { decisionRecord } from "../../src/persistence/log/records.js";
import { readNamespace } from "../../src/persistence/namespace.js";
import { PartitionStore } from "../../src/persistence/partition-store.js";
import { decode, msgpack } from "../../src/transport/codec.js";
import { api, JetStreamError, streamInfo } from "../../src/transport/jetstream/api.js";
import { cleanUp, until } from "../support/index.js";
import { nap, order, shop } from "./sagas.js";
import { actorsOf, down, ids, passTime, world } from "./world.js";

/** Runs `before` ahead of each write to the log. */
const onLogWrite = (before) => (bus) => {
  const request = bus.request.bind(bus);
  bus.request = async (subject, ...rest) => {
    if (subject === "skald.log.0") await before();
    return request(subject, ...rest);
  };
};

const brief = saga("brief", { version: 1, input: z.any() })
  .compensable("hold", shop.hold, ({ input }) => input)
  .waitFor("approved", z.any(), { timeout: "1m" })
  .returns();

test("a wait does not time out while a full journal refuses its signal", async () => {
  const w = await world();
  let full = false;
  const refuse = () => full && Promise.reject(new JetStreamError(10023, "insufficient resources"));
  const engine = await w.engine({ sagas: [brief], partitions: 1 }, onLogWrite(refuse));
  await w.client.run(brief, { id: "a", input: {}, until: "hold" });
  full = true;
  await expect(w.once.start(brief, { id: "other", input: {} })).rejects.toThrow("storage is full");
  const signalled = w.client.signal(brief, "a", { name: "approved", signalId: "1", data: {} });
  await passTime(engine, 61_000);
  full = false;
  expect((await signalled).status).toBe("completed");
});

test("a flood of starts on a slow journal keeps no accepted saga from its timers and retries", async () => {
  const w = await world();
  const engine = await w.engine(
    { partitions: 1 },
    onLogWrite(() => sleep(300)),
  );
  w.stand.script = (command, apply) => (command.step === "hold" && command.attempt === 1 ? down : apply());
  let flooding = true;
  cleanUp(() => (flooding = false));
  const flood = async (prefix) => {
    for (let count = 0; flooding && count < 200; count++)
      await w.client.start(nap, { id: `${prefix}-${count}`, input: "1h" });
  };
  const floods = ids(1100).map(flood);
  await until("a backlog", () => actorsOf(engine).some(({ counts }) => counts.backlog > 1000));
  const answers = await Promise.all([
    w.client.run(nap, { id: "sleeper", input: 10, wait: "30s" }),
    w.client.run(order, { id: "retried", input: {}, wait: "30s" }),
  ]);
  flooding = false;
  await Promise.all(floods);
  expect(answers.map(({ status }) => status)).toEqual(["completed", "completed"]);
});

test("an op's time runs while its retry waits for a slot", async () => {
  const w = await world();
  const patient = saga("patient", { version: 1, input: z.any() })
    .compensable("slow", shop.hold, () => ({}), { timeout: "1h" })
    .returns();
  let release = () => {};
  w.stand.script = (command, apply, respond) => {
    if (command.step === "slow") release = () => respond(apply());
    else if (command.step !== "hold" || command.attempt > 1) return apply();
    else return w.client.start(patient, { id: "blocker", input: {} }).then(() => down);
  };
  await w.engine({ sagas: [order, patient], maxInFlight: 1, stepTimeout: "3s" });
  await w.client.start(order, { id: "a", input: {} });
  await w.reaches(order, "a", "compensating");
  release();
  expect((await w.client.outcome(order, "a")).failure).toEqual({ step: "hold", code: "timedOut" });
});

test("a reconnect repeats the commands in flight, and not the queue behind them", async () => {
  const w = await world();
  w.stand.script = () => undefined;
  const { context } = await w.engine({ maxInFlight: 10 });
  await Promise.all(ids(150).map((id) => w.client.start(order, { id, input: {} })));
  await context.bus.flush();
  await w.bus.flush();
  w.stand.seen = [];
  await context.bus.nats.reconnect();
  await until("the repeats", () => w.stand.seen.length >= 10);
  await context.bus.flush();
  await w.bus.flush();
  expect(w.stand.seen.length).toBeLessThanOrEqual(20);
});

test("outcome waits through an outage that began before it, unless it was given a limit", async () => {
  const w = await world();
  const engine = await w.engine();
  const handle = await createClient(w.bus, { retryFor: 0, timeout: "20s" }).start(nap, { id: "a", input: "500ms" });
  await engine.stop();
  const outcome = handle.outcome();
  await expect(w.client.outcome(nap, "a", { wait: "300ms" })).rejects.toMatchObject({ code: "unavailable" });
  await w.engine();
  expect((await outcome).status).toBe("completed");
});

test("a log that has lost acknowledged writes is held with the cause, and not passed to another engine", async () => {
  const w = await world({
    timings: { maintainEveryMs: 100, logBehindMs: 1000, unfitAfterMs: 500, holdRequestMs: 500 },
  });
  const engines = [await w.engine(), await w.engine()];
  await until("an even share", () => engines.every(({ ready, ownership }) => ready && ownership.owned.size === 1));
  await Promise.all(ids(6).map((id) => w.client.start(nap, { id, input: "1h" })));
  const { config } = await streamInfo(w.bus, "skald_log_0");
  await api(w.bus, "STREAM.DELETE.skald_log_0");
  await api(w.bus, "STREAM.CREATE.skald_log_0", config);
  const fault = await until("the fault", () =>
    engines.map(({ ownership }) => ownership.owned.get(0)?.fault).find(Boolean),
  );
  expect(fault.message).toContain("skald_log_0 has lost acknowledged writes");
  const answers = await Promise.all(
    ids(6).map((id) =>
      w.once.get(nap, id).then(
        ({ status }) => status,
        ({ code }) => code,
      ),
    ),
  );
  expect(new Set(answers)).toEqual(new Set(["running", "unavailable"]));
});

test("a saga whose journal cannot be replayed is stuck with a dead letter, and the others go on", async () => {
  const w = await world();
  const first = await w.engine({ partitions: 1 });
  await w.client.start(nap, { id: "a", input: "1h" });
  await first.stop();
  const store = new PartitionStore(w.bus, await readNamespace(w.bus), 0);
  await store.open();
  const entry = Object.assign(store.entries.get("nap/a"), { wakeAt: 0 });
  await store.log.append(decisionRecord(entry, msgpack.pack([Date.now(), [99]])));
  store.log.close();
  await w.engine({ partitions: 1 });
  const letter = await until("the letter", async () => (await w.letters())[0]);
  expect(letter).toMatchObject({ id: "a", next: "operator", message: expect.stringContaining("cannot be replayed") });
  const { groups } = await listSagas(w.bus, { statuses: ["stuck"] }, 0);
  expect(groups).toMatchObject([{ saga: "nap", status: "stuck", count: 1 }]);
  expect((await w.client.run(nap, { id: "b", input: 1 })).status).toBe("completed");
});

test("a schema that never answers holds up its own sagas only, and they are refused", async () => {
  const w = await world({ timings: { schemaTimeoutMs: 2000 } });
  const hung = saga("hung", { version: 1, input: z.any().refine(() => new Promise(() => {})) })
    .sleep("s", "1s")
    .returns();
  await w.engine({ sagas: [hung, nap], partitions: 1 });
  const refusals = ids(600).map((id) => w.once.start(hung, { id, input: {} }).catch(({ message }) => message));
  expect((await w.client.run(nap, { id: "a", input: 10 })).status).toBe("completed");
  expect(new Set(await Promise.all(refusals))).toEqual(new Set(["a schema gave no result within 2s"]));
});

test("a long wait that was forwarded outlives the partition's owner", async () => {
  const w = await world({
    timings: { waitSliceMs: 500, forwardTimeoutMs: 1000, heartbeatEveryMs: 100, deadAfterMs: 1000 },
  });
  const engines = [await w.engine({ partitions: 1 }), await w.engine({ partitions: 1 })];
  await until(
    "one owner",
    () => engines.every(({ ready }) => ready) && engines.some(({ ownership }) => ownership.owned.size === 0),
  );
  const [owner, other] = engines.toSorted((a, b) => b.ownership.owned.size - a.ownership.owned.size);
  let slices = 0;
  w.bus.subscribe("skald.part.0", ({ data }) => decode(data).waitMs > 0 && slices++);
  w.stand.script = () => down;
  await w.client.start(order, { id: "a", input: {} });
  const ask = () => w.bus.request("skald.get.order", Buffer.from('{"id":"a","waitMs":100000}'), 110_000);
  const asked = ids(24).map(ask);
  const forwarded = await until("a second slice of each wait", () => {
    const waiting = other.report().counts.openRequests;
    return waiting > 0 && slices >= 2 * waiting && waiting;
  });
  await owner.context.bus.nats.close();
  w.stand.heal();
  const statuses = [];
  for (const answer of asked)
    answer.then(
      ({ data }) => statuses.push(decode(data).status),
      () => {},
    );
  await until("the answers", () => statuses.length === forwarded);
  expect(new Set(statuses)).toEqual(new Set(["completed"]));
});
