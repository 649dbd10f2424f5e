import { expect, test } from "vitest";
import { decode, encode, msgpack } from "../../src/transport/codec.js";
import { approval, order } from "./sagas.js";
import { down, world } from "./world.js";

async function serving() {
  const w = await world();
  await w.engine();
  const ask = async (subject, body) => {
    const data =
      body instanceof Uint8Array ? body : Buffer.from(typeof body === "string" ? body : JSON.stringify(body));
    return decode((await w.bus.request(`skald.${subject}`, data, 20_000)).data);
  };
  return { ...w, ask };
}

test("JSON as people save it starts a saga, and an integer id is its digits", async () => {
  const w = await serving();
  const saved = '\ufeff{\r\n  "id": 1042,\r\n  "input": { "title": "Büchner" },\r\n  "waitMs": 20000\r\n}\r\n';
  expect(await w.ask("start.order", saved)).toMatchObject({
    id: "1042",
    status: "completed",
    output: { title: "Büchner" },
  });
  expect((await w.ask("get.order", { id: "1042" })).status).toBe("completed");
});

test("a bad request is refused with its cause, in headers too, and starts nothing", async () => {
  const w = await serving();
  const deep = JSON.parse(`${"[".repeat(65)}${"]".repeat(65)}`);
  const cases = [
    ["", "invalid", "not valid UTF-8 JSON"],
    ["[1]", "invalid", "must be a map"],
    [Buffer.from([0x81, 0xa2]), "invalid", "not valid MessagePack"],
    [Buffer.from('{"id":"\xff"}', "latin1"), "invalid", "not valid UTF-8 JSON"],
    [{ id: "a" }, "invalid", "input is required"],
    [{ id: "é".repeat(129), input: 1 }, "invalid", "1 to 256 bytes"],
    ['{"id":9007199254740993,"input":1}', "invalid", "2^53"],
    [{ id: "a", input: 1, waitMs: "5s" }, "invalid", "waitMs"],
    [{ id: "a", input: 1, until: "nowhere" }, "invalid", "hold, pay, ship"],
    [{ id: "a", input: "x".repeat(300_000) }, "tooLarge", "256 KiB"],
    [{ id: "a", input: deep }, "tooLarge", "64 levels"],
    [encode({ id: "a", input: { when: [new Date(Number.NaN)] } }), "invalid", "input.when[0] is an invalid Date"],
    [encode({ id: "a", input: { n: Number.NaN } }), "invalid", "input.n is NaN"],
    [encode({ id: "a", input: { n: 10n ** 1000n } }), "invalid", "input.n has over 1000 digits"],
    [encode({ id: "a", input: JSON.parse('{"__proto__":1}') }), "invalid", 'named "__proto__"'],
  ];
  for (const [body, code, words] of cases) {
    expect((await w.ask("start.order", body)).error).toEqual({ code, message: expect.stringContaining(words) });
  }
  const { headers } = await w.bus.request("skald.get.order", msgpack.pack({ id: "a" }), 20_000);
  expect([headers.get("Nats-Service-Error"), headers.get("Nats-Service-Error-Code")]).toEqual([
    "there is no saga order/a",
    "404",
  ]);
  expect(w.stand.seen).toEqual([]);
});

test("a signal is notFound before its saga, kept before its wait, ignored when repeated and refused when wrong", async () => {
  const w = await serving();
  const signal = (signalId, data = { by: "ann" }, name = "approved") =>
    w.client.signal("approval", "a", { name, signalId, data });
  await expect(signal("1")).rejects.toMatchObject({ code: "notFound" });
  w.stand.script = () => down;
  await w.client.start(approval, { id: "a", input: {} });
  await expect(signal("1", { by: 7 })).rejects.toThrow("data.by");
  await expect(signal("1", {}, "aproved")).rejects.toThrow("it waits for approved");
  await signal("1");
  await expect(signal("2")).rejects.toMatchObject({ code: "conflict" });
  w.stand.heal();
  expect((await w.client.outcome(approval, "a")).output).toEqual({ by: "ann" });
  expect((await signal("1")).status).toBe("completed");
  await expect(signal("2")).rejects.toMatchObject({ code: "tooLate" });
});

test("a caller who waits until a step reads what the saga exposes, and nothing else of its results", async () => {
  const w = await serving();
  const input = { shown: "client-secret", hidden: "margin" };
  const answer = await w.client.run(approval, { id: "a", input, until: "hold" });
  expect(answer).toMatchObject({
    status: "running",
    step: "approved",
    reached: true,
    exposed: { hold: "client-secret" },
  });
  const full = await w.ask("get.approval", { id: "a", history: true, waitMs: 10 });
  expect(full.history.map(({ type }) => type)).toEqual([
    "started",
    "stepStarted",
    "stepDone",
    "stepExposed",
    "stepStarted",
  ]);
  expect(JSON.stringify(full)).not.toContain("margin");
});

test("no answer goes to a reply subject that would write with the engine's rights", async () => {
  const w = await serving();
  const heard = [];
  const inboxes = [
    "skald.log.0",
    "skald.deadletter.order",
    "skald.admin.retry.order",
    "other.cmd.shop.pay",
    "$JS.API.INFO",
    "mine.inbox",
  ];
  for (const inbox of inboxes) {
    w.bus.subscribe(inbox, ({ data }) => Buffer.from(data).includes('"error"') && heard.push(inbox));
    w.bus.publish("skald.start.order", Buffer.from("{}"), inbox);
  }
  await w.ask("start.order", "{}");
  expect(heard).toEqual(["mine.inbox"]);
});

test("participants learn which sagas are no longer live", async () => {
  const w = await serving();
  await w.client.start(approval, { id: "live", input: {} });
  await w.client.start(approval, { id: "over", input: {} });
  await w.client.cancel(approval, "over");
  await w.client.outcome(approval, "over");
  expect((await w.ask("ended.approval", { ids: ["live", "over", "unknown"] })).ended.sort()).toEqual([
    "over",
    "unknown",
  ]);
});

test("the client refuses what JSON cannot hold before sending, and names a missing engine", async () => {
  const w = await world();
  const cycle = {};
  cycle.self = cycle;
  for (const [value, words] of [
    [new Map(), "input.v is a Map"],
    [[undefined], "input.v[0] is undefined"],
    [cycle, "input.v.self contains itself"],
  ]) {
    await expect(w.client.start(order, { id: "a", input: { v: value } })).rejects.toThrow(words);
  }
  await expect(w.client.get("order.>", "a")).rejects.toMatchObject({ code: "invalid" });
  await expect(w.once.get(order, "a")).rejects.toThrow("nobody is listening on skald.get.order");
});

test("the client repeats a start whose answer was lost, and the saga runs once", async () => {
  const w = await world();
  let lost = 0;
  await w.engine({}, (bus) => {
    const respond = bus.respond.bind(bus);
    bus.respond = (...answer) => lost++ > 0 && respond(...answer);
  });
  const handle = await w.client.start(order, { id: "a", input: {} });
  expect([handle.started.created, (await handle.outcome()).status]).toEqual([false, "completed"]);
  expect(w.stand.standing("a")).toEqual(["hold", "pay", "ship"]);
});
