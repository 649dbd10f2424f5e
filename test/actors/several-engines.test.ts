import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { assign } from "../../src/actors/cluster/assignment.js";
import { readNamespace } from "../../src/persistence/namespace.js";
import { PartitionStore } from "../../src/persistence/partition-store.js";
import { decode } from "../../src/transport/codec.js";
import { until } from "../support/index.js";
import { approval, order } from "./sagas.js";
import { down, ids, world } from "./world.js";

const whole = ["hold", "pay", "ship"];

/** Two engine processes with four partitions each, and 40 sagas that wait for their payment. */
async function pair() {
  const w = await world({ timings: { heartbeatEveryMs: 100, deadAfterMs: 1000 } });
  const claims = new Map();
  w.bus.subscribe("skald.engine.heartbeat", ({ data }) => claims.set(decode(data).engine, decode(data).claimed.length));
  const engines = await Promise.all([w.process(), w.process()]);
  const shared = () => until("an even share", () => String([...claims.values()]) === "4,4");
  await shared();
  w.stand.script = (command, apply) => (command.step === "pay" ? down : apply());
  const all = ids(40);
  await Promise.all(all.map((id) => w.client.start(order, { id, input: {} })));
  const expectAllCompleted = async () => {
    for (const answer of await Promise.all(all.map((id) => w.client.outcome(order, id)))) {
      expect([answer.status, w.stand.standing(answer.id)]).toEqual(["completed", whole]);
    }
    expect(await w.letters()).toEqual([]);
  };
  return { ...w, engines, claims, shared, all, expectAllCompleted };
}

test("when an engine is killed, the other finishes its sagas with no request to wake them", async () => {
  const w = await pair();
  await w.engines[0].kill();
  w.stand.heal();
  await until("every shipment", () => w.all.every((id) => w.stand.standing(id).length === 3));
  await w.expectAllCompleted();
});

test("SIGTERM hands the partitions over and exits 0, with no undo and no dead letter", async () => {
  const w = await pair();
  expect((await w.engines[0].stop()).code).toBe(0);
  w.stand.heal();
  await w.expectAllCompleted();
  expect(w.stand.seen.filter(({ op }) => op !== "run")).toEqual([]);
});

test("an engine that thaws after its sagas were finished elsewhere harms nothing, and takes its share again", async () => {
  const w = await pair();
  w.engines[0].freeze();
  w.stand.heal();
  await until("every shipment", () => w.all.every((id) => w.stand.standing(id).length === 3));
  w.engines[0].thaw();
  await w.engines[0].printed("another engine took a partition");
  await w.shared();
  await w.expectAllCompleted();
  const again = await Promise.all(w.all.map((id) => w.client.run(order, { id, input: {} })));
  expect(again.filter(({ created }) => created)).toEqual([]);
});

test("a wait goes on across a handover", async () => {
  const w = await world();
  await w.engine({ partitions: 8 });
  const body = (id) => Buffer.from(JSON.stringify({ id, input: {}, waitMs: 60_000 }));
  const waits = ids(20).map((id) => w.bus.request("skald.start.approval", body(id), 70_000));
  await until("every hold", () => w.stand.seen.length === 20);
  await w.engine({ partitions: 8 });
  for (const id of ids(20)) await w.client.signal(approval, id, { name: "approved", signalId: "1", data: { by: id } });
  for (const { data } of await Promise.all(waits))
    expect(decode(data)).toMatchObject({ status: "completed", created: true });
});

test("an idle owner that was fenced does not answer notFound for a saga started behind its back", async () => {
  const w = await world();
  const engine = await w.engine({ partitions: 1 });
  await w.client.run(approval, { id: "a", input: {}, until: "hold" });
  engine.ownership.owned.get(0).store.entries.clear();
  const rival = new PartitionStore(w.bus, await readNamespace(w.bus), 0);
  await rival.open();
  rival.log.close();
  expect(await w.client.get(approval, "a")).toMatchObject({ status: "running", step: "approved" });
});

test("engines wait for a broker at start-up, and ride out its death with no traffic to wake them", async () => {
  const w = await world();
  await w.broker.kill();
  const engine = w.launch("--step-timeout", "4s");
  await engine.printed("waiting for it");
  await w.broker.restart();
  w.stand.script = () => undefined;
  const { started } = await w.client.start(order, { id: "a", input: {} });
  await w.broker.kill();
  // The outage has to outlast the step in real time: an engine takes a clock that jumps for an outage of another kind.
  await sleep(started.startedAt + 4500 - Date.now());
  w.stand.heal();
  await w.broker.restart();
  await until("the shipment", () => w.stand.standing("a").length === 3);
  expect(await w.letters()).toEqual([]);
});

test("partitions are shared evenly, whatever the order of the engines", () => {
  for (let count = 1; count <= 10; count++) {
    const engines = ids(count, "engine");
    const owners = assign(8, engines);
    const loads = engines.map((engine) => owners.filter((owner) => owner === engine).length);
    expect(loads.reduce((sum, load) => sum + load)).toBe(8);
    expect(Math.max(...loads) - Math.min(...loads)).toBeLessThanOrEqual(1);
    expect(assign(8, engines.toReversed())).toEqual(owners);
  }
});
