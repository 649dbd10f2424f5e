import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { context, createTraceState, propagation, trace } from "@opentelemetry/api";
import {
  AlwaysOffSampler,
  InMemorySpanExporter,
  NodeTracerProvider,
  ParentBasedSampler,
  SimpleSpanProcessor,
} from "@opentelemetry/sdk-trace-node";
import Database from "libsql";
import { expect, test } from "vitest";
import { z } from "zod";
import { createClient, event, memory, sqlite, startParticipants, subscriber } from "../../src/index.js";
import { registeredTracer } from "../../src/telemetry/tracer.js";
import { cleanUp, projectRoot, skald, tempDir, until } from "../support/index.js";
import { startStack } from "../support/stack.js";
import { order, shopkeeper } from "./shop.js";

function registerSdk(sampler?) {
  const exporter = new InMemorySpanExporter();
  new NodeTracerProvider({ sampler, spanProcessors: [new SimpleSpanProcessor(exporter)] }).register();
  cleanUp(() => [trace, context, propagation].map((api) => api.disable()));
  return () =>
    exporter.getFinishedSpans().map((span) => {
      const { name, parentSpanContext, attributes, events, status, startTime, endTime } = span;
      const parentId = parentSpanContext?.spanId;
      return { name, ...span.spanContext(), parentId, attributes, events, status, startTime, endTime };
    });
}

const inSpan = (name, work) =>
  trace.getTracer("test").startActiveSpan(name, (span) => work().finally(() => span.end()));

/** Each span with its ancestors. One whose parent is missing, or in another trace, begins with "?". */
function lineages(spans) {
  const lineage = (span) => {
    if (!span.parentId) return span.name;
    const parent = spans.find(({ spanId, traceId }) => spanId === span.parentId && traceId === span.traceId);
    return `${parent ? lineage(parent) : "?"} > ${span.name}`;
  };
  return spans.map(lineage).sort();
}

async function open({ participants = [shopkeeper()], engine = {} } = {}) {
  const { url, bus } = await startStack({ sagas: engine ? [order] : [], participants }, { ...engine });
  return { url, bus, client: createClient(bus) };
}

const ms = ([seconds, nanoseconds]) => Math.round(seconds * 1000 + nanoseconds / 1e6);

test("one trace leads from the caller through each op to its participant, and holds no payload", async () => {
  const spans = registerSdk();
  const { client } = await open();
  const answer = await inSpan("buy", () => client.run(order, { id: "o-1", input: { items: ["a"], card: "bad" } }));
  expect(lineages(spans())).toEqual([
    "buy",
    "buy > saga order",
    "buy > saga order > run items.hold",
    "buy > saga order > run items.hold > run store.hold",
    "buy > saga order > run pay",
    "buy > saga order > run pay > run store.pay",
    "buy > saga order > undo items.hold",
    "buy > saga order > undo items.hold > undo store.hold",
  ]);
  const named = (name) => spans().find((span) => span.name === name);
  const whole = named("saga order");
  expect([ms(whole.startTime), ms(whole.endTime)]).toEqual([answer.startedAt, answer.endedAt]);
  expect(whole.attributes).toMatchObject({ "skald.id": "o-1", "skald.outcome": "compensated" });
  expect(named("run pay").attributes).toMatchObject({ "skald.outcome": "rejected", "skald.code": "declined" });
  expect(JSON.stringify(spans())).not.toContain('"bad"');
});

test("a trace leads through an outbox to an event's handler, and on to the saga that it starts", async () => {
  const spans = registerSdk();
  const Placed = event("Placed", z.object({}));
  const desk = subscriber("desk", memory()).on(Placed, {
    starts: [order],
    run: ({ start }) => start(order, { id: "o-1", input: { items: [], card: "bad" } }),
  });
  const outbox = desk.outbox({ publishes: [Placed] });
  const { client } = await open({ participants: [shopkeeper(), desk] });
  await inSpan("buy", () => outbox.transaction(({ publish }) => publish(Placed, {}, { correlationId: "c" })));
  await client.outcome(order, "o-1");
  expect(lineages(spans())).toContain("buy > on desk.Placed > saga order > run pay > run store.pay");
  const { attributes } = spans().find(({ name }) => name === "on desk.Placed");
  expect(attributes).toMatchObject({ "skald.correlation_id": "c", "skald.attempt": 1, "skald.outcome": "handled" });
});

test("each handler runs with its own span active, also when it had to queue for the database", async () => {
  const spans = registerSdk();
  const ship = async ({ id }) => {
    await new Promise(setImmediate);
    trace.getTracer("test").startSpan(`label ${id}`).end();
    return {};
  };
  const { client } = await open({ participants: [shopkeeper(ship, sqlite(new Database(":memory:")))] });
  const ids = Array.from({ length: 40 }, (_, index) => index);
  await Promise.all(
    ids.map((id) => inSpan(`buy ${id}`, () => client.run(order, { id, input: { items: [], card: "" } }))),
  );
  expect(lineages(spans()).filter((line) => line.includes("label"))).toEqual(
    ids.map((id) => `buy ${id} > saga order > run ship > run store.ship > label ${id}`).sort(),
  );
});

test("a saga whose caller has no trace gets one, with its failures and their mending but not their text", async () => {
  const spans = registerSdk();
  let broken = true;
  const ship = () => (broken ? Promise.reject(new Error("secret address")) : {});
  const { client } = await open({ participants: [shopkeeper(ship)], engine: { retryFor: 300 } });
  expect((await client.run(order, { id: 1, input: { items: [], card: "" } })).status).toBe("stuck");
  broken = false;
  await client.retry(order, 1);
  await until("the end", async () => (await client.get(order, 1)).status === "completed");
  expect(lineages(spans()).filter((line) => !line.startsWith("start order"))).toEqual([]);
  const shipping = spans().find(({ name }) => name === "run ship");
  expect(shipping.events.map(({ name }) => name)).toEqual(expect.arrayContaining(["attempt failed", "dead letter"]));
  expect(shipping.status).toEqual({ code: 2, message: "timedOut" });
  expect(JSON.stringify(spans())).not.toContain("secret");
});

test("a pivot that is settled has a span for each op", async () => {
  const spans = registerSdk();
  const { bus, client } = await open({ participants: [] });
  await client.start(order, { id: 1, input: { items: [], card: "" } });
  await client.cancel(order, 1);
  const running = await startParticipants(bus, [shopkeeper()]);
  cleanUp(() => running.stop());
  await client.outcome(order, 1);
  const outcomes = Object.fromEntries(spans().map(({ name, attributes }) => [name, attributes["skald.outcome"]]));
  expect(outcomes).toMatchObject({ "run pay": "unknown", "settle pay": "fenced", "saga order": "compensated" });
  expect(lineages(spans())).toContain("start order > saga order > settle pay > settle store.pay");
});

test.each([true, false])("the caller's tracestate reaches each command, with an SDK: %s", async (withSdk) => {
  const spans = withSdk ? registerSdk() : () => [];
  const { bus, client } = await open();
  const states = [];
  bus.subscribe("skald.cmd.>", ({ headers }) => states.push(headers.get("tracestate")));
  const traceparent = `00-${"a".repeat(32)}-${"b".repeat(16)}-01`;
  const start = async (id, tracestate) => {
    const body = Buffer.from(JSON.stringify({ id, input: { items: [], card: "" } }));
    await bus.request("skald.start.order", body, 30_000, { traceparent, tracestate });
    await client.outcome(order, id);
  };
  await start(1, "ot=th:8,shop=a b");
  expect(spans().map(({ traceState }) => traceState.get("shop"))).toEqual(withSdk ? Array(5).fill("a b") : []);
  await start(2, `big=${"x".repeat(600)}`);
  expect(states).toEqual(["ot=th:8,shop=a b", "ot=th:8,shop=a b", "", ""]);
});

test("a client sends the tracestate of its active span", async () => {
  const spans = registerSdk();
  const { client } = await open();
  const caller = {
    traceId: "a".repeat(32),
    spanId: "b".repeat(16),
    traceFlags: 1,
    traceState: createTraceState("a=1"),
  };
  const run = () => client.run(order, { id: 1, input: { items: [], card: "" } });
  await context.with(trace.setSpanContext(context.active(), caller), run);
  expect(spans().map(({ traceState }) => traceState.serialize())).toEqual(Array(5).fill("a=1"));
});

test("a trace that is not sampled has no spans anywhere", async () => {
  const spans = registerSdk(new ParentBasedSampler({ root: new AlwaysOffSampler() }));
  const { client } = await open();
  expect((await client.run(order, { id: 1, input: { items: ["a"], card: "" } })).status).toBe("completed");
  expect(spans()).toEqual([]);
});

test("without an SDK there is no tracer, and commands carry no header", async () => {
  const { bus, client } = await open();
  const headers = [];
  bus.subscribe("skald.cmd.>", (message) => headers.push(message.headers));
  await client.run(order, { id: 1, input: { items: [], card: "" } });
  expect(headers).toEqual([undefined, undefined]);
  expect(registeredTracer()).toBeUndefined();
});

const serveEngine = (url, env = {}) =>
  skald(["serve", `${projectRoot}test/telemetry/shop.ts`, "-s", url, "--role", "engine", "--partitions", "1"], { env });

test("an engine without an SDK passes the caller's trace on", async () => {
  const spans = registerSdk();
  const { url, client } = await open({ engine: null });
  await serveEngine(url).printed('"serving"');
  await inSpan("buy", () => client.run(order, { id: 1, input: { items: [], card: "" } }));
  expect(lineages(spans())).toEqual(["buy", "buy > run store.pay", "buy > run store.ship"]);
});

test("the trace is whole after kill -9 of an engine that had exported nothing", async () => {
  const here = registerSdk();
  let broken = true;
  const ship = () => (broken ? Promise.reject(new Error("the carrier is down")) : {});
  const { url, client } = await open({ participants: [shopkeeper(ship)], engine: null });
  const SPANS = join(tempDir(), "spans");
  writeFileSync(SPANS, "");
  const there = () => readFileSync(SPANS, "utf8").split("\n").filter(Boolean).map(JSON.parse);
  const env = { SPANS, NODE_OPTIONS: `--import ${new URL("sdk.mjs", import.meta.url)}` };

  const first = serveEngine(url, { ...env, BATCH_MS: "3600000" });
  await first.printed('"serving"');
  await inSpan("buy", () => client.start(order, { id: 1, input: { items: ["a"], card: "" } }));
  await until("an attempt to ship", () => here().some(({ name }) => name === "run store.ship"));
  await first.kill("SIGKILL");
  expect(there()).toEqual([]);
  broken = false;
  serveEngine(url, { ...env, BATCH_MS: "10" });

  await until("the engine's spans", () => there().length === 4);
  expect([...new Set(lineages([...here(), ...there()]))]).toEqual([
    "buy",
    "buy > saga order",
    "buy > saga order > run items.hold",
    "buy > saga order > run items.hold > run store.hold",
    "buy > saga order > run pay",
    "buy > saga order > run pay > run store.pay",
    "buy > saga order > run ship",
    "buy > saga order > run ship > run store.ship",
  ]);
});
