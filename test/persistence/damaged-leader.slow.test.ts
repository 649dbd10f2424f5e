import { cpSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { findHeld } from "../../src/operator/held.js";
import { fetchPage } from "../../src/persistence/archive/pages.js";
import { readLabels } from "../../src/persistence/catalog.js";
import { firstTickets, takeTicket } from "../../src/persistence/flow.js";
import { storeHead } from "../../src/persistence/heads.js";
import { readNotices, storeNotice } from "../../src/persistence/notices.js";
import { readPauses, writePauses } from "../../src/persistence/pauses.js";
import { ensureRole, provision } from "../../src/persistence/provision.js";
import { msgpack } from "../../src/transport/codec.js";
import { api, fetchFromLeader, manage, store, streamInfo } from "../../src/transport/jetstream/api.js";
import { readMessage } from "../../src/transport/jetstream/checked-reads.js";
import { stepDown, updateStream } from "../../src/transport/jetstream/streams.js";
import { ask } from "../../src/transport/wire.js";
import { order } from "../actors/sagas.js";
import { ids, open, world } from "../actors/world.js";
import { startCluster, tempDir, until } from "../support/index.js";
import { damage } from "./damage.js";

const leaderOf = async (bus, stream) => (await streamInfo(bus, stream)).cluster.leader;

function elect(bus, stream, server) {
  const leads = async () => (await leaderOf(bus, stream)) === server || stepDown(bus, stream, server);
  return until(`${server} to lead ${stream}`, leads);
}

/** Stops a server once it has all that the others have, lets `harm` at its files, and starts it again. */
async function whileDown(cluster, index, harm) {
  const statesOn = async ({ monitorUrl }) => {
    const { account_details } = await (await fetch(`${monitorUrl}/jsz?streams=true`)).json();
    return String(
      account_details[0].stream_detail.map(({ name, state }) => [name, state.last_seq, state.messages]).sort(),
    );
  };
  await until("the servers to agree", async () => new Set(await Promise.all(cluster.nodes.map(statesOn))).size === 1);
  const node = cluster.nodes[index];
  await node.stop();
  harm(node.dataDir);
  await node.restart();
  await cluster.ready();
}

/** Changes the block of a stream that has this text, and is given where the text is. */
function harmAt(dataDir, stream, text, harm) {
  const path = readdirSync(dataDir, { recursive: true })
    .filter((name) => name.includes(`/${stream}/msgs/`) && name.endsWith(".blk"))
    .map((name) => join(dataDir, name))
    .find((each) => readFileSync(each).includes(text));
  const bytes = readFileSync(path);
  writeFileSync(path, harm(bytes, bytes.indexOf(text)));
}

const flipAt = (bytes, at) => bytes.fill(bytes[at + 8] ^ 1, at + 8, at + 9);
const cutAt = (bytes, at) => bytes.subarray(0, at);
const addStream = (bus, name, settings) =>
  manage(bus, ({ streams }) => streams.add({ name, subjects: [`${name}.*`], num_replicas: 3, ...settings }));
const release = (bus) =>
  ask(bus, "skald.admin.release.0", { by: "test", reason: "audited", forgotten: [], last: true }, 90_000);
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

test("where every replica lacks something, only what the leader lacks is refused, and the elections end", async () => {
  const cluster = await startCluster();
  const logs = [];
  const bus = await open(cluster.url, logs);
  await addStream(bus, "notes");
  for (const id of ids(5)) await store(bus, `notes.${id}`, Buffer.from(`the note ${id} and more`));
  for (const index of [0, 1, 2])
    await whileDown(cluster, index, (dataDir) => harmAt(dataDir, "notes", `s${index} and more`, flipAt));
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

  const { records } = await answerOf(() => fetchPage(bus, 1));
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
