import { rmSync } from "node:fs";
import { expect, test, vi } from "vitest";
import { standInFor } from "../../src/persistence/archive/amendments.js";
import { fetchPage } from "../../src/persistence/archive/pages.js";
import { preferWholeLeader } from "../../src/persistence/replicas.js";
import { msgpack } from "../../src/transport/codec.js";
import { fetchFromLeader, streamInfo } from "../../src/transport/jetstream/api.js";
import { stepDown } from "../../src/transport/jetstream/streams.js";
import { NoAnswer } from "../../src/transport/requester.js";
import { approval, order } from "../actors/sagas.js";
import { ids, world } from "../actors/world.js";
import { startCluster, until } from "../support/index.js";
import { damage } from "./damage.js";

test.each([
  ["truncate", "follows"],
  ["truncate", "leads"],
  ["empty", "leads"],
  ["flip", "leads"],
  ["wipe", "follows"],
])("one replica of three is damaged (%s) and %s: nothing is lost, and nothing runs twice", async (harm, role) => {
  const cluster = await startCluster();
  const w = await world({ timings: { maintainEveryMs: 300, reopenAfterMs: 500 } }, cluster);
  const [waiting, ended] = [ids(20, "w"), ids(20, "e")];
  let engine = await w.engine();
  for (const id of waiting) await w.client.run(approval, { id, input: {}, until: "hold" });
  for (const id of ended) await w.client.run(order, { id, input: {} });
  await engine.stop();

  const victim = cluster.nodes[2];
  await victim.stop();
  if (harm === "wipe") rmSync(`${victim.dataDir}/jetstream`, { recursive: true });
  else expect(damage(victim.dataDir, "log_\\d|index|archive", harm)).toBeGreaterThan(3);
  await victim.restart();
  await cluster.ready();
  for (const stream of role === "leads" ? ["log_0", "log_1", "index", "archive"] : []) {
    // The server may have noticed the damage, and then it does not stand for election until it has caught up.
    const leads = async () =>
      (await streamInfo(w.bus, `skald_${stream}`)).cluster.leader === "n2" || stepDown(w.bus, `skald_${stream}`);
    await until(`n2 to lead ${stream}`, leads, 10_000).catch(() => {});
  }

  for (let restarts = 0; restarts < 4; restarts++) {
    engine = await w.engine();
    for (const id of waiting) expect((await w.client.get(approval, id)).status).toBe("running");
    for (const id of ended) expect((await w.client.start(order, { id, input: {} })).started.created).toBe(false);
    await engine.stop();
  }
});

test("a page that an erasure has rewritten is not lost when a damaged leader lacks its amendment", async () => {
  const cluster = await startCluster();
  const w = await world({}, cluster);
  const engine = await w.engine({ partitions: 1 });
  await w.client.run(order, { id: "erased", input: { card: "4111-planted" } });
  await w.client.erase(order, "erased", { by: "test", reason: "asked for" });
  await engine.stop();
  const amendmentOnLeader = () =>
    fetchFromLeader(w.bus, "skald_archive", { last_by_subj: w.bus.subjects.amendment(1) });
  expect(await amendmentOnLeader()).toBeDefined();

  const victim = cluster.nodes[2];
  await victim.stop();
  expect(damage(victim.dataDir, "archive", "empty")).toBeGreaterThan(0);
  await victim.restart();
  await cluster.ready();
  const leads = async () =>
    (await streamInfo(w.bus, "skald_archive")).cluster.leader === "n2" || stepDown(w.bus, "skald_archive");
  await until("n2 to lead the archive", leads);
  expect(await amendmentOnLeader()).toBeUndefined();

  const { records } = await until("the page", () => fetchPage(w.bus, 1, { deniesDelete: false }));
  expect(records).toHaveLength(1);
  expect(Buffer.from(msgpack.pack(records)).includes("4111-planted")).toBe(false);
  await until("its stand-in", () => standInFor(w.bus, 1));
});

test("the search for a leader with the log's end comes to an end, though each election outlasts a request", async () => {
  const w = await world({ timings: { stepDownMs: 200 } }, await startCluster());
  await (await w.engine({ partitions: 1 })).stop();
  let [stepDowns, unanswered] = [0, 0];
  const send = w.bus.request.bind(w.bus);
  vi.spyOn(w.bus, "request").mockImplementation((subject, ...rest) => {
    if (subject.includes("STEPDOWN")) [stepDowns, unanswered] = [stepDowns + 1, 2];
    else if (unanswered-- > 0) return Promise.reject(new NoAnswer(subject, "timeout"));
    return send(subject, ...rest);
  });
  const { state } = await preferWholeLeader(w.bus, "skald_log_0", Infinity);
  expect(state.last_seq).toBeGreaterThan(0);
  expect([stepDowns, unanswered < 0]).toEqual([4, true]);
});
