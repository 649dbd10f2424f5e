import { join } from "node:path";
import Database from "libsql";
import { toMs } from "../../src/core/duration.js";
import { connect, createClient, startParticipants } from "../../src/index.js";
import { decode, encode } from "../../src/transport/codec.js";
import { cleanUp, tempDir } from "./cleanup.js";
import { projectRoot, skald } from "./cli.js";
import { startBroker } from "./servers.js";
import { until } from "./until.js";

const moduleOf = (name) => `${projectRoot}examples/${name}/app.ts`;

/** An example on a real broker. Its participants run in this process, and its engine in one that can be killed. */
export async function stageExample<App>(name: string, open: (context) => App | Promise<App>) {
  const { url } = await startBroker();
  const dataDir = tempDir();
  const bus = await connect({ server: url });
  const app = await open({ dataDir, role: "participants" });
  cleanUp(() => Promise.all([bus.close(), app.close?.()]));

  let aheadMs = 0;
  const serve = async () => {
    const child = skald(["serve", moduleOf(name), "-s", url, "--role", "engine", "--partitions", "1"], {
      clockAheadMs: aheadMs,
    });
    engine = child;
    await child.until("the engine", () => child.output.includes('"serving"') || child.process.killed);
  };
  let engine: ReturnType<typeof skald>;
  await serve();

  /** Kills the engine with SIGKILL and starts another, whose clock may be ahead, so that no test waits for real. */
  const crash = async ({ downFor = 0, meanwhile = () => {} } = {}) => {
    await engine.kill("SIGKILL");
    await meanwhile();
    aheadMs += toMs(downFor, "downFor");
    await serve();
  };

  const running = new Map();
  const away = new Set<string>();
  const sent: string[] = [];
  const fatal = new Map<string, object>();
  // Participants share this connection and handle a command a turn later, so the engine is dead before the reply.
  bus.subscribe("skald.cmd.>", ({ subject, reply, data }) => {
    // This subscription keeps NATS from saying that nobody listens, and the engine would wait out the silence.
    if (away.has(subject.split(".")[2])) bus.publish(reply, encode({ outcome: "retry", message: "it is away" }));
    const { op, step } = decode(data);
    const command = `${op} ${step}`;
    if (!sent.includes(command)) sent.push(command);
    const how = fatal.get(command);
    if (!how || engine.process.killed) return;
    fatal.delete(command);
    return crash(how);
  });

  const start = async (service) => {
    away.delete(service);
    const participants = app.participants.filter((participant) => participant.name === service);
    running.set(service, await startParticipants(bus, participants));
  };
  for (const participant of app.participants) await start(participant.name);
  cleanUp(() => Promise.all([...running.values()].map((each) => each.stop())));

  const client = createClient(bus, { retryFor: "2m", timeout: 300 });
  return {
    url,
    bus,
    app,
    client,
    crash,
    /** Each op that the engine has sent, such as "undo hotel", in the order of their first attempts. */
    sent,
    /** Kills the engine as it sends each of these ops: the command lands, and its reply finds nobody. */
    crashAt(...commands: (string | { at: string; downFor: string })[]) {
      for (const command of commands) {
        const how = typeof command === "string" ? { at: command } : command;
        fatal.set(how.at, how);
      }
      cleanUp(() => {
        if (fatal.size > 0) throw new Error(`the engine never sent ${[...fatal.keys()].join(", ")}`);
      });
    },
    start,
    async stop(service) {
      await running.get(service).stop();
      away.add(service);
    },
    reach: (saga, id, step) => until(`step ${step}`, async () => (await client.get(saga, id)).step === step),
    /** A table of one service's database, as lists of values. */
    rows(service, query) {
      const db = new Database(join(dataDir, `${service}.db`));
      const rows = db.prepare(query).raw().all();
      db.close();
      return rows;
    },
  };
}

/** Runs an example under `skald dev`, and returns a function that runs another command against it. */
export async function devExample(name: string) {
  const dev = skald(["dev", moduleOf(name), "--port", "0"]);
  await dev.printed("Ctrl-C stops it");
  const [url] = /nats:\/\/[\d.:]+\d/.exec(dev.stdout);
  return { dev, run: async (...args) => JSON.parse((await skald([...args, "-s", url, "--json"]).finished()).stdout) };
}
