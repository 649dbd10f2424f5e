import { cpSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { stateIn } from "../../src/persistence/journal.js";
import { NoAnswer } from "../../src/transport/requester.js";
import { peekLog } from "../persistence/peek-log.js";
import { tempDir, until } from "../support/index.js";
import { approval, basket, order } from "./sagas.js";
import { down, ids, world } from "./world.js";

test("no command leaves before its cause is stored, on a slow journal that loses a write and an acknowledgement", async () => {
  const w = await world();
  let writes = 0;
  await w.engine({ partitions: 1 }, (bus) => {
    const request = bus.request.bind(bus);
    bus.request = async (subject, ...rest) => {
      if (subject !== "skald.log.0") return request(subject, ...rest);
      const write = ++writes;
      await sleep(200);
      const answer = write === 4 ? undefined : await request(subject, ...rest);
      if (write === 4 || write === 6) throw new NoAnswer(subject, "timeout");
      return answer;
    };
  });
  const stored = [];
  w.stand.script = (command, apply) => {
    const holds = (entries) => stateIn(entries.get(`order/${command.id}`)).tasks.some(({ key }) => key === command.key);
    stored.push(peekLog(w.bus, 0).then(holds));
    return apply();
  };
  const answers = await Promise.all(ids(5).map((id) => w.client.run(order, { id, input: {} })));
  expect(answers.map(({ status }) => status)).toEqual(Array(5).fill("completed"));
  expect(await Promise.all(stored)).toEqual(Array(15).fill(true));
  expect(writes).toBeGreaterThan(6);
  for (const entry of (await peekLog(w.bus, 0)).values()) expect(stateIn(entry).tasks).toHaveLength(3);
});

test("after kill -9, another input under a live id is a conflict and the first order finishes untouched", async () => {
  const w = await world();
  w.stand.script = (command, apply) => (command.step === "pay" ? down : apply());
  const first = await w.process();
  await w.client.start(order, { id: "x", input: { book: "Dune" } });
  await until("the payment", () => w.stand.ops("x").includes("run pay"));
  await first.kill();
  await w.process();
  await expect(w.client.start(order, { id: "x", input: { book: "Emma" } })).rejects.toMatchObject({ code: "conflict" });
  w.stand.heal();
  expect(await w.client.outcome(order, "x")).toMatchObject({ status: "completed", output: { book: "Dune" } });
  expect(w.stand.standing("x")).toEqual(["hold", "pay", "ship"]);
});

test("waits, kept signals, items and pending commands survive kill -9", async () => {
  const w = await world();
  w.stand.script = (command, apply) => {
    if (command.id === "early" || command.step === "items[b].hold") return down;
    return command.id === "later" && command.step === "pay" ? { outcome: "pending" } : apply();
  };
  const first = await w.process();
  await w.client.run(approval, { id: "waiting", input: {}, until: "hold" });
  await w.client.start(approval, { id: "early", input: {} });
  await w.client.signal(approval, "early", { name: "approved", signalId: "1", data: { by: "early" } });
  await w.client.run(basket, { id: "basket", input: ["a", "b"], until: "items[a].hold" });
  await w.client.start(order, { id: "later", input: {} });
  const history = async () => (await w.client.get(order, "later", { history: true })).history;
  await until("the pending answer", async () => (await history()).some(({ type }) => type === "stepDeferred"));
  await first.kill();
  w.stand.seen = w.stand.seen.filter(({ id }) => id === "later");
  w.stand.script = (command, apply) =>
    command.id === "later" && command.step === "pay" ? { outcome: "pending" } : apply();
  await w.process();
  await w.client.signal(approval, "waiting", { name: "approved", signalId: "1", data: { by: "late" } });
  const { key } = w.stand.seen.find(({ step, id }) => id === "later" && step === "pay");
  const reply = { outcome: "done", output: { paid: true } };
  await w.bus.request("skald.complete.order", Buffer.from(JSON.stringify({ id: "later", key, reply })), 20_000);
  expect((await w.client.outcome(approval, "waiting")).output).toEqual({ by: "late" });
  expect((await w.client.outcome(approval, "early")).output).toEqual({ by: "early" });
  expect((await w.client.outcome(basket, "basket")).output).toEqual(["a", "b"]);
  expect((await w.client.outcome(order, "later")).status).toBe("completed");
  expect(w.stand.ops("basket")).toEqual(["run items[b].hold", "run pay"]);
  expect(w.stand.ops("waiting")).toEqual([]);
});

test("a dead letter that could not be stored is sent by the next engine, and its saga is kept until then", async () => {
  const w = await world();
  w.stand.script = (command, apply) => (command.op === "run" ? undefined : apply());
  const refused = [];
  const first = await w.engine({ stepTimeout: "200ms" }, (bus) => {
    const request = bus.request.bind(bus);
    bus.request = (subject, data, ...rest) => {
      if (!subject.startsWith("skald.deadletter.")) return request(subject, data, ...rest);
      refused.push(JSON.parse(data.toString()).letterId);
      return Promise.reject(new NoAnswer(subject, "timeout"));
    };
  });
  expect((await w.client.run(order, { id: "a", input: {} })).failure.code).toBe("timedOut");
  await first.stop();
  expect(await w.letters()).toEqual([]);
  await w.engine();
  const letter = await until("the letter", async () => (await w.letters())[0]);
  expect(letter).toMatchObject({
    letterId: refused[0],
    id: "a",
    step: "hold",
    cause: "timedOut",
    next: "compensating",
  });
});

test("an ended saga keeps its id, answer and history in the archive, across engines", async () => {
  const w = await world();
  const first = await w.engine();
  const ended = await w.client.run(order, { id: "a", input: { n: 1, m: 2 }, ref: "order 7" });
  const { history } = await w.client.get(order, "a", { history: true });
  await first.stop();
  expect([...(await peekLog(w.bus, 0)).keys(), ...(await peekLog(w.bus, 1)).keys()]).toEqual([]);
  await w.engine();
  expect(await w.client.run(order, { id: "a", input: { m: 2, n: 1 } })).toEqual({ ...ended, created: false });
  expect((await w.client.get(order, "a", { history: true })).history).toEqual(history);
  await expect(w.client.start(order, { id: "a", input: {} })).rejects.toMatchObject({ code: "conflict" });
  await expect(w.client.cancel(order, "a")).rejects.toMatchObject({ code: "tooLate" });
  expect(w.stand.standing("a")).toEqual(["hold", "pay", "ship"]);
});

test("a copy of the broker's folder, taken at rest, restores live and ended sagas on another broker", async () => {
  const w = await world();
  const first = await w.engine();
  await w.client.run(order, { id: "sold", input: {} });
  await w.client.run(approval, { id: "waiting", input: {}, until: "hold" });
  await first.stop();
  await w.broker.stop();
  const dataDir = tempDir();
  cpSync(w.broker.dataDir, dataDir, { recursive: true });
  const restored = await world({ dataDir });
  await restored.engine();
  expect(await restored.client.run(order, { id: "sold", input: {} })).toMatchObject({
    status: "completed",
    created: false,
  });
  await restored.client.signal(approval, "waiting", { name: "approved", signalId: "1", data: { by: "x" } });
  expect((await restored.client.outcome(approval, "waiting")).status).toBe("completed");
  expect(restored.stand.seen).toEqual([]);
});

test("a start whose archive look-up fails is unavailable, and does not run the saga again", async () => {
  const w = await world();
  const first = await w.engine();
  await w.client.run(order, { id: "a", input: {} });
  await first.stop();
  await w.engine({}, (bus) => {
    const request = bus.request.bind(bus);
    const missing = { data: Buffer.from('{"error":{"err_code":10037,"description":"no message found"}}') };
    bus.request = async (subject, ...rest) =>
      subject.endsWith("MSG.GET.skald_archive") ? missing : request(subject, ...rest);
  });
  await expect(w.once.start(order, { id: "a", input: {} })).rejects.toMatchObject({ code: "unavailable" });
  expect(w.stand.standing("a")).toEqual(["hold", "pay", "ship"]);
});

test("a journal larger than the server's max_payload is logged, replayed and archived whole", async () => {
  const w = await world({ config: "max_payload: 300KB" });
  const input = { text: "é".repeat(120_000) };
  w.stand.script = (command, apply) => (command.step === "pay" ? down : apply());
  const first = await w.engine();
  await w.client.run(order, { id: "big", input, until: "hold" });
  await first.stop();
  w.stand.heal();
  const second = await w.engine();
  expect((await w.client.outcome(order, "big")).output).toEqual(input);
  await second.stop();
  await w.engine();
  expect(await w.client.run(order, { id: "big", input })).toMatchObject({ created: false, output: input });
});

test("an actor that crashes is restarted from its journal, and is stuck if it keeps crashing", async () => {
  const w = await world();
  const engine = await w.engine({ partitions: 1 });
  const { partition } = engine.ownership.owned.get(0);
  const perform = partition.perform.bind(partition);
  let crashes = { once: 1, always: Infinity };
  partition.perform = (key, decided, ...rest) => {
    const { id, halt, tasks } = decided.state;
    if (!halt && tasks.length === 2 && crashes[id]-- > 0) throw new Error("planted");
    perform(key, decided, ...rest);
  };
  expect((await w.client.run(order, { id: "once", input: {} })).status).toBe("completed");
  expect(await w.client.run(order, { id: "always", input: {} })).toMatchObject({
    status: "stuck",
    reasonCode: "crashed",
  });
  expect(await until("the letter", async () => (await w.letters())[0])).toMatchObject({
    id: "always",
    cause: "error",
    next: "operator",
  });
  crashes = {};
  await w.client.retry(order, "always");
  await w.reaches(order, "always", "completed");
  expect(w.stand.standing("always")).toEqual(["hold", "pay", "ship"]);
});
