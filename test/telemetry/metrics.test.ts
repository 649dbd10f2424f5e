import { createServer } from "node:http";
import { expect, test } from "vitest";
import { connect, createClient, startEngine, startMonitor, startParticipants } from "../../src/index.js";
import { parseAddress } from "../../src/telemetry/address.js";
import { takeCensus } from "../../src/telemetry/census.js";
import { encode } from "../../src/transport/codec.js";
import { cleanUp, skald, startBroker, until } from "../support/index.js";
import { order, shopkeeper } from "./shop.js";

async function open(participants, engineOptions = {}) {
  const broker = await startBroker();
  const bus = await connect({ server: broker.url });
  const monitor = await startMonitor({ listen: 0 });
  cleanUp(() => Promise.all([bus.close(), monitor.stop()]));
  const running = await startParticipants(bus, participants, { monitor });
  cleanUp(() => running.stop());
  const engine = await startEngine(bus, { sagas: [order], partitions: 2, monitor, ...engineOptions });
  cleanUp(() => engine.stop());
  return { broker, bus, monitor, engine, running, client: createClient(bus) };
}

async function scrape(url) {
  const lines = (await (await fetch(`${url}/metrics`)).text()).split("\n").filter((line) => line.startsWith("skald_"));
  return Object.fromEntries(lines.map((line) => line.slice(6).replaceAll('"', "").split(" ")).map(([k, v]) => [k, +v]));
}

async function probe(url, path = "/readyz") {
  const response = await fetch(url + path);
  return `${response.status} ${(await response.text()).trim()}`;
}

test("it counts sagas, steps, refusals and commands, and names no id or item", async () => {
  const { monitor, client } = await open([shopkeeper()]);
  await client.run(order, { id: "secret-1", input: { items: ["secret-a", "secret-b"], card: "good" } });
  await client.run(order, { id: "secret-2", input: { items: ["secret-c"], card: "bad" } });
  await expect(client.get("secret-saga", "secret-3")).rejects.toThrow("there is no saga");
  await expect(client.start(order, { id: "secret-1", input: { items: [], card: "" } })).rejects.toThrow("another");
  const metrics = await scrape(monitor.url);
  expect(metrics).toMatchObject({
    "sagas_started_total{saga=order}": 2,
    "sagas_ended_total{saga=order,outcome=completed}": 1,
    "sagas_ended_total{saga=order,outcome=compensated}": 1,
    "saga_duration_seconds_count{saga=order,outcome=completed}": 1,
    "step_duration_seconds_count{saga=order,step=items.hold}": 3,
    "steps_rejected_total{saga=order,step=pay,code=declined}": 1,
    "steps_undone_total{saga=order,step=items.hold}": 1,
    "sagas_live{saga=order,status=running}": 0,
    "dead_letters_total{saga=order,cause=undoFailed,next=operator}": 0,
    "requests_refused_total{verb=get,code=notFound}": 1,
    "requests_refused_total{verb=start,code=conflict}": 1,
    "participant_commands_total{participant=store,command=hold,op=undo,outcome=done}": 1,
    "participant_commands_total{participant=store,command=pay,op=run,outcome=rejected}": 1,
    "participant_commands_in_flight{participant=store}": 0,
    "log_backlog_bytes{partition=1}": expect.any(Number),
    "archive_backlog{partition=1}": expect.any(Number),
  });
  expect(Object.keys(metrics).join()).not.toContain("secret");
  expect((await scrape(monitor.url))["requests_total{verb=start}"]).toBe(3);
});

test("a code that the contract does not declare makes no label", async () => {
  const { bus, monitor, client } = await open([]);
  let count = 0;
  bus.subscribe("skald.cmd.store.pay", ({ reply }) =>
    bus.publish(reply, encode({ outcome: "rejected", code: `code-${count++}` })),
  );
  for (const id of [1, 2, 3]) await client.run(order, { id, input: { items: [], card: "" } });
  const rejections = Object.entries(await scrape(monitor.url)).filter(([name]) => name.startsWith("steps_rejected"));
  expect(rejections).toEqual([["steps_rejected_total{saga=order,step=pay,code=other}", 3]]);
});

test("silence shows as commands in flight and queued, and as stalled sagas", async () => {
  const { bus, monitor, client } = await open([], { warnAfter: 1, maxInFlight: 3 });
  bus.subscribe("skald.cmd.store.pay", () => {});
  for (const id of [1, 2, 3]) await client.start(order, { id, input: { items: [], card: "" } });
  await until("all to stall", async () => (await scrape(monitor.url))["sagas_stalled{saga=order}"] === 3);
  expect(await scrape(monitor.url)).toMatchObject({
    "sagas_live{saga=order,status=running}": 3,
    "commands_in_flight{participant=store}": 2,
    "commands_queued{participant=store}": 1,
  });
});

test("a stuck saga shows with its dead letter, and is not stalled", async () => {
  const failing = () => {
    throw new Error("the carrier is down");
  };
  const { monitor, client } = await open([shopkeeper(failing)], { warnAfter: 1, retryFor: 200 });
  expect((await client.run(order, { id: 1, input: { items: [], card: "" } })).status).toBe("stuck");
  expect(await scrape(monitor.url)).toMatchObject({
    "sagas_live{saga=order,status=stuck}": 1,
    "sagas_stalled{saga=order}": 0,
    "dead_letters_total{saga=order,cause=timedOut,next=operator}": 1,
  });
});

test("a census lets other work run between its slices", async () => {
  let turns = 0;
  let seenInTurn = 0;
  let most = 0;
  let counting = true;
  const turn = () => {
    turns++;
    seenInTurn = 0;
    if (counting) setImmediate(turn);
  };
  turn();
  function* sagas() {
    for (let index = 0; index < 500_000; index++) {
      most = Math.max(most, ++seenInTurn);
      yield { label: "order.1.abc", status: "running", since: 0, planned: index % 2 === 0 };
    }
  }
  const census = await takeCensus([], [sagas(), sagas()], 1000);
  counting = false;
  expect(census.get("order")).toEqual({ running: 1_000_000, compensating: 0, stuck: 0, stalled: 500_000 });
  expect(most).toBeLessThanOrEqual(5000);
  expect(turns).toBeGreaterThan(100);
});

test("readiness follows the connection and ends with the stop; liveness stays", async () => {
  const { broker, monitor, engine, running } = await open([shopkeeper()]);
  expect(await probe(monitor.url)).toBe("200 ok");
  await broker.kill();
  await until("not ready", async () => (await probe(monitor.url)).startsWith("503 participant store is not connected"));
  expect(await probe(monitor.url, "/livez")).toBe("200 ok");
  await broker.restart();
  await until("ready", async () => (await probe(monitor.url)) === "200 ok");
  const stopped = [engine.stop(), running.stop()];
  expect(monitor.problems()).toEqual(["participant store is stopping", "the engine is stopping"]);
  await Promise.all(stopped);
});

test("a service can answer from its own server", async () => {
  const monitor = await startMonitor();
  const server = createServer(monitor.handle);
  await new Promise((resolve) => server.listen(0, "127.0.0.1", resolve));
  cleanUp(() => server.close());
  const url = `http://127.0.0.1:${server.address().port}`;
  expect(monitor.url).toBeUndefined();
  expect(await probe(url, "/readyz?verbose")).toBe("503 nothing has started yet");
  expect(await probe(url, "/other")).toMatch(/^404/);
  expect(await probe(url, "/metrics")).not.toContain("process_cpu");
});

test("serve --metrics is live while it waits for the broker, and ready once it serves", async () => {
  const broker = await startBroker();
  await broker.kill();
  const child = skald(["serve", "bookstore", "--server", broker.url, "--metrics", "0"]);
  await child.printed("waiting for it");
  const [url] = /http:\/\/127\.0\.0\.1:\d+/.exec(child.output);
  expect([await probe(url, "/livez"), await probe(url)]).toEqual(["200 ok", "503 nothing has started yet"]);
  const second = await skald(["serve", "bookstore", "-s", broker.url, "--metrics", new URL(url).host]).finished();
  expect(second).toMatchObject({ code: 4, stderr: expect.stringContaining("cannot serve metrics on 127.0.0.1:") });
  await broker.restart();
  await child.printed('"serving"');
  expect(await probe(url)).toBe("200 ok");
  expect((await scrape(url))["sagas_started_total{saga=checkout}"]).toBe(0);
  expect((await child.stop()).code).toBe(0);
});

test("an address is on loopback unless it names a host", () => {
  expect([9464, ":9464", "0.0.0.0:9464", "[::1]:9464"].map((text) => parseAddress(text).host)).toEqual([
    "127.0.0.1",
    "127.0.0.1",
    "0.0.0.0",
    "::1",
  ]);
  for (const text of ["", "localhost", "65536", "http://a:1", "::1:80"])
    expect(() => parseAddress(text)).toThrow("a port or host:port");
});
