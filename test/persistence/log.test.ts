import { expect, test } from "vitest";
import { eventsIn } from "../../src/persistence/journal.js";
import { packFrame } from "../../src/persistence/log/frames.js";
import { Kind } from "../../src/persistence/log/records.js";
import { Trimmer } from "../../src/persistence/log/trimmer.js";
import { PartitionStore } from "../../src/persistence/partition-store.js";
import { provision } from "../../src/persistence/provision.js";
import { placeOf, select } from "../../src/persistence/selection.js";
import { seal } from "../../src/persistence/stored-message.js";
import { msgpack } from "../../src/transport/codec.js";
import { api, fetchFromLeader, store, streamInfo } from "../../src/transport/jetstream/api.js";
import { ids, open } from "../actors/world.js";
import { cleanUp, startBroker } from "../support/index.js";
import { peekLog } from "./peek-log.js";

const state = { saga: "s", version: 1, fingerprint: "f", startedAt: 1 };
const summary = { status: "running", step: "x", since: 1, planned: false, wakeAt: 0 };

async function partition() {
  const bus = await open((await startBroker()).url);
  const namespace = await provision(bus, { partitions: 1 });
  const own = async () => {
    const owner = new PartitionStore(bus, namespace, 0);
    cleanUp(() => owner.log.close());
    await owner.open();
    const write = (id, output) =>
      owner.append(`s/${id}`, [{ type: "stepDone", at: 1, step: "x", output }], state, summary);
    return Object.assign(owner, {
      write,
      outputs: (id) => eventsIn(owner.entries.get(`s/${id}`).journal).map(({ output }) => output),
    });
  };
  return { bus, own, size: async () => (await streamInfo(bus, "skald_log_0")).state };
}

test("what is appended together is one message", async () => {
  const { own, size } = await partition();
  const owner = await own();
  const before = (await size()).last_seq;
  await Promise.all(ids(100).map((id) => owner.write(id, id)));
  expect((await size()).last_seq).toBe(before + 1);
  expect((await own()).entries.size).toBe(100);
});

test("after a fence the old owner can write nothing, and the new one has all that was acknowledged", async () => {
  const { own } = await partition();
  const old = await own();
  await old.write("a", 1);
  const fresh = await own();
  await expect(old.write("a", 2)).rejects.toMatchObject({ code: "unavailable" });
  await expect(old.write("a", 3)).rejects.toMatchObject({ code: "unavailable" });
  await fresh.write("a", null);
  expect((await own()).outputs("a")).toEqual([1, null]);
});

test("a block that a fence cut short counts for nothing", async () => {
  const { bus, own } = await partition();
  await (await own()).write("a", 1);
  for (const parts of [0, 2])
    await store(bus, "skald.log.0", packFrame({ writer: "gone", part: 0, parts, bytes: Buffer.from([0x91]) }));
  await (await own()).write("a", 2);
  expect((await own()).outputs("a")).toEqual([1, 2]);
});

test("copying forward while sagas go on loses and repeats nothing, and lets the log be trimmed", async () => {
  const { bus, own, size } = await partition();
  const owner = await own();
  const filler = "x".repeat(100_000);
  await Promise.all(ids(20).map((id) => owner.write(id, "y".repeat(20_000))));
  for (const id of ids(30, "gone")) {
    await owner.write(id, filler);
    await owner.log.append([2, `s/${id}`]);
    owner.entries.delete(`s/${id}`);
  }
  let trimmed = false;
  const trimming = owner.maintain().then(() => (trimmed = true));
  let rounds = 0;
  for (; !trimmed; rounds++) await Promise.all(ids(20).map((id) => owner.write(id, rounds)));
  await trimming;
  expect((await size()).bytes).toBeLessThan(1_000_000);
  expect([...(await peekLog(bus, 0)).keys()].sort()).toEqual(ids(20, "s/s").sort());
  const next = await own();
  for (const id of ids(20))
    expect(next.outputs(id).slice(1)).toEqual(Array.from({ length: rounds }, (_, round) => round));
});

test.each([
  ["a newer format", seal(["later"], 4), "has format 4"],
  [
    "an unknown record",
    packFrame({ writer: "w", part: 0, parts: 1, bytes: msgpack.pack([[9, "s/a"]]) }),
    "record of kind 9",
  ],
])("a log with %s is refused, not skipped", async (_, message, words) => {
  const { bus, own } = await partition();
  await store(bus, "skald.log.0", message);
  await expect(own()).rejects.toThrow(words);
});

test("a log that has lost the beginning of a saga is refused", async () => {
  const { bus, own } = await partition();
  const owner = await own();
  await owner.write("a", 1);
  await owner.write("a", 2);
  await api(bus, "STREAM.PURGE.skald_log_0", { keep: 1 });
  await expect(own()).rejects.toThrow("skald_log_0 has lost messages");
});

test("someone else's message on the log's subject stops nothing", async () => {
  const { bus, own } = await partition();
  const first = await own();
  await first.write("a", 1);
  await store(bus, "skald.log.0", Buffer.from('{"type":"io.nats.jetstream.api.v1.stream_info_response"}'));
  await expect(first.write("a", "lost")).rejects.toMatchObject({ code: "unavailable" });
  await (await own()).write("a", 2);
  expect((await own()).outputs("a")).toEqual([1, 2]);
});

test("a frame with one bit flipped is missed, even where the broker took it for whole", async () => {
  const { bus, own } = await partition();
  const owner = await own();
  await owner.write("a", 1);
  const frame = (records) => packFrame({ writer: owner.log.writer, part: 0, parts: 1, bytes: msgpack.pack(records) });
  const flipped = Buffer.from(frame([[2, "s/a"]]));
  flipped[flipped.indexOf("s/a") + 2] ^= 1;
  for (const message of [flipped, frame([])]) await store(bus, "skald.log.0", message);
  await expect(own()).rejects.toThrow("skald_log_0 has lost messages");
});

test("a flipped bit is missed in an owner's last block too, which a fence follows", async () => {
  const { bus, own, size } = await partition();
  await (await own()).write("a", 1);
  const last = (await size()).last_seq;
  await own();
  const messages = [];
  for (let seq = 1; seq <= (await size()).last_seq; seq++)
    messages.push(Buffer.from((await fetchFromLeader(bus, "skald_log_0", { seq })).data));
  messages[last - 1][messages[last - 1].indexOf("s/a") + 2] ^= 1;
  const { config } = await streamInfo(bus, "skald_log_0");
  await api(bus, "STREAM.DELETE.skald_log_0");
  await api(bus, "STREAM.CREATE.skald_log_0", config);
  for (const message of messages) await store(bus, "skald.log.0", message);
  await expect(own()).rejects.toThrow("skald_log_0 has lost messages");
});

test("a log whose sagas only wait is trimmed of its checkpoints", async () => {
  const { own, size } = await partition();
  const owner = await own();
  await owner.write("waiting", 1);
  await owner.maintain();
  const deciding = [["x".repeat(200_000), 1]];
  for (let count = 0; count < 10; count++) await owner.log.writeCheckpoint({ deciding });
  await owner.log.writeCheckpoint({ deciding: [] });
  await owner.maintain();
  expect((await size()).bytes).toBeLessThan(1_000_000);
  expect((await own()).outputs("waiting")).toEqual([1]);
});

test("the next page of a list begins behind a saga that cannot be replayed", async () => {
  const owner = await (await partition()).own();
  for (const id of ["a", "b"]) await owner.write(id, 1);
  const page = async (after?) =>
    (await select(owner.entries.values(), { statuses: ["running"], limit: 1, after }, Infinity)).rows[0];
  const first = await page();
  expect([first, await page(placeOf(first))]).toMatchObject([{ id: "a", lost: true }, { id: "b" }]);
});

test("a copy that is made while the log forgets an archived saga does not bring it back", async () => {
  const { bus, own } = await partition();
  const owner = await own();
  await owner.write("live", 1);
  await owner.write("ended", 1);
  await owner.write("live", 2);
  const ended = owner.entries.get("s/ended");
  ended.summarize({ ...summary, status: "completed", since: Date.now(), wakeAt: Infinity });
  const trimmer = new Trimmer(bus, owner.log, (entry) => owner.archive.isForgetting(entry));
  const append = owner.log.append.bind(owner.log);
  const copies = [];
  owner.log.append = (record) => {
    const written = append(record);
    if (record?.[0] === Kind.forget) copies.push(trimmer.copyForward(owner.entries, false));
    return written;
  };
  owner.archive.add(ended);
  await owner.archive.flush();
  expect(await Promise.all(copies)).toHaveLength(1);
  const next = await own();
  expect([[...next.entries.keys()], next.outputs("live")]).toEqual([["s/live"], [1, 2]]);
});

/** An owner with sagas that have ended, and that `end` gives to the archive one by one. */
async function withEnded(count) {
  const owner = await (await partition()).own();
  await Promise.all(ids(count).map((id) => owner.write(id, 1)));
  const left = [...owner.entries.values()];
  const end = (output = "") => {
    const entry = left.pop();
    entry?.append(Buffer.from(output));
    entry?.summarize({ ...summary, status: "completed", since: Date.now(), wakeAt: Infinity });
    if (entry) owner.archive.add(entry);
    return entry?.key;
  };
  return { owner, left, end };
}

test("a flush of the archive ends though sagas keep ending", async () => {
  const { owner, left, end } = await withEnded(20);
  const append = owner.log.append.bind(owner.log);
  owner.log.append = (record) => {
    if (record?.[0] === Kind.forget) end();
    return append(record);
  };
  const key = end();
  await owner.archive.flush();
  expect([owner.entries.has(key), left.length]).toEqual([false, 18]);
});

test.each([
  ["later flushes keep coming", (owner, end) => [end(), owner.archive.flush()]],
  ["full pages keep coming", (_, end) => end("x".repeat(70_000))],
])("a flush of the archive waits only for its own sagas, though %s", async (_, keepBusy) => {
  const { owner, left, end } = await withEnded(20);
  const append = owner.log.append.bind(owner.log);
  owner.log.append = (record) => {
    if (record?.[0] === Kind.forget && left.length > 0) keepBusy(owner, end);
    return append(record);
  };
  end();
  await owner.archive.flush();
  expect(left.length).toBe(18);
});

test("a flush of the archive does not take a full page's write for its own", async () => {
  const { owner, end } = await withEnded(2);
  const key = end();
  const flushed = owner.archive.flush();
  end("x".repeat(70_000));
  await flushed;
  expect(owner.entries.has(key)).toBe(false);
});

test("the archive counts as damaged only until its lost page is back", async () => {
  const { bus, own } = await partition();
  const owner = await own();
  await store(bus, bus.subjects.stuck(), Buffer.from("first"));
  await owner.write("a", 1);
  const entry = owner.entries.get("s/a");
  entry.summarize({ ...summary, status: "completed", since: Date.now(), wakeAt: Infinity });
  owner.archive.add(entry);
  await owner.archive.flush();
  const { index } = owner.archive;
  const { config } = await streamInfo(bus, "skald_archive");
  const { subject, data } = await fetchFromLeader(bus, config.name, { seq: 2 });
  await api(bus, "STREAM.MSG.DELETE.skald_archive", { seq: 2 });
  await expect(index.find("s/a")).rejects.toThrow("has lost page 2");
  await index.review([0, 0]);
  expect(index.damage?.message).toContain("has lost page 2");

  await api(bus, "STREAM.DELETE.skald_archive");
  await api(bus, "STREAM.CREATE.skald_archive", config);
  await store(bus, bus.subjects.stuck(), Buffer.from("first"));
  await store(bus, subject, data);
  await index.review([0, 0]);
  expect([index.damage, (await index.find("s/a")).key]).toEqual([undefined, "s/a"]);
});

test("an owner does not trim a log that has been restored from a backup under it", async () => {
  const { bus, own, size } = await partition();
  const owner = await own();
  for (const round of [1, 2, 3, 4]) await owner.log.append([2, `s/${round}`]);
  await owner.maintain();
  const { config } = await streamInfo(bus, "skald_log_0");
  await api(bus, "STREAM.DELETE.skald_log_0");
  await api(bus, "STREAM.CREATE.skald_log_0", config);
  for (const round of [1, 2, 3]) await store(bus, "skald.log.0", Buffer.from(`older ${round}`));
  const results = await Promise.allSettled([owner.write("a", 1), owner.maintain()]);
  expect(results.map(({ status }) => status)).toEqual(["rejected", "rejected"]);
  expect(owner.log.signal.reason.message).toContain("has lost acknowledged writes");
  expect(await size()).toMatchObject({ first_seq: 1, messages: 3 });
});

test("a decision that comes after the log has closed changes no entry", async () => {
  const owner = await (await partition()).own();
  await owner.write("a", 1);
  owner.log.close();
  for (const id of ["a", "b"]) await expect(owner.write(id, 2)).rejects.toMatchObject({ code: "unavailable" });
  expect([owner.outputs("a"), owner.entries.size]).toEqual([[1], 1]);
});
