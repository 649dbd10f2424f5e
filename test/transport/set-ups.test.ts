// Servers and accounts that are not as `skald dev` makes them.
import { connect, createClient, event, memory, startParticipants, subscriber } from "skald-sagas";
import { expect, test } from "vitest";
import { z } from "zod";
import { api, store, streamInfo } from "../../src/transport/jetstream/api.js";
import { readStream } from "../../src/transport/jetstream/read-stream.js";
import { ensureStream, trimStream } from "../../src/transport/jetstream/streams.js";
import { order } from "../actors/sagas.js";
import { open, world } from "../actors/world.js";
import { cleanUp, startBroker, until } from "../support/index.js";

const sale = (id) => ({ id, input: { title: "Dune" } });
const account = (limits) => ({
  config: `accounts { A { jetstream { ${limits} }, users: [{ user: a, password: a }] } }\nno_auth_user: a`,
});

async function fill(bus, name, count, bytes = 1) {
  await ensureStream(bus, { name, subjects: [name] });
  for (let index = 0; index < count; index++) await store(bus, name, Buffer.alloc(bytes));
}

async function read(bus, name, range) {
  const messages = [];
  for await (const chunk of readStream(bus, name, range)) messages.push(...chunk);
  return messages;
}

test("a log is replayed under a small max_request_batch", async () => {
  const w = await world({ jetstream: "limits { max_request_batch: 3 }" });
  const first = await w.engine({ partitions: 1 });
  for (const id of [1, 2, 3]) await w.client.run(order, sale(id));
  await first.stop();
  await w.engine({ partitions: 1, signal: AbortSignal.timeout(30_000) });
  expect(await w.client.run(order, sale(3))).toMatchObject({ created: false, status: "completed" });
});

test("the readers of one connection ask for no more at once than a server lets wait for it", async () => {
  // A server counts bytes as pending until its whole write has returned, so it can count up to twice what is asked for.
  const bus = await open((await startBroker({ config: "max_pending: 40MB" })).url);
  await fill(bus, "big", 5, 900_000);
  let [asked, most] = [0, 0];
  const publish = bus.publish.bind(bus);
  const subscribe = bus.subscribe.bind(bus);
  const subscriptions = new Map();
  bus.subscribe = (inbox, handler) => subscriptions.set(inbox, subscribe(inbox, handler)).get(inbox);
  const pulls = [];
  bus.publish = (subject, data, inbox, headers) => {
    if (subject.includes(".MSG.NEXT.")) pulls.push({ inbox, bytes: JSON.parse(data).max_bytes });
    asked = pulls.reduce((sum, pull) => sum + (subscriptions.get(pull.inbox).isClosed() ? 0 : pull.bytes), 0);
    most = Math.max(most, asked);
    publish(subject, data, inbox, headers);
  };
  const counts = await Promise.all(Array.from({ length: 32 }, async () => (await read(bus, "big", { to: 5 })).length));
  expect(counts).toEqual(Array(32).fill(5));
  expect(most).toBe(16 * 1024 * 1024);
});

test("a reader names its server, gives each message's time, and gives up on a stream that is short", async () => {
  const bus = await open((await startBroker({ config: "server_name: only\nmax_payload: 4MB" })).url);
  const before = Date.now();
  await fill(bus, "few", 3, 3_000_000);
  for (const seq of [0, 1, 2]) await trimStream(bus, "few", seq);
  const servers = [];
  const messages = await read(bus, "few", { to: 3, onServer: (name) => servers.push(name) });
  expect([servers, messages.map(({ seq }) => seq)]).toEqual([["only"], [2, 3]]);
  for (const { at } of messages) expect(at >= before && at <= Date.now()).toBe(true);
  await expect(read(bus, "few", { to: 4 })).rejects.toMatchObject({
    code: "unavailable",
    message: "few stopped delivering before message 4 on server only",
  });
});

test.each([
  ["max_file: 1GB, max_bytes_required: true", 2 ** 30],
  ["max_file: 1GB, max_bytes_required: true, disk_max_stream_bytes: 20MB", 20 * 2 ** 20],
  ["max_bytes_required: true", 2 ** 30],
])("in an account with %s, every stream gets a size", async (limits, largest) => {
  const w = await world(account(limits));
  await w.engine({ partitions: 8, signal: AbortSignal.timeout(30_000) });
  expect((await w.client.run(order, sale(1))).status).toBe("completed");
  const heard = [];
  const Rang = event("Rang", z.object({}));
  const bell = subscriber("bell", memory()).on(Rang, { from: "oldest", run: () => void heard.push(1) });
  const outbox = bell.outbox({ publishes: [Rang] });
  const running = await startParticipants(w.bus, [bell]);
  cleanUp(() => running.stop());
  await outbox.transaction(({ publish }) => publish(Rang, {}));
  await until("the event", () => heard.length);
  const { streams } = await api(w.bus, "STREAM.LIST");
  expect(streams).toHaveLength(18);
  for (const { config } of streams) {
    expect(config.max_bytes).toBeGreaterThanOrEqual(2 ** 20);
    expect(config.max_bytes).toBeLessThanOrEqual(largest);
  }
});

test.each([
  [account("max_streams: 1"), /maximum number of streams.*Skald needs one for each partition/],
  [{ ...account("max_bytes_required: true"), jetstream: "max_file_store: 1MB" }, /requires a size, and \d+ bytes/],
  [{ config: "accounts { A { users: [{ user: a, password: a }] } }\nno_auth_user: a" }, /may not use JetStream/],
])("an account without room is refused with the cause: %#", async (options, cause) => {
  const w = await world(options);
  await expect(w.engine({ signal: AbortSignal.timeout(30_000) }).then(() => "started")).rejects.toThrow(cause);
});

test("a stream that records the starts is not taken for an engine", async () => {
  const w = await world();
  await api(w.bus, "STREAM.CREATE.audit", { name: "audit", subjects: ["skald.start.>"] });
  const impatient = createClient(w.bus, { retryFor: 0, timeout: 300 });
  await expect(impatient.start(order, sale(1))).rejects.toMatchObject({ code: "unavailable" });
  await w.engine();
  expect(await w.once.run(order, sale(1))).toMatchObject({ created: true, status: "completed" });
  expect((await streamInfo(w.bus, "audit")).state.messages).toBe(2);
});

test("an inbox prefix is refused only among Skald's own subjects", async () => {
  const w = await world();
  await w.engine();
  for (const inboxPrefix of ["orders.reply", "orders.log", "skald.inbox"]) {
    const bus = await connect({ server: w.broker.url, inboxPrefix });
    cleanUp(() => bus.close());
    expect((await createClient(bus, { retryFor: 0, timeout: "20s" }).run(order, sale(1))).status).toBe("completed");
  }
  for (const inboxPrefix of ["skald.reply", "$JS.API", "other.log.0"]) {
    await expect(connect({ server: w.broker.url, inboxPrefix })).rejects.toThrow("where nobody answers");
  }
});
