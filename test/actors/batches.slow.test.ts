import { EventEmitter, once } from "node:events";
import { readFileSync } from "node:fs";
import { context, propagation, trace } from "@opentelemetry/api";
import { InMemorySpanExporter, NodeTracerProvider, SimpleSpanProcessor } from "@opentelemetry/sdk-trace-node";
import { Ajv2020 } from "ajv/dist/2020.js";
import { expect, test } from "vitest";
import { batchHeader } from "../../src/transport/batches.js";
import { headerOf } from "../../src/transport/bus.js";
import { decode, encode } from "../../src/transport/codec.js";
import { cleanUp, projectRoot, until } from "../support/index.js";
import { order } from "./sagas.js";
import { shopWorld } from "./shop-world.js";
import { ids } from "./world.js";

const schema = JSON.parse(readFileSync(`${projectRoot}protocol/wire.schema.json`, "utf8"));
const ajv = new Ajv2020({ schemas: [schema] });
const problemsOf = (kind, body) => (ajv.validate(`${schema.$id}#/$defs/${kind}`, body) ? "" : ajv.errorsText());

test("under load the replicas share the commands in batches, and one that leaves loses none", async () => {
  const w = await shopWorld();
  const replicas = [await w.replica(), await w.replica()];
  await w.untilBatched();
  for (const { ran } of replicas) expect(ran.filter((id) => w.batched.has(id))).not.toEqual([]);
  expect(problemsOf("commandBatch", [...w.batched.values()][0].envelope)).toBe("");
  await replicas[0].running.stop();
  const names = await w.wave();
  expect(replicas[1].ran).toEqual(expect.arrayContaining(names));
  expect(w.logs.filter(({ level }) => level >= 40)).toEqual([]);
  await w.untilBatched();
});

test("a plain replica that joins gets one command at a time, and its share of them", async () => {
  const w = await shopWorld();
  await w.replica();
  await w.untilBatched();
  const seen = [];
  const plain = (message) => {
    const { id, step, input } = decode(message.data);
    if (step === "hold") seen.push(id);
    expect(id).toEqual(expect.any(String));
    w.bus.publish(message.reply, encode({ outcome: "done", output: step === "pay" ? { paid: true } : input }));
  };
  w.bus.subscribe("skald.cmd.shop.*", plain, "shop");
  await until("the plain replica to be drawn", async () => (await w.wave()) && seen.length > 0);
  const names = await w.wave(64);
  expect(names.filter((id) => w.batched.has(id))).toEqual([]);
  expect(names.filter((id) => seen.includes(id)).length).toBeGreaterThan(12);
});

test("a command that hangs or throws holds up none of its batch, and its late reply counts", async () => {
  const w = await shopWorld();
  const gate = new EventEmitter();
  const odd = {};
  await w.replica(({ id, input, attempt }) => {
    if (input !== "odd" || !w.batched.has(id) || attempt > 1 || (odd.hung && odd.threw)) return input;
    if (odd.hung) {
      odd.threw = id;
      throw new Error("down");
    }
    odd.hung = id;
    return once(gate, "open").then(() => input);
  });
  await w.untilBatched();
  const ended = new Set();
  const names = [];
  while (!odd.threw) {
    const more = ids(64, `odd${names.length}-`);
    names.push(...more);
    for (const id of more) w.client.run(order, { id, input: "odd" }).then(() => ended.add(id));
    await until("the others to end", () => names.every((id) => id === odd.hung || ended.has(id)));
  }
  expect(ended.has(odd.hung)).toBe(false);
  gate.emit("open");
  expect(await w.client.outcome(order, odd.hung)).toMatchObject({ status: "completed", output: "odd" });
});

test("payloads of every kind arrive whole, under a max_payload that few of them fill", async () => {
  const w = await shopWorld({ config: "max_payload: 16384" });
  await w.replica(({ id, input }) => (input === "mark" ? `${id}\ufffd` : input));
  await w.untilBatched((id) => ({ big: 2n ** 70n, at: new Date(5), bytes: Buffer.from(id), pad: "x".repeat(1500) }));
  await w.wave(8, (id) => (id.endsWith("7") ? "y".repeat(12_000) : `${id}\ufffd`));
  const marked = await Promise.all(ids(40).map((id) => w.client.run(order, { id, input: "mark" })));
  expect(marked.map(({ output }) => output)).toEqual(ids(40).map((id) => `${id}\ufffd`));
  expect(w.logs.filter(({ level }) => level >= 50)).toEqual([]);
});

test("each command of a batch stays in its own saga's trace", async () => {
  const exporter = new InMemorySpanExporter();
  new NodeTracerProvider({ spanProcessors: [new SimpleSpanProcessor(exporter)] }).register();
  cleanUp(() => [trace, context, propagation].map((api) => api.disable()));
  const w = await shopWorld();
  await w.replica();
  await w.untilBatched();
  const spans = exporter.getFinishedSpans();
  const spanOf = (id, name) => spans.find((span) => span.name === name && span.attributes["skald.id"] === id);
  for (const id of w.batched.keys())
    expect(spanOf(id, "run shop.hold").parentSpanContext.spanId).toBe(spanOf(id, "run hold").spanContext().spanId);
});

test("a replica answers each command of a batch by its index, and a malformed one alone fails", async () => {
  const w = await shopWorld();
  const { ran } = await w.replica();
  const command = (id, more = {}) => ({ op: "run", key: id, saga: "order", id, step: "hold", input: id, ...more });
  const offer = await w.bus.request("skald.cmd.shop.hold", encode(command("a")), 9000, { [batchHeader]: "?" });
  const commands = [command("b"), 7, command("c", { op: "walk" }), command("d", { input: "\ufffd" }), command("e")];
  const subject = `skald.cmd._shop.${headerOf(offer, batchHeader)}`;
  const { replies } = decode((await w.bus.request(subject, encode({ command: "hold", commands }), 9000)).data);
  const malformed = { outcome: "retry", code: "malformed" };
  expect(Object.fromEntries(replies)).toMatchObject({
    0: { outcome: "done", output: "b" },
    1: malformed,
    2: malformed,
    3: malformed,
    4: { outcome: "done", output: "e" },
  });
  expect(ran).toEqual(["a", "b", "e"]);
  expect(problemsOf("replyBatch", { replies })).toBe("");
});
