// What Skald 0.1.0 left on nats-server 2.10.27 when that was killed: the broker's own files, and two SQLite databases.
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import * as library from "skald-sagas";
import { afterEach, expect, test, vi } from "vitest";
import { open } from "../actors/world.js";
import { cleanUp, skald, startBroker, tempDir, until } from "../support/index.js";
import { engineOptions, inputOf, lookalikes, openApp, participantOptions } from "./samples/release-0.1.0/app.mjs";

const bulk = Array.from({ length: 60 }, (_, index) => `bulk-${index}`);
const endedBefore = [...bulk, "completed", "unheard", "unarchived"];
const goingOn = ["waiting-approved", "retrying", "pending", "stuck", "sleeping", "unstarted"];
const compensated = ["declined", "waiting-cancelled"];
const mails = ["handled", "unhandled", "unsent", "failing-retry", "failing-letter"];

const realNow = Date.now;
afterEach(() => vi.restoreAllMocks());

test.each([0, 10])("the data of 0.1.0 opens whole and goes on, with the clock %i years ahead", async (years) => {
  if (years > 0) vi.spyOn(Date, "now").mockImplementation(() => realNow() + years * 365 * 86_400_000);
  const folder = tempDir();
  execFileSync("tar", ["-xzf", join(import.meta.dirname, "samples/release-0.1.0/data.tar.gz")], { cwd: folder });
  const broker = await startBroker({ dataDir: join(folder, "nats") });
  const command = async (...args) => {
    const { stdout, stderr } = await skald([...args, "--server", broker.url]).finished();
    return stdout + stderr;
  };
  // An operator may look before any engine of the new release has run.
  expect(await command("list", "--status", "stuck")).toMatch(/order\W+stuck/);

  const logs = [];
  const bus = await open(broker.url, logs);
  const app = openApp(library, folder, false);
  const { order } = app;
  const client = library.createClient(bus, { retryFor: "60s" });
  const startEngine = async () => {
    const engine = await library.startEngine(await open(broker.url, logs), { sagas: [order], ...engineOptions });
    cleanUp(() => engine.stop());
    return engine;
  };
  const expectEnded = async (ids, status) => {
    for (const id of ids) {
      const again = await client.run(order, {
        id,
        input: inputOf(id),
        ref: id === "unstarted" ? undefined : `ref ${id}`,
      });
      expect(again, id).toMatchObject({ created: false, status });
      if (status === "completed") expect(again.output, id).toStrictEqual(inputOf(id));
    }
  };
  const first = await startEngine();
  await expectEnded(endedBefore, "completed");
  expect((await client.get(order, "declined")).failure).toEqual({ step: "charge", code: "declined", data: {} });
  expect(await client.get(order, "stuck")).toMatchObject({ status: "stuck", step: "ship", ref: "ref stuck" });
  expect(await client.get(order, "waiting-approved")).toMatchObject({ status: "running", step: "approval" });
  const letters = await command("dead-letters");
  expect(letters).toContain("no van");
  expect(letters).toContain("no stamps");
  // Its letters have no digest yet, and other ids than those of today. None may pass for lost.
  const reviewAll = () =>
    Promise.all([...first.ownership.owned.values()].map(({ partition }) => partition.letters.review()));
  expect(await reviewAll()).toContainEqual({ read: 1, matched: false });
  expect(await reviewAll()).not.toContainEqual(expect.objectContaining({ matched: false }));

  const participants = await library.startParticipants(bus, [app.shop, app.mail], participantOptions);
  cleanUp(() => participants.stop());
  await client.signal(order, "waiting-approved", { name: "approval", signalId: 1, data: {} });
  await client.cancel(order, "waiting-cancelled");
  await client.retry(order, "stuck");
  await app.shop.complete("confirm", readFileSync(join(folder, "pending-key"), "utf8"), {
    outcome: "done",
    output: {},
  });
  await command("retry", "--events", "--all", "--yes");
  await until("the start that waited in the outbox", () => client.get(order, "unstarted"));
  await expectEnded(goingOn, "completed");
  await expectEnded(compensated, "compensated");
  await client.run(order, { id: "new", input: inputOf("new"), ref: "ref new" });

  const completed = [...endedBefore, ...goingOn, "new"];
  const expected = [
    ...completed.flatMap((id) => [`hold ${id}`, `charge ${id}`, `ship ${id}`, `ended ${id} completed`]),
    ...compensated.flatMap((id) => [`hold ${id}`, `release ${id}`, `ended ${id} compensated`]),
    ...mails.map((id) => `mail ${id}`),
  ].sort();
  const effects = () => app.effects().map(({ what }) => what);
  await expect.poll(() => effects().sort(), { timeout: 60_000 }).toEqual(expected);
  const dataOf = (what) => JSON.parse(app.effects().find((row) => row.what === what).data);
  const note = { note: lookalikes };
  expect(dataOf("release waiting-cancelled")).toEqual({ input: note, output: note });
  for (const id of mails) expect(dataOf(`mail ${id}`), id).toEqual(note);

  // By now the streams hold what both releases wrote.
  await first.stop();
  await broker.restart();
  await startEngine();
  await expectEnded(completed, "completed");
  await expectEnded(compensated, "compensated");
  expect(effects().sort()).toEqual(expected);
  expect(app.pendingKeys).toEqual([]);
  expect(logs.filter(({ level }) => level >= 50)).toEqual([]);
  await until("health", async () => (await skald(["status", "--server", broker.url]).finished()).code === 0);
});
