// How data.tar.gz was made, once. It must never be made again: a later release gets a folder of its own.
//   node make.mjs <a built checkout of Skald 0.1.0> <nats-server 2.10.27>
import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { engineOptions, inputOf, openApp, participantOptions } from "./app.mjs";

const [release, binary] = process.argv.slice(2);
const skald = await import(`${release}/dist/index.js`);
const { Broker } = await import(`${release}/dist/broker/server.js`);

const folder = mkdtempSync(join(tmpdir(), "sample-"));
const broker = await Broker.start({ dataDir: join(folder, "nats"), binary, config: "server_name: sample" });
const bus = await skald.connect({ server: broker.url });
const streams = (await bus.nats.jetstreamManager()).streams;
const stateOf = async (name) => (await streams.info(`skald_${name}`)).state;
const until = (what, check) => broker.child.until(what, check);

const app = openApp(skald, folder, true);
const { order, Placed, Praised } = app;
const happened = (what) => until(what, () => app.effects().some((row) => row.what === what));
await skald.startEngine(bus, { sagas: [order], ...engineOptions });
const shop = await skald.startParticipants(bus, [app.shop], participantOptions);
const mail = await skald.startParticipants(bus, [app.mail], participantOptions);
const client = skald.createClient(bus);
const run = (id, options) => client.run(order, { id, input: inputOf(id), ref: `ref ${id}`, ...options });

// These come first, so that the trims that the bulk brings about have to carry them forward.
for (const id of ["waiting-approved", "waiting-cancelled", "retrying"]) await run(id, { until: "hold" });
await run("pending", { until: "charge" });
await run("stuck");
for (let index = 0; index < 60; index++) await run(`bulk-${index}`);
await until("trims", async () => (await stateOf("log_0")).first_seq > 1 && (await stateOf("log_1")).first_seq > 1);
for (const id of ["completed", "declined"]) await run(id);
await app.publish(Placed, "handled");
await app.publish(Placed, "failing-letter");
await app.publish(Praised, "failing-retry");
for (const what of ["mail handled", "ended completed completed", "ended declined compensated"]) await happened(what);
await until("a letter", async () => (await stateOf("eventletters")).messages === 1);
await until("the index", async () => (await stateOf("index")).messages >= 2);

await mail.stop();
await app.publish(Placed, "unhandled");
await until("the relay", async () => (await stateOf("events")).messages === 4);
await run("sleeping", { until: "hold" });
const archived = (await stateOf("archive")).last_seq;
await run("unheard");
await until("its page", async () => (await stateOf("archive")).last_seq > archived);
await run("unarchived");
await broker.kill();

await shop.stop();
await app.publish(Placed, "unsent");
await app.outbox.transaction(({ start }) => start(order, { id: "unstarted", input: inputOf("unstarted") }));
for (const db of app.databases) db.exec("PRAGMA wal_checkpoint(TRUNCATE)");
writeFileSync(join(folder, "pending-key"), app.pendingKeys[0]);
const members = ["nats/jetstream", "shop.db", "mail.db", "pending-key"];
execFileSync("tar", ["-czf", join(import.meta.dirname, "data.tar.gz"), "--numeric-owner", ...members], { cwd: folder });
rmSync(folder, { recursive: true });
process.exit();
