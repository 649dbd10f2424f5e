// How data.tar.gz was made, once. It must never be made again: a later release gets a folder of its own.
//   node make.mjs <a built checkout of Skald 0.3.0>
import { execFileSync } from "node:child_process";
import { mkdirSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import {
  century,
  engineOptions,
  erasure,
  inputOf,
  keysOf,
  migration,
  openApp,
  participantOptions,
  retryRequest,
} from "./app.mjs";

// Stored errors say where they were thrown, and the sample is to hold no path.
Error.stackTraceLimit = 0;

const [release] = process.argv.slice(2);
const skald = await import(`${release}/dist/index.js`);
const { Broker } = await import(`${release}/dist/broker/server.js`);

const folder = mkdtempSync(join(tmpdir(), "sample-"));
const broker = await Broker.start({ dataDir: join(folder, "nats"), config: "server_name: sample" });
const until = (what, check) => broker.child.until(what, check);

async function deploy(namespace, keys, versions) {
  const bus = await skald.connect({ server: broker.url, namespace, keys });
  const app = openApp(skald, join(folder, namespace), true);
  const engine = await skald.startEngine(bus, { sagas: app.orders.slice(0, versions), ...engineOptions });
  const shop = await skald.startParticipants(bus, [app.shop], participantOptions);
  const mail = await skald.startParticipants(bus, [app.mail], participantOptions);
  const client = skald.createClient(bus);
  const { streams } = await bus.nats.jetstreamManager();
  const request = (id, options) => ({ id, input: inputOf(id), ref: `ref ${id}`, ...options });
  return {
    bus,
    app,
    engine,
    shop,
    mail,
    client,
    start: (id, options) => client.start("order", request(id, options)),
    run: (id, options) => client.run("order", request(id, options)),
    happened: (what) => until(what, () => app.effects().includes(what)),
    stateOf: async (name) => (await streams.info(`${namespace}_${name}`)).state,
  };
}

/** Returns what is left to do just before the broker is killed, and after that. */
async function fill(namespace) {
  mkdirSync(join(folder, namespace));
  const first = await deploy(namespace, undefined, 1);
  for (const id of ["waiting-approved", "waiting-cancelled", "waiting-migrated"])
    await first.run(id, { until: "hold" });
  await first.run("early");
  await first.app.publish(first.app.Placed, "early");
  for (const what of ["mail early", "ended early completed"]) await first.happened(what);
  for (const part of [first.engine, first.shop, first.mail]) await part.stop();
  await first.bus.close();

  const { bus, app, shop, mail, client, start, run, happened, stateOf } = await deploy(namespace, keysOf[namespace], 2);
  // Enough at once that the erased saga shares its page.
  await Promise.all(["erased", "beside-1", "beside-2", "beside-3", "beside-4"].map((id) => run(id)));
  await happened("ended erased completed");
  if (!(await client.erase("order", "erased", erasure)).complete) throw new Error("the erasure left something");
  // After the erasure, which writes the log again, so that the record with the new label stays.
  await skald.migrateSagas(bus, { saga: "order", from: 1, to: 2, id: "waiting-migrated", ...migration });
  await start("delayed-long", { delay: century });
  for (const id of ["fallback-paying", "fraud-undoing"]) await start(id);
  for (const id of ["fallback", "fraud", "stuck"]) await run(id);
  await app.publish(app.Placed, "failing-letter");
  await app.publish(app.Praised, "failing-retry");
  for (const what of ["alarm stuck", "ended fallback completed", "ended fraud compensated"]) await happened(what);
  await until("a letter", async () => (await stateOf("eventletters")).messages === 1);

  await mail.stop();
  await app.publish(app.Placed, "unhandled");
  await until("the relay", async () => (await stateOf("events")).messages === 4);
  const grown = async (work) => {
    const before = (await stateOf("archive")).last_seq;
    await work();
    await until("the archive", async () => (await stateOf("archive")).last_seq > before);
  };
  await grown(() => client.retry("order", "stuck", retryRequest));
  await grown(() => run("unheard"));
  return {
    async before() {
      await start("delayed", { delay: "20s" });
      await run("unarchived");
    },
    async after() {
      await shop.stop();
      await app.publish(app.Placed, "unsent");
      for (const db of app.databases) db.exec("PRAGMA wal_checkpoint(TRUNCATE)");
    },
  };
}

const namespaces = Object.keys(keysOf);
const filled = await Promise.all(namespaces.map(fill));
await Promise.all(filled.map(({ before }) => before()));
await broker.kill();
await Promise.all(filled.map(({ after }) => after()));
const members = ["nats/jetstream", ...namespaces.flatMap((name) => [`${name}/shop.db`, `${name}/mail.db`])];
execFileSync("tar", ["-czf", join(import.meta.dirname, "data.tar.gz"), "--numeric-owner", ...members], { cwd: folder });
rmSync(folder, { recursive: true });
process.exit();
