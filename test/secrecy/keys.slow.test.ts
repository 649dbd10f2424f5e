import BetterSqlite from "better-sqlite3";
import { createClient, sqlite, subscriber } from "skald-sagas";
import { beforeAll, expect, test } from "vitest";
import { listEventLetters } from "../../src/operator/events.js";
import { readKeyUse } from "../../src/operator/key-use.js";
import { generateKey, readKeys } from "../../src/transport/key-settings.js";
import { openSqlite } from "../participants/backends.js";
import { type Broker, skald, startBroker, until } from "../support/index.js";
import { Charged, card, input, namespaceOn, openTill, sale } from "./till.js";

const [old, fresh] = [generateKey(), generateKey()];
const idOf = (key) => readKeys({ keys: key }).current;
const lacks = (key) => `is encrypted with key ${idOf(key)}`;
const charged = { cards: [{ number: card, brand: "visa" }] };
const newTill = (db = openSqlite(BetterSqlite), options = {}) => ({ db, ...openTill(sqlite(db, options)) });

let broker: Broker;
beforeAll(async () => {
  broker = await startBroker();
});

async function running(keys, options = {}) {
  const world = namespaceOn(broker);
  const app = newTill();
  const engine = await world.engine(keys, options);
  const serving = await world.serve(keys, [app.till, app.books]);
  const client = await world.client();
  await client.run(sale, { id: "sold", input });
  await client.run(sale, { id: "waiting", input, until: "hold" });
  await until("the archive", () => app.heard.ended.length === 1);
  return { world, app, client, engine, serving, stop: () => Promise.all([engine.stop(), serving.stop()]) };
}

test("what was stored before there was a key opens, and live journals are written again under the key", async () => {
  const { world, app, client, stop } = await running(undefined);
  await stop();
  await world.engine(old);
  const again = newTill(app.db);
  await world.serve(old, [again.till, again.books]);
  const operator = await world.open();
  await until(
    "the logs to be rewritten",
    async () => !(await readKeyUse(operator)).keys.find(({ id }) => !id).stored.logs,
  );
  expect(await client.run(sale, { id: "sold", input })).toMatchObject({ created: false, output: { paidWith: card } });
  await client.cancel(sale, "waiting");
  expect((await client.outcome(sale, "waiting")).status).toBe("compensated");
  expect(again.heard.undone).toEqual([[card, card]]);
});

test("a resolve needs no key, also while it waits for an engine", async () => {
  const { world, stop } = await running(old);
  await stop();
  const args = ["resolve", "sale", "waiting", "--verdict", "done", "--reason", "by hand"];
  expect(await skald([...args, "--server", broker.url, "--namespace", world.namespace]).finished()).toMatchObject({
    code: 5,
    stderr: expect.stringContaining("this needs a running engine"),
  });
});

test("with no key or a wrong one, each part refuses and names the key, and nothing is lost", async () => {
  const { world, app, client, stop } = await running(old);
  const stranger = newTill();
  await expect(world.serve(undefined, [stranger.till])).rejects.toThrow(`namespace ${world.namespace} ${lacks(old)}`);
  await stop();
  await expect(world.serve(undefined, [stranger.books])).rejects.toThrow(`_events ${lacks(old)}`);
  for (const keys of [undefined, fresh]) {
    await expect(world.engine(keys)).rejects.toThrow(`namespace ${world.namespace} ${lacks(old)}`);
    await expect(world.serve(keys, [newTill(app.db).till])).rejects.toThrow(`this database ${lacks(old)}`);
    const { outbox } = newTill(app.db, { keys });
    const publishing = ({ publish }) => publish(Charged, charged);
    await expect(outbox.transaction(publishing)).rejects.toThrow(lacks(old));
    expect(app.db.transaction(() => void outbox.join(app.db, publishing))).toThrow(lacks(old));
  }
  const command = (args, key) =>
    skald([...args, "--server", broker.url, "--namespace", world.namespace], { env: { SKALD_KEYS: key } }).finished();
  const reads = [
    ["show", "sale", "waiting"],
    ["history", "sale", "sold"],
    ["show", "sold"],
    ["list"],
    ["audit"],
    ["status"],
  ];
  for (const [index, args] of reads.entries()) {
    const { code, stdout, stderr } = await command(args, index % 2 ? fresh : "");
    expect(stdout + stderr, args.join(" ")).toContain(lacks(old));
    expect(stdout + stderr, args.join(" ")).not.toMatch(/lost|damaged|no saga|never ran/);
    expect(code).toBe(1);
  }
  const served = skald(["console", "--json", "--server", broker.url, "--namespace", world.namespace]);
  await served.printed("}\n");
  const page = await fetch(new URL("api/saga?saga=sale&id=sold", JSON.parse(served.stdout).url));
  expect((await page.json()).error.message).toContain(lacks(old));
  expect((await command(["history", "sale", "sold"], old)).stdout).toContain("completed");

  await world.engine(old);
  await world.serve(old, [app.till]);
  await client.signal(sale, "waiting", { name: "approval", signalId: "1", data: { pin: "1" } });
  expect((await client.outcome(sale, "waiting")).output.paidWith).toBe(card);
});

test("a participant that started without keys before its engine writes no row", async () => {
  const world = namespaceOn(broker);
  const app = newTill();
  await world.serve(undefined, [app.till]);
  await world.engine(old);
  const client = await world.client();
  await client.start(sale, { id: "sold", input });
  await until("the refusal", () => world.logs.some((line) => line.includes(lacks(old))));
  expect(app.db.prepare("SELECT * FROM skald_barrier").all()).toEqual([]);
});

test("a key that is put first too early stops no saga, and only delays a subscriber that lacks it", async () => {
  const { world, app, client, engine, serving } = await running(old);
  await serving.stop();
  const behind = newTill();
  const reading = await world.serve(old, [newTill(app.db).books]);
  await world.serve([fresh, old], [behind.till]);
  const ahead = await world.engine([fresh, old]);
  await until("the hand-over", () => engine.ownership.owned.size === 0 && ahead.ownership.owned.size === 2);
  expect((await client.run(sale, { id: "second", input })).status).toBe("completed");
  for (const what of ["an event Charged", "the archive"]) {
    await until(what, () => world.logs.some((line) => line.includes(`${what} ${lacks(fresh)}`)));
  }
  await reading.stop();
  const caughtUp = newTill(app.db);
  await world.serve([old, fresh], [caughtUp.books]);
  await until("both", () => caughtUp.heard.charged.length === 1 && caughtUp.heard.ended.includes("second"));
  expect(await listEventLetters(await world.open([old, fresh]))).toEqual([]);
});

test("a retry that waits for its key uses up none of its attempts", async () => {
  const world = namespaceOn(broker);
  const { db, till, outbox } = newTill();
  let attempts = 0;
  const failing = () => {
    const run = () => Promise.reject(new Error(`attempt ${++attempts}`));
    return subscriber("books", sqlite(db)).on(Charged, { from: "oldest", retryFor: 1500, run });
  };
  const first = await world.serve([fresh, old], [till, failing()]);
  await outbox.transaction(({ publish }) => publish(Charged, charged));
  await until("a retry", () => attempts >= 2);
  await first.stop();
  // The database is left as by a replica that writes with the old key, so one that has only that key may start.
  db.exec("DELETE FROM skald_probe");
  const behind = await world.serve(old, [failing()]);
  const waits = () => world.logs.filter((line) => line.includes(`an event's retry ${lacks(fresh)}`)).length;
  await until("two deliveries without the key", () => waits() >= 2);
  await behind.stop();
  await world.serve([fresh, old], [failing()]);
  const operator = await world.open([fresh, old]);
  const { letter } = await until("the letter", async () => (await listEventLetters(operator))[0]);
  expect([attempts, letter.attempts]).toEqual([5, 5]);
});

test("skald keys says when an old key is no longer needed, and the namespace then runs without it", async () => {
  const { world, app, client, stop } = await running(old, { retention: "3s" });
  const operator = await world.open([fresh, old]);
  const useOfOld = async () => (await readKeyUse(operator)).keys.find(({ id }) => id === idOf(old));
  const before = await useOfOld();
  expect(before.needed).toBe("yes");
  expect(Object.keys(before.stored)).toEqual(expect.arrayContaining(["logs", "events", "database of till"]));
  await stop();

  const engine = await world.engine([fresh, old]);
  const again = newTill(app.db);
  const brief = { keepRowsFor: 0, keepEventsFor: 0, pruneEvery: 100 };
  const serving = await world.serve([fresh, old], [again.till, again.books], brief);
  // The waiting saga's journal is written again, but its undo still needs the row.
  await until("all but the row to go", async () =>
    Object.keys((await useOfOld()).stored).every((place) => /^database/.test(place)),
  );
  expect((await useOfOld()).needed).toBe("yes");
  await client.cancel(sale, "waiting");
  await client.run(sale, { id: "waiting-2", input, until: "hold" });
  await until("the old key to be free", async () => (await useOfOld()).needed === "no");
  const args = ["keys", "--server", broker.url, "--namespace", world.namespace];
  const { stdout } = await skald(args, { env: { SKALD_KEYS: `${fresh},${old}` } }).finished();
  expect(stdout).toContain(`key ${idOf(old)} (number 2 of your keys): no longer needed`);
  await Promise.all([engine.stop(), serving.stop()]);
  expect((await useOfOld()).needed).toBe("unknown");

  await world.engine(fresh);
  await world.serve(fresh, [newTill(app.db).till]);
  await client.cancel(sale, "waiting-2");
  expect((await client.outcome(sale, "waiting-2")).status).toBe("compensated");
});

test("a key that is dropped too early is refused where it is needed, and an id is not taken for new", async () => {
  const { world, client, stop } = await running(old);
  await stop();
  await (await world.engine([fresh, old])).stop();
  const hasty = await world.engine(fresh);
  const once = createClient(await world.open(), { retryFor: 0 });
  await expect(once.start(sale, { id: "sold", input })).rejects.toThrow(lacks(old));
  expect(world.logs.join()).not.toContain("is held");
  await hasty.stop();
  await world.engine([fresh, old]);
  expect(await client.run(sale, { id: "sold", input })).toMatchObject({ created: false, status: "completed" });
});

test("encryption is turned off only in so many words", async () => {
  const { world, app, client, stop } = await running(old);
  await stop();
  await expect(world.engine("none")).rejects.toThrow(lacks(old));
  await world.engine(["none", old]);
  await world.serve(["none", old], [newTill(app.db).till]);
  await client.run(sale, { id: "waiting-2", input, until: "hold" });
  expect(app.db.prepare("SELECT input FROM skald_barrier WHERE saga_id = 'waiting-2'").get().input).toContain(card);
});

test("a row's ciphertext opens in no other row", async () => {
  const { till, db, heard } = newTill(undefined, { keys: (await skald(["keygen"]).finished()).stdout });
  const send = (op, key) => till.handle("hold", { op, key, saga: "sale", id: key, step: "hold", attempt: 1, input });
  await Promise.all([send("run", "a"), send("run", "b")]);
  db.exec("UPDATE skald_barrier SET input = (SELECT input FROM skald_barrier WHERE key = 'a') WHERE key = 'b'");
  expect(await send("undo", "b")).toMatchObject({
    outcome: "retry",
    message: expect.stringContaining("AlteredCiphertext"),
  });
  expect(await send("undo", "a")).toEqual({ outcome: "done" });
  expect(heard.undone).toEqual([[card, card]]);
});
