import { expect, test } from "vitest";
import { memory, startParticipants, subscriber } from "../../src/index.js";
import { explain } from "../../src/operator/explain.js";
import { readJournal } from "../../src/operator/journal.js";
import { listLetters } from "../../src/operator/letters.js";
import { listSagas } from "../../src/operator/list.js";
import { decisionRecord } from "../../src/persistence/log/records.js";
import { readNamespace } from "../../src/persistence/namespace.js";
import { PartitionStore } from "../../src/persistence/partition-store.js";
import { msgpack } from "../../src/transport/codec.js";
import { api } from "../../src/transport/jetstream/api.js";
import { nap } from "../actors/sagas.js";
import { world } from "../actors/world.js";
import { cleanUp, skald, until } from "../support/index.js";

test.each([
  ["an unknown event", msgpack.pack([1, [99]])],
  ["an event of a step that never started", msgpack.pack([1, [4, "never"]])],
  ["bytes that are no decision", Buffer.from([0x93, 0x01])],
])("a sleeping saga with %s is listed as stuck, harms no other, and can be abandoned", async (_, bytes) => {
  const w = await world({ timings: { surveyParticipantsMs: 50 } });
  const first = await w.engine({ partitions: 1 });
  for (const id of ["bad", "good"]) await w.client.start(nap, { id, input: "1h" });
  await first.stop();
  const store = new PartitionStore(w.bus, await readNamespace(w.bus), 0);
  await store.open();
  await store.log.append(decisionRecord(store.entries.get("nap/bad"), bytes));
  store.log.close();

  const expectShown = async () => {
    const listed = async (statuses) =>
      (await listSagas(w.bus, { statuses }, 10)).rows.map((row) => `${row.id} ${row.status}`);
    expect(await listed(["stuck"])).toEqual(["bad stuck"]);
    expect(await listed(undefined)).toEqual(["bad stuck", "good running"]);
    const { status, next } = await explain(w.bus, await readJournal(w.bus, "nap", "bad"));
    expect([status, next.command.verb]).toEqual(["stuck", "abandon"]);
  };
  await expectShown();
  const second = await w.engine({ partitions: 1 });
  await until("its letter", async () => (await listLetters(w.bus, { open: true }))[0]?.id === "bad");
  await expectShown();
  expect((await w.client.start(nap, { id: "bad", input: "1h" })).started).toMatchObject({
    created: false,
    status: "stuck",
  });

  const { code } = await skald(["abandon", "nap", "bad", "--reason", "by hand", "--server", w.broker.url]).finished();
  expect(code).toBe(0);
  await expect(w.client.cancel(nap, "bad")).rejects.toMatchObject({ code: "tooLate" });
  await second.stop();
  await w.engine({ partitions: 1 });
  expect((await w.client.get(nap, "bad")).status).toBe("abandoned");
  const { events } = await readJournal(w.bus, "nap", "bad");
  expect(events.at(-2)).toMatchObject({ type: "intervened", action: "abandon", reason: "by hand" });
  expect(Buffer.from(events[0].input.unreadableJournal, "base64").includes(bytes)).toBe(true);
});

test("the letter of an unreadable saga is raised again when the broker loses it", async () => {
  const w = await world({ timings: { reviewLettersEveryMs: 100 } });
  const first = await w.engine({ partitions: 1 });
  await w.client.start(nap, { id: "bad", input: "1h" });
  await first.stop();
  const store = new PartitionStore(w.bus, await readNamespace(w.bus), 0);
  await store.open();
  await store.log.append(decisionRecord(store.entries.get("nap/bad"), msgpack.pack([1, [99]])));
  store.log.close();
  await w.engine({ partitions: 1 });
  await until("its letter to be stored", () => w.logs.some(({ msg }) => msg === "stuck: dead letter"));
  const [{ letterId }] = await w.letters();
  await api(w.bus, "STREAM.MSG.DELETE.skald_deadletters", { seq: 1, no_erase: true });
  expect(await until("another", async () => (await w.letters())[0])).toMatchObject({ letterId, cause: "lost" });
});

test("a subscriber hears once of each time that a journal turns out unreadable, and of each such saga's end", async () => {
  const w = await world({ timings: { surveyParticipantsMs: 50 } });
  const [stuck, ended] = [[], []];
  const first = await w.engine({ partitions: 1 });
  for (const id of ["a", "b"]) await w.client.start(nap, { id, input: "1h" });
  await first.stop();
  const watcher = subscriber("watcher", memory())
    .onStuck("*", { run: ({ letter }) => stuck.push(letter.id) })
    .onEnded("*", { run: ({ answer }) => ended.push(answer.id) });
  const running = await startParticipants(w.bus, [watcher]);
  cleanUp(() => running.stop());
  const spoil = async (...ids) => {
    const store = new PartitionStore(w.bus, await readNamespace(w.bus), 0);
    await store.open();
    for (const id of ids)
      await store.log.append(decisionRecord(store.entries.get(`nap/${id}`), msgpack.pack([1, [99]])));
    store.log.close();
    return w.engine({ partitions: 1 });
  };

  const second = await spoil("a", "b");
  await until("both letters", () => stuck.length === 2);
  await second.stop();
  // The new owner raises the letter of b again, and the journal of a has grown.
  await spoil("a");
  await until("the second letter of a", () => stuck.length >= 3);
  for (const id of ["a", "b"]) await w.client.abandon(nap, id, { reason: "by hand" });
  await until("both ends", () => ended.length === 2);
  expect(stuck.sort()).toEqual(["a", "a", "b"]);
  expect(ended.sort()).toEqual(["a", "b"]);
});
