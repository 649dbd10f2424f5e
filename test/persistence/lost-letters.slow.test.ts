// A dead letter that the broker has acknowledged and then loses is stored again from its saga's journal.
import { readFileSync } from "node:fs";
import { expect, test, vi } from "vitest";
import { readStuck } from "../../src/persistence/archive/stuck.js";
import { api, store } from "../../src/transport/jetstream/api.js";
import { order } from "../actors/sagas.js";
import { world } from "../actors/world.js";
import { until } from "../support/index.js";
import { damage } from "./damage.js";

const timings = { maintainEveryMs: 100, streamGoneAfterMs: 100 };
const reviewing = { ...timings, reviewLettersEveryMs: 100 };
const archived = ["a", "b", "c", "d"];
const byId = (letters) => letters.toSorted((one, other) => one.id.localeCompare(other.id));

/** One partition with a letter for each of four archived sagas, and for one that is still stuck. */
async function shop(timings) {
  const w = await world({ timings });
  w.stand.script = (command, apply) => (command.step === "ship" ? { outcome: "rejected", code: "no" } : apply());
  const engine = await w.engine({ partitions: 1 });
  for (const id of [...archived, "stuck"]) await w.client.run(order, { id, input: {} });
  for (const id of archived) await w.client.resolve(order, id, { verdict: "done", output: {} });
  const { store } = await partitionOf(engine);
  await until("the archive to have them", async () => {
    await store.archive.flush();
    return store.entries.size === 1 && store.entries.get("order/stuck").wakeAt !== 0;
  });
  const sent = byId(await w.letters());
  expect(sent).toHaveLength(5);
  return Object.assign(w, {
    first: engine,
    sent,
    remove: (stream, seq) => api(w.bus, `STREAM.MSG.DELETE.skald_${stream}`, { seq, no_erase: true }),
    restored: () => w.logs.filter(({ msg }) => msg.includes("has lost a dead letter")).map(({ id }) => id),
    expectAllLetters: () => expect.poll(() => w.letters().then(byId), { timeout: 30_000 }).toEqual(sent),
  });
}

const partitionOf = (engine) => until("the partition", () => engine.ownership.owned.get(0)?.partition);
const review = async (engine) => (await partitionOf(engine)).letters.review();

test("letters that go from the beginning, the middle and the end come back as they were, once each", async () => {
  const w = await shop(reviewing);
  const inOrder = await w.letters();
  for (const seq of [1, 3, 5]) await w.remove("deadletters", seq);
  await w.expectAllLetters();
  await until("each to be logged", () => w.restored().length === 3);
  expect(w.restored().sort()).toEqual([0, 2, 4].map((index) => inOrder[index].id).sort());
});

test("all letters come back after their stream is deleted", async () => {
  const w = await shop(reviewing);
  await api(w.bus, "STREAM.DELETE.skald_deadletters");
  await w.expectAllLetters();
});

test("the next owner notices a lost tail, though other letters have taken its sequences", async () => {
  const w = await shop(timings);
  await w.first.stop();
  await w.broker.stop();
  expect(damage(w.broker.dataDir, "deadletters", "truncate")).toBe(1);
  await w.broker.restart();
  await until("the connection", () => api(w.bus, "INFO"));
  const second = await w.engine({ partitions: 1 });
  const lost = 5 - (await w.letters()).length;
  expect(lost).toBeGreaterThan(0);
  for (let index = 0; index < lost; index++) await w.client.run(order, { id: `z${index}`, input: {} });
  await until("as many letters as before", async () => (await w.letters()).length === 5);
  expect((await review(second)).matched).toBe(false);
  expect(byId(await w.letters()).slice(0, -lost)).toEqual(w.sent);
  expect((await review(second)).matched).toBe(true);
});

test("no journal is searched while nothing is lost, not after a takeover and not while letters are raised", async () => {
  const w = await shop(timings);
  await w.first.stop();
  const second = await w.engine({ partitions: 1 });
  const raised = Promise.all(
    Array.from({ length: 200 }, (_, index) => w.client.run(order, { id: `z${index}`, input: {} })),
  );
  do expect((await review(second)).matched).toBe(true);
  while ((await w.letters()).length < 205);
  await raised;
  expect(await review(second)).toEqual({ read: 205, matched: true });
  expect(w.logs.filter(({ msg }) => msg.includes("stored again"))).toEqual([]);
});

test("an erased saga's letter stays deleted, beside one that is lost", async () => {
  const w = await shop(timings);
  const seq = (await w.letters()).findIndex(({ id }) => id === "c") + 1;
  await w.client.erase(order, "b", { reason: "asked" });
  await w.remove("deadletters", seq);
  await review(w.first);
  expect(byId(await w.letters())).toEqual(w.sent.filter(({ id }) => id !== "b"));
  expect((await review(w.first)).matched).toBe(true);
});

test("after an owner that kept no digest, every journal is compared", async () => {
  const w = await shop(timings);
  await (await partitionOf(w.first)).store.log.writeCheckpoint({ letters: undefined });
  await w.first.stop();
  for (const seq of [1, 2, 3, 4, 5]) await w.remove("deadletters", seq);
  await review(await w.engine({ partitions: 1 }));
  expect(byId(await w.letters())).toEqual(w.sent);
});

test("a stuck saga's letter that the archive has lost is repeated there, for subscribers", async () => {
  const w = await shop(timings);
  const copies = async () => {
    const found = [];
    for await (const letter of readStuck(w.bus, new AbortController().signal)) found.push(letter);
    return byId(found);
  };
  const { message } = await api(w.bus, "STREAM.MSG.GET.skald_archive", { last_by_subj: "skald.archive.stuck" });
  await w.remove("archive", message.seq);
  expect(await copies()).toHaveLength(4);
  for (const _time of [1, 2]) await review(w.first);
  expect(await copies()).toEqual(w.sent);
});

test("a search whose log takes no writes gives way to that of another partition", async () => {
  const [stalled, other] = [await shop({ ...timings, logPatienceMs: 100 }), await shop(timings)];
  for (const w of [stalled, other]) await w.remove("deadletters", 1);
  const { log } = (await partitionOf(stalled.first)).store;
  const append = vi.spyOn(log, "append").mockReturnValue(new Promise(() => {}));
  const failure = review(stalled.first).catch((error) => error);
  await until("the search to wait for the log", () => append.mock.calls.length > 0);
  try {
    void review(other.first);
    await expect.poll(() => other.letters(), { timeout: 10_000 }).toHaveLength(5);
  } finally {
    append.mockRestore();
  }
  expect(await failure).toMatchObject({ code: "unavailable" });
  await review(stalled.first);
  await stalled.expectAllLetters();
});

test("the journals are not searched again while the archive refuses a stuck saga's letter", async () => {
  const w = await shop(timings);
  await w.client.erase(order, "b", { reason: "asked" });
  const { message } = await api(w.bus, "STREAM.MSG.GET.skald_archive", { last_by_subj: "skald.archive.stuck" });
  await w.remove("archive", message.seq);
  const { config } = await api(w.bus, "STREAM.INFO.skald_archive");
  await api(w.bus, "STREAM.UPDATE.skald_archive", { ...config, max_msg_size: 10 });
  const pages = vi.spyOn((await partitionOf(w.first)).store.archive.index, "pages");
  for (const _time of [1, 2]) await expect(review(w.first)).rejects.toThrow();
  expect(pages).toHaveBeenCalledOnce();
});

test.each([
  [1, true],
  [2, false],
])("the stored digest, marked as format %i, stands for its letters: %s", async (format, matched) => {
  const { letters, digest } = JSON.parse(
    readFileSync(new URL("samples/letter-digest-1.json", import.meta.url), "utf8"),
  );
  const w = await world({ timings });
  const first = await w.engine({ partitions: 1 });
  await (await partitionOf(first)).store.log.writeCheckpoint({ letters: { ...digest, format } });
  await first.stop();
  for (const letter of letters) await store(w.bus, "skald.deadletter.order", Buffer.from(JSON.stringify(letter)));
  expect(await review(await w.engine({ partitions: 1 }))).toEqual({ read: 2, matched });
});
