// Leaves, domains, clusters of mixed versions, a damaged replica and a disk that refuses writes.
import { execFileSync } from "node:child_process";
import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { connect, createClient } from "skald-sagas";
import { expect, test } from "vitest";
import { Child } from "../../src/broker/child.js";
import { checkHealth } from "../../src/operator/health.js";
import { writePauses } from "../../src/persistence/pauses.js";
import { store, streamInfo } from "../../src/transport/jetstream/api.js";
import { readStream } from "../../src/transport/jetstream/read-stream.js";
import { ensureStream, stepDown, trimStream, updateStream } from "../../src/transport/jetstream/streams.js";
import { reservePort } from "../../tools/servers/ports.js";
import { order } from "../actors/sagas.js";
import { open, world } from "../actors/world.js";
import { cleanUp, skald, startBroker, startCluster, tempDir, until } from "../support/index.js";

const sale = (id, title = "Dune") => ({ id, input: { title } });
const realServer = () => execFileSync("which", [process.env.NATS_SERVER], { encoding: "utf8" }).trim();
const leafOf = (port) => `leafnodes { remotes: [{ url: "nats://127.0.0.1:${port}" }] }`;

async function startWithoutJetStream(config = "") {
  const [file, port] = [join(tempDir(), "nats.conf"), await reservePort()];
  writeFileSync(file, `listen: "127.0.0.1:${port}"\n${config}`);
  const child = new Child(process.env.NATS_SERVER, ["-c", file]);
  cleanUp(() => child.kill());
  await child.until("the server", () => child.stderr.includes("Server is ready"));
  return { url: `nats://127.0.0.1:${port}` };
}

async function expectServed(w, replicas) {
  await w.engine({ signal: AbortSignal.timeout(60_000) });
  expect((await w.client.run(order, sale(1))).status).toBe("completed");
  expect((await streamInfo(w.bus, "skald_log_0")).config.num_replicas).toBe(replicas);
  expect((await checkHealth(w.bus)).problems).toEqual([]);
}

test("a lone server without JetStream is refused", async () => {
  const w = await world({}, await startWithoutJetStream());
  await expect(w.engine()).rejects.toThrow("runs without JetStream");
});

test("a lone leaf with JetStream makes streams of one replica", async () => {
  const port = await reservePort();
  await startWithoutJetStream(`leafnodes { listen: "127.0.0.1:${port}" }`);
  await expectServed(await world({ config: leafOf(port), jetstream: "domain: edge" }), 1);
});

test("a cluster's node without JetStream uses that of the others", async () => {
  const cluster = await startCluster();
  const routes = /routes: \[.*\]/.exec(readFileSync(join(cluster.nodes[0].dataDir, "nats.conf"), "utf8"))[0];
  const relay = await startWithoutJetStream(`cluster { name: skald, listen: "127.0.0.1:-1", ${routes} }`);
  await expectServed(await world({}, relay), 3);
});

test("a leaf reaches the hub's JetStream by its domain, and says so if none is named", async () => {
  const port = await reservePort();
  const hub = await startBroker({ config: `leafnodes { listen: "127.0.0.1:${port}" }`, jetstream: "domain: hub" });
  const leaf = await startWithoutJetStream(leafOf(port));
  const w = await world({}, leaf);
  await expect(ensureStream(w.bus, { name: "a", subjects: ["a"] })).rejects.toThrow("--js-domain");
  await expect(connect({ server: leaf.url, jsDomain: "a b" })).rejects.toThrow("one token");

  const first = await w.process("--js-domain", "hub", "--partitions", "2");
  await w.client.run(order, sale(1));
  await first.stop();
  await w.process("--js-domain", "hub");
  expect(await w.client.run(order, sale(1))).toMatchObject({ created: false, status: "completed" });
  expect((await streamInfo(await open(hub.url), "skald_log_0")).config.num_replicas).toBe(1);
  const status = await skald(["status", "-s", leaf.url], { env: { NATS_JS_DOMAIN: "hub" } }).finished();
  expect(status.stdout).toContain("is healthy");
});

test("a log with fewer replicas than its namespace makes the status unhealthy", async () => {
  const w = await world({}, await startCluster());
  await expectServed(w, 3);
  await updateStream(w.bus, { name: "skald_log_1", num_replicas: 1 });
  const problem = "stream skald_log_1 has 1 of the namespace's 3 replicas: nats stream edit skald_log_1 --replicas 3";
  await expect.poll(async () => (await checkHealth(w.bus)).problems, { timeout: 60_000 }).toContain(problem);
});

/** The real server, with the version that it reports changed to one that has the purge fault. */
function oldServer() {
  const version = /: v(\S+)/.exec(execFileSync(realServer(), ["--version"]).toString())[1];
  const old = "2.12.2".length === version.length ? "2.12.2" : "2.11.11";
  const path = join(tempDir(), "nats-server");
  writeFileSync(path, readFileSync(realServer(), "latin1").replaceAll(version, old), {
    encoding: "latin1",
    mode: 0o755,
  });
  return path;
}

const plan = { name: "numbers", subjects: ["numbers"] };

test("after a reconnect to an older server nothing is trimmed, and the status says why", async () => {
  const w = await world();
  await w.engine();
  await ensureStream(w.bus, plan);
  for (let index = 0; index < 3; index++) await store(w.bus, "numbers", Buffer.alloc(1));
  await w.broker.restart({ binary: oldServer() });
  await until("the connection", () => streamInfo(w.bus, "numbers"));
  await expect(trimStream(w.bus, "numbers", 3)).rejects.toThrow(/is not trimmed, since nats-server \S+ is too old/);
  expect((await streamInfo(w.bus, "numbers")).state.messages).toBe(3);
  expect((await checkHealth(w.bus)).problems.filter((problem) => problem.includes("too old"))).toHaveLength(1);
  expect((await w.client.run(order, sale(1))).status).toBe("completed");
  await expect(w.engine()).rejects.toThrow("too old");
});

test("one old follower in a cluster is found through the others", async () => {
  const cluster = await startCluster();
  const bus = await open(cluster.nodes[0].url);
  await ensureStream(bus, plan);
  await cluster.nodes[2].restart({ binary: oldServer() });
  await until("a leader that the old server follows", async () => {
    const { leader, replicas } = (await streamInfo(bus, "numbers")).cluster;
    if (leader === "n2") await stepDown(bus, "numbers");
    return replicas.some(({ name, current, offline }) => name === "n2" && current && !offline);
  });
  // The restart may have left the cluster without a leader of its own, and a call then gets no answer.
  await expect.poll(() => ensureStream(bus, plan).catch(String), { timeout: 60_000 }).toContain("too old (n2)");
  await expect(trimStream(bus, "numbers", 2)).rejects.toThrow("too old (n2)");
});

test("a read from a replica with a hole fails, and another try can find a whole one", async () => {
  const cluster = await startCluster();
  const bus = await open(cluster.nodes[0].url);
  // With a size this small, the server keeps the stream in many blocks.
  await ensureStream(bus, { ...plan, max_bytes: 120_000 });
  for (let index = 0; index < 100; index++) await store(bus, "numbers", Buffer.alloc(1000));
  const { replicas } = await until("the followers", async () => {
    const { cluster } = await streamInfo(bus, "numbers");
    return cluster.replicas.every(({ current, lag }) => current && !lag) && cluster;
  });
  const damaged = replicas.map(({ name }) => name).find((name) => name !== "n0");
  const node = cluster.nodes[Number(damaged[1])];
  await node.stop();
  const messages = join(node.dataDir, "jetstream/$G/streams/numbers/msgs");
  for (const file of ["2.blk", "index.db"]) rmSync(join(messages, file));
  await node.restart();

  const outcomes = new Map();
  await until("a read from each server", async () => {
    let [server, count] = ["", 0];
    try {
      for await (const chunk of readStream(bus, "numbers", { to: 100, onServer: (name) => (server = name) })) {
        count += chunk.length;
      }
      outcomes.set(server, count);
    } catch (error) {
      if (error.message.includes("lacks")) outcomes.set(server, error.code);
    }
    return outcomes.size === 3;
  });
  expect(Object.fromEntries(outcomes)).toEqual({ n0: 100, n1: 100, n2: 100, [damaged]: "unavailable" });
});

test("of those who write the pauses at once on a cluster, one wins, and the others are told that they lost", async () => {
  const w = await world({}, await startCluster());
  await (await w.engine({ partitions: 1, signal: AbortSignal.timeout(60_000) })).stop();
  const write = (changes) => writePauses(w.bus, { changes, pauses: new Map() }, 0);
  expect((await Promise.all([1, 2, 3, 4].map(write))).sort()).toEqual([false, false, false, true]);
});

test("when the broker's disk refuses a write, callers and the status are told what to do, and that mends it", async () => {
  // A limit on the size of a file fails a write as a full disk does, and needs no root.
  const binary = join(tempDir(), "limited");
  writeFileSync(binary, `#!/bin/sh\nulimit -f 1000\nexec '${realServer()}' "$@"\n`, { mode: 0o755 });
  const w = await world({ binary });
  await w.engine({ partitions: 1 });
  w.stand.script = () => undefined;
  const advice = "its disk is or was full: make room, then restart nats-server";
  const hasty = createClient(w.bus, { retryFor: 0, timeout: "8s" });
  const accepted = [];
  let id = 0;
  await until("a refusal with the cause", () =>
    hasty.start(order, sale(++id, "x".repeat(50_000))).then(
      () => void accepted.push(id),
      (error) => error.message.includes(advice),
    ),
  );
  await until("the status", async () => (await checkHealth(w.bus)).problems.join().includes(advice));
  await w.broker.restart({ binary: realServer() });
  w.stand.heal();
  expect(accepted.length).toBeGreaterThan(0);
  for (const each of accepted) expect((await w.client.outcome(order, each)).status).toBe("completed");
  expect((await w.client.run(order, sale("later"))).status).toBe("completed");
});
