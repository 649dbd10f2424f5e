import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { Broker } from "../../dist/broker/server.js";
import { runLoad } from "../../dist/cli/load/loop.js";
import { LocalStack } from "../../dist/cli/stack/local-stack.js";
import { sagaKey } from "../../dist/core/names.js";
import { createClient } from "../../dist/index.js";
import { partitionOf, readNamespace, streamName } from "../../dist/persistence/namespace.js";
import { streamInfo } from "../../dist/transport/jetstream/api.js";
import { ask as request } from "../../dist/transport/wire.js";
import { Cluster } from "../servers/cluster.js";
import { approval, checkout } from "./skald-app.js";
import { ask } from "./support/control.js";
import { round } from "./support/figures.js";
import { profilerOf } from "./support/profiler.js";
import { memoryMiB } from "./support/usage.js";
import { checkCounts, inputFor, measure } from "./workload.js";

const app = join(import.meta.dirname, "skald-app.js");
const restartLimitMs = 300_000;

/** Skald as users run it: a broker or three, an engine and the participants, each in a process of its own. */
export class Skald {
  #spawnEngine;
  #broker;
  #engine;
  #participants;
  #groups;
  #waiting = 0;

  /**
   * `options` are `module`, its `dataDir`, `flags` for the engine, `groups` of participants that have a process
   * each, `cluster`, `wrap` for programs that sync to disk, the work's `databases`,
   * `shared` for shared transactions, and `profilePath` for the role `profileOf`.
   */
  static async start(scope, options = {}) {
    const skald = new Skald();
    await skald.#start(scope, options);
    return skald;
  }

  async #start(scope, options) {
    const {
      module = app,
      flags = [],
      groups = [undefined],
      cluster,
      wrap = (program) => program,
      databases: { work, places } = {},
      shared,
    } = options;
    const startBroker = (place) => (cluster ? Cluster : Broker).start({ ...place, binary: wrap(place.binary) });
    const stack = await LocalStack.start(scope, { dataDir: options.dataDir, startBroker });
    this.#broker = stack.broker;
    this.#spawnEngine = () => stack.spawn(module, "engine", flags);
    process.env.BENCH_WORK = JSON.stringify({ work, places, shared });
    const node = work === "sqlite" ? wrap(process.execPath) : process.execPath;
    const spawnGroup = (names) =>
      stack.spawn(module, "participants", names ? [...flags, "--only", names.join()] : flags);
    this.#groups = withNode(node, () => groups.map(spawnGroup));
    [this.#participants] = this.#groups;
    delete process.env.BENCH_WORK;
    await Promise.all(this.#groups.map((group) => group.serving()));
    this.#engine = this.#spawnEngine();
    await this.#engine.serving();
    this.bus = await stack.connect();
    this.client = createClient(this.bus);
    this.versions = { nats: this.bus.nats.info.version };
    this.partitions = (await readNamespace(this.bus)).partitions;
    const profiled = options.profileOf === "participants" ? this.#participants : this.#engine;
    if (options.profilePath) this.profile = profilerOf(profiled, options.profilePath);
  }

  measure(plan, first, options) {
    return measure((id, input) => this.client.run(checkout, { id, input }), plan, first, options);
  }

  async check(sagas) {
    return checkCounts(await ask(this.#participants, "counts"), sagas, this.#waiting);
  }

  /** Starts `count` sagas that do one step and then wait for a signal. */
  async fillWaiting(count, concurrency, options) {
    const start = async (number) => {
      await this.client.start(approval, { id: `approval-${number}`, input: inputFor(number) });
      return { kind: "started", finished: true };
    };
    const measurement = await runLoad({ concurrency, count }, start, options);
    this.#waiting = count;
    await this.#engine.until("the first steps", async () => (await ask(this.#participants, "counts")).order >= count);
    return measurement;
  }

  /** Checks that sagas from across the waiting ones do wait, signals them, and checks that they complete. */
  async signalSample(size) {
    const count = Math.min(size, this.#waiting);
    const finish = async (index) => {
      const id = `approval-${Math.floor((index * this.#waiting) / count)}`;
      // The kill may have come between the first step and the journaling of its reply.
      await this.#engine.until("its first step", async () => (await this.client.get(approval, id)).step !== "order");
      const { status, step } = await this.client.get(approval, id);
      if (status !== "running" || step !== "approved")
        throw new Error(`${id} should wait, but is ${status} at ${step}`);
      await this.client.signal(approval, id, { name: "approved", signalId: 1, data: {} });
      const outcome = await this.client.outcome(approval, id);
      if (outcome.status !== "completed") throw new Error(`${id} was signalled, but is ${outcome.status}`);
      return { kind: outcome.status, finished: true };
    };
    const { finished, latencyMs } = await runLoad({ concurrency: 16, count }, finish);
    return { completed: finished, latencyMs };
  }

  killEngine() {
    return this.#engine.kill();
  }

  /** Kills the engine with SIGKILL and starts another. Returns the seconds from the kill until every partition answers. */
  async restartEngine() {
    const killedAt = performance.now();
    await this.killEngine();
    this.#engine = this.#spawnEngine();
    const probes = new Map();
    for (let number = 0; probes.size < this.partitions; number++) {
      probes.set(partitionOf(sagaKey(checkout.name, `probe-${number}`), this.partitions), `probe-${number}`);
    }
    await Promise.all([...probes.values()].map((id) => this.#untilAnswered(id)));
    return round((performance.now() - killedAt) / 1000);
  }

  /** Only an owner that has replayed its log says `notFound`. It asks without the client, whose back-off would count. */
  #untilAnswered(id) {
    const answered = () =>
      request(this.bus, this.bus.subjects.request("get", checkout.name), { id }, 2000).catch(
        (error) => error.code === "notFound" || sleep(25, false),
      );
    return this.#engine.until("every partition to serve", answered, restartLimitMs);
  }

  engineMemoryMiB() {
    return memoryMiB(this.#engine.process.pid);
  }

  brokerMemoryMiB() {
    return memoryMiB(this.#broker.child.process.pid);
  }

  async storageMiB() {
    const size = async (...roles) => {
      const streams = await Promise.all(roles.map((role) => streamInfo(this.bus, streamName(this.bus, role))));
      return round(streams.reduce((sum, { state }) => sum + state.bytes, 0) / 2 ** 20);
    };
    const logs = Array.from({ length: this.partitions }, (_, partition) => `log_${partition}`);
    return { log: await size(...logs), archive: await size("archive", "index") };
  }

  pids() {
    return {
      engine: [this.#engine.process.pid],
      participants: this.#groups.map((group) => group.process.pid),
      brokers: (this.#broker.nodes ?? [this.#broker]).map((node) => node.child.process.pid),
      client: [process.pid],
    };
  }
}

/** The stack starts its processes with the program that runs this one. */
function withNode(program, spawn) {
  const { execPath } = process;
  process.execPath = program;
  try {
    return spawn();
  } finally {
    process.execPath = execPath;
  }
}
