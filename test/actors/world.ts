import { pino } from "pino";
import { connect, createClient, startEngine } from "skald-sagas";
import { vi } from "vitest";
import { readLetters } from "../../src/persistence/dead-letters.js";
import { decode, encode } from "../../src/transport/codec.js";
import { streamInfo } from "../../src/transport/jetstream/api.js";
import { cleanUp, skald, startBroker, tempDir, until } from "../support/index.js";
import { approval, basket, nap, order } from "./sagas.js";

export const down = { outcome: "retry", message: "down" };

export async function open(server, lines = [], timings = {}) {
  const logger = pino({ level: "info" }, { write: (line) => lines.push(JSON.parse(line)) });
  const bus = await connect({ server, logger, wait: true });
  bus.timings = { ...bus.timings, ...timings };
  cleanUp(() => bus.close());
  return bus;
}

/** Plays every participant, with a barrier of its own. `script` returns a reply, or nothing for silence. */
export class Stand {
  seen = [];
  rows = new Map();
  script = (_command, apply, _respond) => apply();

  constructor(bus) {
    bus.subscribe("skald.cmd.>", async (message) => {
      const command = { ...decode(message.data), at: Date.now() };
      this.seen.push(command);
      const respond = (reply) => bus.publish(message.reply, reply instanceof Uint8Array ? reply : encode(reply));
      const reply = await this.script(command, (verdict) => this.#apply(command, verdict), respond);
      if (reply) respond(reply);
    });
  }

  heal() {
    this.script = (_command, apply) => apply();
  }

  #apply({ op, key, id, step, input }, verdict = { outcome: "done", output: step === "pay" ? { paid: true } : input }) {
    const row = this.rows.get(key) ?? { id, step, reply: op === "run" ? verdict : { outcome: "fenced" } };
    this.rows.set(key, row);
    if (op === "undo" && row.reply.outcome === "done") row.reply = { outcome: "fenced" };
    return op === "undo" ? { outcome: "done" } : row.reply;
  }

  /** One saga's ops in the order that each was first seen. */
  ops(id) {
    return [...new Set(this.seen.filter((command) => command.id === id).map(({ op, step }) => `${op} ${step}`))];
  }

  /** The steps whose effect stands. One that ran under two keys shows twice. */
  standing(id) {
    return [...this.rows.values()]
      .filter((row) => row.id === id && row.reply.outcome === "done")
      .map(({ step }) => step);
  }
}

/** A broker, a stand-in for the participants and a client. `timings` are those of all its connections and engines. */
export async function world({ timings, stand: standsIn = true, ...brokerOptions } = {}, server?) {
  const broker = server ?? (await startBroker(brokerOptions));
  const bus = await open(broker.url, [], timings);
  const stand = standsIn ? new Stand(bus) : undefined;
  const client = createClient(bus, { retryFor: "60s" });
  const logs = [];
  const processClock = { aheadMs: 0 };
  await bus.flush();
  return {
    broker,
    bus,
    stand,
    client,
    logs,
    /** The wall clock of the engine processes that are launched from now on. */
    processClock,
    once: createClient(bus, { retryFor: 0, timeout: "20s" }),

    /** An engine in this process, with a folder of its own, and a connection that `prepare` may tamper with. */
    async engine(options = {}, prepare = (_bus) => {}) {
      const own = await open(broker.url, logs, timings);
      prepare(own);
      const engine = await startEngine(own, {
        sagas: [order, approval, nap, basket],
        partitions: 2,
        dataDir: tempDir(),
        ...options,
      });
      cleanUp(() => engine.stop());
      return engine;
    },

    /** An engine in a process of its own. */
    launch: (...flags) =>
      skald(["serve", `${import.meta.dirname}/sagas.ts`, "--server", broker.url, ...flags], {
        timings,
        clockAheadMs: processClock.aheadMs,
      }),

    async process(...flags) {
      const child = this.launch(...flags);
      await child.printed('"serving"');
      return child;
    },

    reaches: (saga, id, status) =>
      until(`${id} to be ${status}`, async () => {
        const answer = await client.get(saga, id);
        return answer.status === status && answer;
      }),

    async letters() {
      const letters = [];
      for await (const chunk of readLetters(bus)) letters.push(...chunk.map(({ letter }) => letter));
      return letters;
    },

    stream: async (name) => (await streamInfo(bus, `skald_${name}`)).state,
  };
}

export const ids = (count, prefix = "s") => Array.from({ length: count }, (_, index) => `${prefix}${index}`);

/**
 * Moves this process's wall clock on, in steps too small for the engine to take for an outage, and waits until the
 * timeout supervisor of its first partition has looked at its deadlines since.
 */
export async function passTime(engine, ms) {
  const { now } = Date;
  let aheadMs = 0;
  const clock = vi.spyOn(Date, "now").mockImplementation(() => now() + aheadMs);
  cleanUp(() => clock.mockRestore());
  while (aheadMs < ms) {
    aheadMs += 500;
    engine.context.outages.check();
  }
  const ticks = () => actorsOf(engine).find(({ name }) => name === "timeouts").counts.messages;
  const before = ticks();
  await until("the deadlines to be looked at", () => ticks() > before);
}

export const actorsOf = (engine) => engine.report().children.flatMap((partition) => partition.children ?? []);

export function awake(engine) {
  return actorsOf(engine).reduce((sum, { counts }) => sum + (counts?.awake ?? 0), 0);
}
