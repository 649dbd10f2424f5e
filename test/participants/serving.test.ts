import Libsql from "libsql";
import { expect, test, vi } from "vitest";
import { contract, implement, memory, SkaldError, startParticipants } from "../../src/index.js";
import { GatheredReplies } from "../../src/participants/gathered-replies.js";
import { decode, encode, encodingOf } from "../../src/transport/codec.js";
import { answer, refuse } from "../../src/transport/wire.js";
import { cleanUp, startBroker, until } from "../support/index.js";
import { sql, sqliteDatabase } from "./backends.js";
import { busOn, capturedLogger, done, fenced, gate, message, shop, shopOn, undone } from "./fixtures.js";

const subject = "skald.cmd.shop.take";

async function serve(handler = {}, options = {}, database = { store: memory(), write() {} }) {
  const broker = await startBroker();
  const { lines, logger } = capturedLogger();
  const [bus, engine] = [await busOn(broker, { logger }), await busOn(broker)];
  const participant = shopOn(database, handler);
  const running = await startParticipants(bus, [participant], options);
  cleanUp(() => running.stop());
  const request = (data, timeoutMs = 60_000) => engine.request(subject, data, timeoutMs);
  const send = async (...parts) => decode((await request(encode(message(...parts)))).data);
  const counts = () => running.report()[0].counts;
  return { broker, bus, engine, participant, running, lines, request, send, counts };
}

/** Holds every key that starts with "slow". */
function slowHandler() {
  const held = gate();
  const started = [];
  const run = async ({ key }) => {
    started.push(key);
    if (key.startsWith("slow")) await held.pass();
    return done.output;
  };
  return { held, started, run };
}

test("a command is answered in its own encoding", async () => {
  const { request } = await serve();
  for (const encoding of ["json", "msgpack"]) {
    const { data } = await request(encode(message("run", encoding), encoding));
    expect([encodingOf(data), decode(data)]).toEqual([encoding, done]);
  }
});

test("it replies to an engine's reply subject, and to no other subject of Skald's", async () => {
  const { engine } = await serve();
  const heard = [];
  const inboxes = ["skald.log.0", engine.subjects.reply(0, "run", "k", "order/1")];
  for (const inbox of inboxes) engine.subscribe(inbox, (reply) => heard.push(reply.subject));
  for (const inbox of inboxes) engine.publish(subject, encode(message("run")), inbox);
  await until("a reply", () => heard.length);
  expect(heard).toEqual([inboxes[1]]);
});

test("a malformed command is told why, and an undo needs no input", async () => {
  const { request, send, counts } = await serve();
  expect(decode((await request(Buffer.from("{oops"))).data).message).toContain("JSON");
  expect(await send("dance")).toEqual({
    outcome: "retry",
    code: "malformed",
    message: "op must be run, undo or settle",
  });
  expect([await send("undo", "k", { input: undefined }), await send("run")]).toEqual([undone, fenced]);
  expect(counts()).toMatchObject({ inFlight: 0, retry: 2, done: 1, fenced: 1 });
});

test("a command that became undoable after it ran is undone with the input that was sent", async () => {
  const given = [];
  const { participant, send } = await serve({ undo: ({ input }) => void given.push(input) });
  const { input, output } = shop.take;
  const earlier = implement(contract("shop", { take: { input, output } }), participant.store, {
    take: { run: () => done.output },
  });
  const sent = { input: { count: 3 } };
  expect(await earlier.handle("take", message("run", "k", sent))).toEqual(done);
  expect([await send("undo", "k", sent), given]).toEqual([undone, [sent.input]]);
});

test("replicas share a queue group", async () => {
  const { broker, participant, send, counts } = await serve();
  const other = await startParticipants(await busOn(broker), [shopOn({ store: participant.store, write() {} })]);
  cleanUp(() => other.stop());
  await Promise.all(Array.from({ length: 60 }, (_, index) => send("run", `k${index}`)));
  const shares = [counts().done, other.report()[0].counts.done];
  expect([shares[0] + shares[1], shares.includes(0)]).toEqual([60, false]);
});

test("the reply to a limited command is not gathered with others", async () => {
  const bus = await busOn(await startBroker());
  const { input, output } = shop.take;
  const gated = contract("shop", { free: { input, output }, limited: { input, output, limit: { concurrency: 1 } } });
  const handler = { run: async () => done.output };
  const running = await startParticipants(bus, [implement(gated, memory(), { free: handler, limited: handler })]);
  cleanUp(() => running.stop());
  const gather = vi.spyOn(GatheredReplies.of(bus), "add");
  const send = async (command) =>
    decode((await bus.request(`skald.cmd.shop.${command}`, encode(message("run")), 60_000)).data);
  expect([await send("limited"), gather.mock.calls.length]).toEqual([done, 0]);
  expect([await send("free"), gather.mock.calls.length]).toEqual([done, 1]);
});

test("a slow handler holds up no other key, and a repeat joins it", async () => {
  const { held, started, run } = slowHandler();
  const { send } = await serve({ outside: true, keyLifetime: "12h", run });
  const slow = [send("run", "slow"), send("run", "slow")];
  expect(await send("run", "quick")).toEqual(done);
  held.open();
  expect(await Promise.all(slow)).toEqual([done, done]);
  expect(started).toEqual(["slow", "quick"]);
});

test("a run that is given up while it waits for the database never begins, and its undo fences it", async () => {
  const { held, started, run } = slowHandler();
  const { send, counts, lines } = await serve({ run }, {}, await sqliteDatabase(Libsql));
  const slow = send("run", "slow");
  await held.reached;
  const replies = Promise.all([send("run", "k"), send("run", "k"), send("run", "other"), send("undo", "k")]);
  await until("all are taken", async () => counts().inFlight === 5 && counts().messages === 5);
  held.open();
  const stale = expect.objectContaining({ outcome: "retry", code: "stale" });
  expect([await slow, await replies, await send("run", "k")]).toEqual([done, [stale, stale, done, undone], fenced]);
  expect([started, lines.filter(({ level }) => level >= 40)]).toEqual([["slow", "other"], []]);
});

test("past its share of the places a command is asked to retry, while its undos are served", async () => {
  const { held, run } = slowHandler();
  const { send } = await serve({ run }, { maxInFlight: 4 });
  const slow = [send("run", "slow-1"), send("run", "slow-2"), send("run", "slow-3")];
  const busy = { outcome: "retry", code: "busy", message: "shop is busy with 3 commands", afterMs: 100 };
  expect(await send("run")).toEqual(busy);
  expect(await send("undo", "other")).toEqual(undone);
  held.open();
  await Promise.all(slow);
  expect(await send("run")).toEqual(done);
});

test("past its cap it asks for a retry, except of a queue that holds no place", async () => {
  const { held, run } = slowHandler();
  const { send } = await serve({ run }, { maxInFlight: 1 });
  const slow = send("run", "slow");
  await held.reached;
  expect(await send("run")).toMatchObject({ outcome: "retry", code: "busy" });
  expect(await send("undo")).toEqual(undone);
  held.open();
  expect(await slow).toEqual(done);
});

test("a hung handler gives up its place, and its late verdict is kept", async () => {
  const { held, started, run } = slowHandler();
  const { send } = await serve({ run }, { maxInFlight: 1, handlerTimeout: 100 });
  expect((await send("run", "slow")).message).toContain("has not finished");
  expect(await send("run")).toEqual(done);
  held.open();
  expect([await send("run", "slow"), started]).toEqual([done, ["slow", "k"]]);
});

test("stop takes no more commands, and waits for the running ones", async () => {
  const { held, run } = slowHandler();
  const { send, running } = await serve({ run });
  const slow = send("run", "slow");
  await held.reached;
  let stopped = false;
  const stopping = running.stop().then(() => {
    stopped = true;
  });
  await until("nobody to listen", () => send("run").then(() => false, Boolean));
  expect(stopped).toBe(false);
  held.open();
  await stopping;
  expect(await slow).toEqual(done);
});

test("it rides out a broker outage, and can stop during one", async () => {
  const { broker, bus, request, send, running } = await serve();
  expect(await send("run")).toEqual(done);
  await broker.restart();
  const reply = await until("an answer", () => request(encode(message("settle")), 1000));
  expect(decode(reply.data)).toEqual(done);
  await broker.kill();
  await until("the connection to drop", () => !bus.connected);
  await running.stop();
});

test("logs name the saga, id and step, and hold no payload", async () => {
  const run = ({ key }) => (key === "bad" ? { receipt: ["secret"] } : { receipt: "secret" });
  const { send, lines } = await serve({ run });
  for (const key of ["good", "bad"]) await send("run", key, { input: { card: "secret" } });
  const place = { participant: "shop", saga: "order", step: "stock" };
  expect(lines).toMatchObject([
    { ...place, id: "id-good", outcome: "done" },
    { ...place, id: "id-bad", level: 40 },
  ]);
  expect(JSON.stringify(lines)).not.toContain("secret");
});

test("complete tells the engine, through a busy answer, and again when it is repeated", async () => {
  const { engine, participant, send } = await serve({
    outside: true,
    keyLifetime: "12h",
    run: ({ pending }) => pending(),
  });
  await send("run");
  expect(await participant.complete("take", "k", done, { tellFor: 0 })).toMatchObject({ stored: true, told: false });
  const heard = [];
  engine.subscribe("skald.complete.order", (request) => {
    if (heard.push(decode(request.data)) === 1) refuse(engine, request, new SkaldError("busy", "later"));
    else answer(engine, request, { status: "running" });
  });
  await engine.flush();
  expect(await participant.complete("take", "k", done, { tellFor: "1m" })).toMatchObject({ stored: false, told: true });
  expect(heard.slice(0, 2)).toEqual(Array(2).fill({ id: "id-k", key: "k", reply: done }));
});

test("the start is refused for two participants of one name, or an unknown format", async () => {
  const bus = await busOn(await startBroker());
  const database = await sqliteDatabase(Libsql);
  await expect(startParticipants(bus, [shopOn(database), shopOn(database)])).rejects.toThrow("two participants");
  await database.store.rows.open();
  await database.store.transaction((tx) => sql(tx, "UPDATE skald_format SET version = 9"));
  await expect(startParticipants(bus, [shopOn(database, {}, database.replica())])).rejects.toThrow("format 9");
});
