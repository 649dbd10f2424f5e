import { EventEmitter, once } from "node:events";
import { implement, memory, startParticipants } from "skald-sagas";
import { expect, test } from "vitest";
import { batchHeader } from "../../src/transport/batches.js";
import { headerOf } from "../../src/transport/bus.js";
import { decode, encode, msgpack } from "../../src/transport/codec.js";
import { cleanUp, until } from "../support/index.js";
import { order, shop } from "./sagas.js";
import { ids, open, world } from "./world.js";

/** An engine and replicas of the shop, which share a store. `batched` has the ids that came to `hold` in a batch. */
async function shopWorld(options = {}) {
  const w = await world({ stand: false, ...options });
  const store = memory();
  const batched = new Set();
  let waves = 0;
  const replica = async (hold = ({ input }) => input) => {
    const bus = await open(w.broker.url);
    const subscribe = bus.subscribe.bind(bus);
    // A subscriber of our own would keep the broker from saying that a replica has gone.
    bus.subscribe = (subject, handle, queue) => {
      const note = ({ data }) => {
        const { command, commands } = msgpack.unpack(data);
        if (command === "hold") for (const each of commands) batched.add(each?.id);
      };
      return subscribe(subject, (message) => [subject.includes("._shop.") && note(message), handle(message)], queue);
    };
    const ran = [];
    const run = (context) => ran.push(context.id) && hold(context);
    const handlers = { hold: { run, undo() {} }, pay: { run: () => ({ paid: true }) }, ship: { run: () => ({}) } };
    const running = await startParticipants(bus, [implement(shop, store, handlers)]);
    cleanUp(() => running.stop());
    return { ran, running, bus };
  };
  const wave = async (count = 64, inputFor = (id) => id) => {
    const names = ids(count, `w${waves++}-`);
    const answers = await Promise.all(names.map((id) => w.client.run(order, { id, input: inputFor(id) })));
    expect(answers.map(({ output }) => output)).toEqual(names.map(inputFor));
    return names;
  };
  const untilBatched = (inputFor?) =>
    until("a wave in batches", async () => (await wave(64, inputFor)).filter((id) => batched.has(id)).length >= 32);
  return { ...w, replica, wave, untilBatched, batched, engine: await w.engine() };
}

test("under load the replicas share the commands in batches, and one that leaves loses none", async () => {
  const w = await shopWorld();
  const replicas = [await w.replica(), await w.replica()];
  await w.untilBatched();
  for (const { ran } of replicas) expect(ran.filter((id) => w.batched.has(id)).length).toBeGreaterThan(7);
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
  const names = await w.wave(100);
  expect(names.filter((id) => w.batched.has(id))).toEqual([]);
  expect(names.filter((id) => seen.includes(id)).length).toBeGreaterThan(20);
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

test("payloads of every kind and size arrive whole", async () => {
  const w = await shopWorld();
  await w.replica(({ id, input }) => (input === "mark" ? `${id}\ufffd` : input));
  await w.untilBatched((id) => ({
    id,
    big: 2n ** 70n,
    at: new Date(5),
    bytes: Buffer.from(id),
    pad: "x".repeat(3000),
  }));
  await w.wave(64, (id) => (id.endsWith("-7") ? "y".repeat(200_000) : `${id}\ufffd`));
  const marked = await Promise.all(ids(64).map((id) => w.client.run(order, { id, input: "mark" })));
  expect(marked.map(({ output }) => output)).toEqual(ids(64).map((id) => `${id}\ufffd`));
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
});
