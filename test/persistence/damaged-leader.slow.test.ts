import { cpSync, rmSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, test, vi } from "vitest";
import { schedule } from "../../src/index.js";
import { findHeld } from "../../src/operator/held.js";
import { fetchPage } from "../../src/persistence/archive/pages.js";
import { readCatalog, readLabels } from "../../src/persistence/catalog.js";
import { firstTickets, takeTicket } from "../../src/persistence/flow.js";
import { storeHead } from "../../src/persistence/heads.js";
import { readNotices, storeNotice } from "../../src/persistence/notices.js";
import { readPauses, writePauses } from "../../src/persistence/pauses.js";
import { ensureRole, provision } from "../../src/persistence/provision.js";
import { readSchedule } from "../../src/persistence/schedules.js";
import { msgpack } from "../../src/transport/codec.js";
import { api, fetchFromLeader, manage, store, storeIfLast, streamInfo } from "../../src/transport/jetstream/api.js";
import { checkLeader, readMessage } from "../../src/transport/jetstream/checked-reads.js";
import { stepDown, updateStream } from "../../src/transport/jetstream/streams.js";
import { ask } from "../../src/transport/wire.js";
import { order } from "../actors/sagas.js";
import { ids, open, world } from "../actors/world.js";
import { cleanUp, startCluster, tempDir, until } from "../support/index.js";
import { auditStreams } from "./audited.js";
import { cutAt, damage, flipAt, harmAt } from "./damage.js";

const leaderOf = async (bus, stream) => (await streamInfo(bus, stream)).cluster.leader;

function elect(bus, stream, server) {
  const leads = async () => (await leaderOf(bus, stream)) === server || stepDown(bus, stream, server);
  return until(`${server} to lead ${stream}`, leads);
}

function agree(cluster) {
  const statesOn = async ({ monitorUrl }) => {
    const { account_details } = await (await fetch(`${monitorUrl}/jsz?streams=true`)).json();
    return String(
      account_details[0].stream_detail.map(({ name, state }) => [name, state.last_seq, state.messages]).sort(),
    );
  };
  return until("the servers to agree", async () => new Set(await Promise.all(cluster.nodes.map(statesOn))).size === 1);
}

/** Stops a server once it has all that the others have, lets `harm` at its files, and starts it again. */
async function whileDown(cluster, index, harm) {
  await agree(cluster);
  const node = cluster.nodes[index];
  await node.stop();
  harm(node.dataDir);
  await node.restart();
  await cluster.ready();
}

/** The answer to its creation can overtake its leader's subscription, so this waits until a write is refused. */
async function addStream(bus, name, settings) {
  await manage(bus, ({ streams }) => streams.add({ name, subjects: [`${name}.*`], num_replicas: 3, ...settings }));
  await until("the stream to listen", async () => !(await storeIfLast(bus, `${name}.probe`, Buffer.alloc(0), 1)));
}

async function release(bus) {
  const { audited } = await until("the audit", () => auditStreams(bus, 0));
  return ask(
    bus,
    "skald.admin.release.0",
    { by: "test", reason: "audited", forgotten: [], audited, last: true },
    90_000,
  );
}
/** A read that meets an election fails, and is repeated. One that answers must be right at once. */
const answerOf = async (read) => (await until("an answer", async () => [await read()]))[0];

test.each([
  ["cut short", cutAt],
  ["with a flipped bit", flipAt],
])("a leader whose files are %s hides no pause, ticket or notice", async (_, harm) => {
  const cluster = await startCluster();
  const bus = await open(cluster.nodes[0].url);
  await ensureRole(bus, await provision(bus, { partitions: 1 }), "flow");
  await store(bus, bus.subjects.catalog("order.1.abc"), Buffer.from("{}"));
  await writePauses(bus, { changes: 1, pauses: new Map([["paused-target", [{ from: 1 }]]]) }, 0);
  await storeNotice(bus, { letterId: "notice-of-money", saga: "order", id: "o", at: 1 });
  await store(bus, bus.subjects.catalog("order.2.def"), Buffer.from("{}"));
  for (const id of ["first-in-line", "second"])
    await takeTicket(bus, "k", { saga: "order", id, runId: id, startedAt: 1 });
  // What this connection has learned of the whole leaders must not be taken for the next.
  expect([(await readPauses(bus)).changes, (await firstTickets(bus, "k", 2)).length]).toEqual([1, 2]);

  await whileDown(cluster, 2, (dataDir) => {
    harmAt(dataDir, "skald_catalog", "notice-of-money", harm);
    harmAt(dataDir, "skald_catalog", "paused-target", harm);
    harmAt(dataDir, "skald_deadletters", "notice-of-money", harm);
    harmAt(dataDir, "skald_flow", '"first-in-line"', harm);
  });
  const underDamagedLeaders = async (streams, read) => {
    for (const stream of streams) await elect(bus, `skald_${stream}`, "n2");
    return answerOf(read);
  };
  await elect(bus, "skald_catalog", "n2");
  expect(await fetchFromLeader(bus, "skald_catalog", { last_by_subj: bus.subjects.catalog("pauses") })).toBeUndefined();
  expect((await underDamagedLeaders(["catalog"], () => readPauses(bus))).changes).toBe(1);
  expect(await underDamagedLeaders(["catalog"], () => readLabels(bus))).toHaveLength(2);
  expect(await underDamagedLeaders(["catalog", "deadletters"], () => readNotices(bus))).toHaveLength(1);
  expect(await underDamagedLeaders(["flow"], () => firstTickets(bus, "k", 1))).toMatchObject([{ id: "first-in-line" }]);
  expect(await leaderOf(bus, "skald_flow")).not.toBe("n2");

  // One whole follower is enough.
  await elect(bus, "skald_flow", "n2");
  await cluster.nodes[1].kill();
  expect(await answerOf(() => firstTickets(bus, "k", 1))).toMatchObject([{ id: "first-in-line" }]);
});

test("a stream that is too large to list is compared by its count, and its leader's index by what it can read", async () => {
  const cluster = await startCluster();
  const bus = await open(cluster.nodes[0].url);
  const streams = { cut: cutAt, flipped: flipAt };
  for (const name in streams) {
    await addStream(bus, name);
    for (let n = 0; n < 36; n++) await until("a write", () => store(bus, `${name}.bulk`, Buffer.alloc(1_000_000)));
    await store(bus, `${name}.wanted`, Buffer.from("the-wanted-message"));
    await store(bus, `${name}.later`, Buffer.from("later"));
  }
  await whileDown(cluster, 2, (dataDir) => {
    for (const name in streams) harmAt(dataDir, name, "the-wanted-message", streams[name]);
  });
  for (const name in streams) {
    const wanted = { last_by_subj: `${name}.wanted` };
    await elect(bus, name, "n2");
    expect(await fetchFromLeader(bus, name, wanted)).toBeUndefined();
    expect(String((await answerOf(() => readMessage(bus, name, wanted)))?.data)).toBe("the-wanted-message");
  }
});

test("what is deleted while the replicas are compared, and one lags, stays deleted, and the leader stays", async () => {
  const cluster = await startCluster();
  const logs = [];
  const bus = await open(cluster.nodes[0].url);
  await addStream(bus, "letters");
  await elect(bus, "letters", "n0");
  await Promise.all(ids(1000).map((id) => store(bus, `letters.${id}`, Buffer.from(id))));
  let deleted = 0;
  let deleting = true;
  const deletions = (async () => {
    for (; deleting && deleted < 1000; deleted++)
      await manage(bus, ({ streams }) => streams.deleteMessage("letters", deleted + 1, false)).catch(() => deleted--);
  })();
  for (const _ of ids(4)) {
    const reader = await open(cluster.nodes[0].url, logs);
    const lagsFrom = deleted;
    cluster.nodes[2].freeze();
    await until("deletions that one follower lacks", () => deleted >= Math.min(1000, lagsFrom + 20));
    cluster.nodes[2].thaw();
    const gone = deleted;
    const first = await answerOf(() => readMessage(reader, "letters", { seq: 1, next_by_subj: "letters.*" }));
    expect(first?.seq ?? Infinity).toBeGreaterThan(gone);
  }
  deleting = false;
  await deletions;
  expect([await leaderOf(bus, "letters"), logs]).toEqual(["n0", []]);
});

test.each([
  ["listed", 10],
  ["counted", 36_000],
])("a leader that expires messages before its followers do stays, in a stream that is %s", async (_, bytes) => {
  const cluster = await startCluster();
  const logs = [];
  const bus = await open(cluster.nodes[0].url, logs);
  await addStream(bus, "aging", { max_age: 4e9 });
  await elect(bus, "aging", "n0");
  const endAt = Date.now() + 10_000;
  const write = () => Promise.all(ids(8).map(() => store(bus, "aging.page", Buffer.alloc(bytes))));
  const writing = (async () => {
    while (Date.now() < endAt) await Promise.all([write().catch(() => {}), sleep(15)]);
  })();
  await until("the first expiry", async () => (await streamInfo(bus, "aging")).state.first_seq > 1);
  while (Date.now() < endAt) {
    const reader = await open(cluster.nodes[0].url, logs);
    await answerOf(() => checkLeader(reader, "aging"));
    await reader.close();
  }
  await writing;
  expect([await leaderOf(bus, "aging"), logs]).toEqual(["n0", []]);
});

test.each([36, 1])(
  "a leader that has lost the start of %d messages, long before they expire, is replaced",
  async (count) => {
    const cluster = await startCluster();
    const bus = await open(cluster.nodes[0].url);
    await addStream(bus, "aging", { max_age: 3600e9 });
    await store(bus, "aging.wanted", Buffer.from("the-wanted-message"));
    for (let n = 0; n < count; n++)
      await until("a write", () => store(bus, "aging.bulk", Buffer.alloc(count > 1 ? 1_000_000 : 1)));
    if (count > 1)
      for (const _ of ids(8)) await until("a write", () => store(bus, "aging.bulk", Buffer.alloc(1_000_000)));
    await whileDown(cluster, 2, (dataDir) => harmAt(dataDir, "aging", "the-wanted-message", cutAt));
    await elect(bus, "aging", "n2");
    const wanted = { last_by_subj: "aging.wanted" };
    expect(await fetchFromLeader(bus, "aging", wanted)).toBeUndefined();
    expect(await answerOf(() => readMessage(bus, "aging", wanted))).toBeDefined();
  },
);

test("on a single server, a damaged record of the catalog is refused, or written again by an engine that has it", async () => {
  const w = await world();
  const schedules = [schedule("yearly", { saga: order, cron: "0 0 29 2 *", timeZone: "UTC", input: () => ({}) })];
  const flip = async (...texts) => {
    await w.broker.stop();
    for (const text of texts) harmAt(w.broker.dataDir, "skald_catalog", text, flipLast(text));
    await w.broker.restart();
    await until("the broker", () => w.stream("catalog"));
  };
  const flipLast = (text) => (bytes) => flipAt(bytes, bytes.lastIndexOf(text));
  const pad = () => store(w.bus, w.bus.subjects.catalog("padding"), Buffer.from("{}"));
  const engine = await w.engine({ partitions: 1, schedules });
  await writePauses(w.bus, { changes: 1, pauses: new Map([["paused-target", [{ from: 1 }]]]) }, 0);
  await until("the engine to know", () => engine.context.flow.pauses.pauses.size === 1);
  await pad();
  await flip("paused-target", '"timeZone"');
  await until("the pauses", async () => (await readPauses(w.bus)).changes === 1);
  await until("the schedule", async () => (await readSchedule(w.bus, "yearly")).state);

  await engine.stop();
  await pad();
  await flip("paused-target", '"timeZone"', `"fingerprint":"${order.fingerprint}"`);
  for (const read of [readPauses(w.bus), readSchedule(w.bus, "yearly"), readCatalog(w.bus, order.label)].map((it) =>
    it.catch(String),
  ))
    expect(await read).toContain("is damaged on the broker's disk");
  await expect(writePauses(w.bus, { changes: 2, pauses: new Map() }, 0)).rejects.toThrow("failed its checksum");
  await expect(w.engine({ partitions: 1, schedules })).rejects.toThrow("schedule.yearly is damaged");
  expect((await readCatalog(w.bus, order.label)).outline).toEqual(order.outline);

  await api(w.bus, "STREAM.DELETE.skald_catalog");
  await w.engine({ partitions: 1, schedules });
  expect((await w.client.run(order, { id: "after", input: {} })).status).toBe("completed");
});

test("reads do not wait while a leader that was whole is compared again", async () => {
  const cluster = await startCluster();
  const bus = await open(cluster.nodes[0].url);
  await addStream(bus, "notes");
  await store(bus, "notes.one", Buffer.from("one"));
  await answerOf(() => readMessage(bus, "notes", { seq: 1 }));
  const request = bus.request.bind(bus);
  const stalled = [];
  bus.request = (subject, ...rest) =>
    subject.includes("CONSUMER.CREATE") ? new Promise(() => stalled.push(subject)) : request(subject, ...rest);
  const now = performance.now.bind(performance);
  let aheadMs = 0;
  const clock = vi.spyOn(performance, "now").mockImplementation(() => now() + aheadMs);
  cleanUp(() => clock.mockRestore());
  await until("the next comparison", async () => {
    aheadMs += 10_000;
    return (await readMessage(bus, "notes", { seq: 1 })) && stalled.length > 0;
  });
  expect(await readMessage(bus, "notes", { seq: 1 })).toMatchObject({ subject: "notes.one" });
});

test("where every replica lacks something, only what the leader lacks is refused, and the elections end", async () => {
  const cluster = await startCluster();
  const logs = [];
  const bus = await open(cluster.url, logs);
  await addStream(bus, "notes");
  for (const id of ids(5)) await store(bus, `notes.${id}`, Buffer.from(`the note ${id} and more`));
  // All at once, since a server that has found its damage agrees with no other, and a whole one could mend it.
  await agree(cluster);
  await Promise.all(cluster.nodes.map((node) => node.stop()));
  for (const [index, { dataDir }] of cluster.nodes.entries()) harmAt(dataDir, "notes", `s${index} and more`, flipAt);
  await Promise.all(cluster.nodes.map((node) => node.restart()));
  await cluster.ready();
  await until("no successor", async () => {
    await readMessage(bus, "notes", { seq: 4 });
    return logs.some(({ msg }) => msg.includes("no replica is known to be whole"));
  });
  const leader = await leaderOf(bus, "notes");
  expect(await readMessage(bus, "notes", { last_by_subj: "notes.s4" })).toBeDefined();
  await expect(readMessage(bus, "notes", { seq: 1, next_by_subj: `notes.s${leader[1]}` })).rejects.toThrow(
    `server ${leader} leads notes, and has lost some of its messages`,
  );
  expect(await leaderOf(bus, "notes")).toBe(leader);
});

test("an archive that denies deletes shows no erased payload when its leader has lost the overlay", async () => {
  const cluster = await startCluster();
  const w = await world({}, cluster);
  const bus = await open(cluster.nodes[0].url);
  const engine = await w.engine({ partitions: 1 });
  await updateStream(bus, { name: "skald_archive", deny_delete: true });
  await w.client.run(order, { id: "erased", input: { card: "4111-planted" } });
  await w.client.erase(order, "erased", { by: "test", reason: "asked for" });
  await engine.stop();
  await whileDown(cluster, 2, (dataDir) => harmAt(dataDir, "skald_archive", bus.subjects.amendment(1), cutAt));
  await elect(bus, "skald_archive", "n2");
  expect((await fetchFromLeader(bus, "skald_archive", { seq: 1 })).data.includes("4111-planted")).toBe(true);

  const { records } = await answerOf(() => fetchPage(bus, 1, { deniesDelete: true }));
  expect(records).toHaveLength(1);
  expect(Buffer.from(msgpack.pack(records)).includes("4111-planted")).toBe(false);
});

test("an engine replaces the damaged leader of a stream that it does not read", async () => {
  const cluster = await startCluster();
  const w = await world({ timings: { maintainEveryMs: 300 } }, cluster);
  await provision(w.bus, { partitions: 1 });
  await store(w.bus, w.bus.subjects.deadLetter("order"), Buffer.from("{}"));
  await whileDown(cluster, 2, (dataDir) => expect(damage(dataDir, "deadletters", "empty")).toBe(1));
  await w.engine({ partitions: 1 });
  await until("the engine to notice n2 in office", async () => {
    if (w.logs.some(({ stream, server }) => stream === "skald_deadletters" && server === "n2")) return true;
    await elect(w.bus, "skald_deadletters", "n2");
  });
  await until("another leader", async () => ["n0", "n1"].includes(await leaderOf(w.bus, "skald_deadletters")));
});

test("a release goes through though a server that was rolled back has left the log's leader ahead of its followers", async () => {
  const cluster = await startCluster();
  const [n0, n1, n2] = cluster.nodes;
  const w = await world({ timings: { reopenAfterMs: 300_000 } }, cluster);
  const { id: namespaceId } = await provision(w.bus, { partitions: 1 });
  await (await w.engine({ partitions: 1 })).stop();
  const write = () => until("a write", () => store(w.bus, w.bus.subjects.log(0), Buffer.from("someone else's")));
  const [store2, backup] = [join(n2.dataDir, "jetstream"), tempDir()];
  await whileDown(cluster, 2, () => cpSync(store2, backup, { recursive: true }));

  // Only n0 is left with these writes, and it is away while the others go on without them.
  await elect(w.bus, "skald_log_0", "n0");
  await n1.stop();
  for (const _ of ids(30)) await write();
  await Promise.all([n0.kill(), n2.kill()]);
  rmSync(store2, { recursive: true });
  cpSync(backup, store2, { recursive: true });
  await Promise.all([n1.restart(), n2.restart()]);
  await write();
  // n0 joins them again only from a snapshot that is past its own entries, and a server that stops makes one.
  for (const _ of ids(60)) await until("a purge", () => api(w.bus, "STREAM.PURGE.skald_log_0", { filter: "nothing" }));
  await Promise.all([n1.stop(), n2.stop()]);
  await Promise.all([n1.restart(), n2.restart()]);
  await write();
  await n0.restart();
  await cluster.ready();

  const lost = { namespaceId, partition: 0, epoch: 1, seq: 1000 };
  await until("a witness", () => storeHead(w.bus, 0, "lost", { positions: [lost] }).then(() => true));
  await w.engine({ partitions: 1 });
  await until("the partition to be held", async () => (await findHeld(w.bus)).length === 1);
  await until("n0 to follow", async () =>
    (await streamInfo(w.bus, "skald_log_0")).cluster.replicas.every(({ current }) => current),
  );
  await elect(w.bus, "skald_log_0", "n0");
  await release(w.bus);
  expect(w.logs.filter(({ msg }) => msg.includes("writes that the cluster dropped"))).not.toEqual([]);
  expect(n1.child.stderr).not.toContain("last sequence mismatch");
  expect((await w.client.run(order, { id: "after", input: {} })).status).toBe("completed");
}, 240_000);

test("a release whose log takes no writes fails with the cause, and can be made again", async () => {
  const w = await world({ timings: { logPatienceMs: 100, releasePatienceMs: 500, reopenAfterMs: 60_000 } });
  await (await w.engine({ partitions: 1 })).stop();
  await api(w.bus, "STREAM.PURGE.skald_log_0");
  await w.engine({ partitions: 1 });
  await until("the partition to be held", async () => (await findHeld(w.bus)).length === 1);
  await updateStream(w.bus, { name: "skald_log_0", max_msgs: (await w.stream("log_0")).messages });
  await expect(release(w.bus)).rejects.toThrow(/was given up, .*storage is full/);
  expect(await findHeld(w.bus)).toHaveLength(1);
  await updateStream(w.bus, { name: "skald_log_0", max_msgs: -1 });
  expect(await release(w.bus)).toMatchObject({ partition: 0 });
});
