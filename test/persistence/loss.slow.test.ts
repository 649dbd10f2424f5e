// Whatever is lost, it is healed from a good copy, or its partition is held and says so.

import { cpSync, rmSync } from "node:fs";
import { expect, test } from "vitest";
import { audit } from "../../src/operator/audit/audit.js";
import { checkHealth } from "../../src/operator/health.js";
import { findHeld } from "../../src/operator/held.js";
import { listLetters } from "../../src/operator/letters.js";
import { listSagas } from "../../src/operator/list.js";
import { partitionOf } from "../../src/persistence/namespace.js";
import { api, store } from "../../src/transport/jetstream/api.js";
import { answerSurvey } from "../../src/transport/survey.js";
import { ask } from "../../src/transport/wire.js";
import { approval, order } from "../actors/sagas.js";
import { ids, world } from "../actors/world.js";
import { skald, tempDir, until } from "../support/index.js";
import { auditStreams } from "./audited.js";
import { damage } from "./damage.js";

const timings = { maintainEveryMs: 100, streamGoneAfterMs: 100, reopenAfterMs: 100, surveyParticipantsMs: 50 };
const waiting = ids(12, "w");
const ended = ids(12, "e");
const inPartition = (number) => waiting.filter((id) => partitionOf(`approval/${id}`, 2) === number);

/** An engine with sagas that wait and sagas that have ended, in two partitions. */
async function shop() {
  const w = await world({ timings });
  const engine = await w.engine();
  for (const id of waiting) await w.client.run(approval, { id, input: {}, until: "hold" });
  for (const id of ended) await w.client.run(order, { id, input: {} });
  const told = (saga, id) =>
    w.once.get(saga, id).then(
      ({ status }) => status,
      ({ code, message }) => (/is held/.test(message) ? "held" : code),
    );
  return Object.assign(w, {
    first: engine,
    statuses: async (saga, some) => [...new Set(await Promise.all(some.map((id) => told(saga, id))))],
    release: async (partition, forgotten = [], more = {}) =>
      ask(
        w.bus,
        `skald.admin.release.${partition}`,
        {
          by: "test",
          reason: "audited",
          forgotten,
          audited: (await until("the audit", () => auditStreams(w.bus, partition))).audited,
          last: true,
          ...more,
        },
        20_000,
      ),
    async offline(harm) {
      await w.broker.stop();
      await harm(w.broker.dataDir);
      await w.broker.restart();
      await until("the connection", () => api(w.bus, "INFO"));
    },
    async expectNothingLost() {
      expect(await this.statuses(approval, waiting)).toEqual(["running"]);
      for (const id of ended) {
        expect(await w.client.run(order, { id, input: {} })).toMatchObject({ created: false, status: "completed" });
      }
    },
  });
}

test("a log that is purged under its owner is written again from memory", async () => {
  const w = await shop();
  for (const partition of [0, 1]) await api(w.bus, `STREAM.PURGE.skald_log_${partition}`);
  await until(
    "both to be noticed",
    () => w.logs.filter(({ msg }) => /written again from memory/.test(msg)).length >= 2,
  );
  await until("the copies", async () => (await listSagas(w.bus, {}, 100)).rows.length === 12);
  await w.first.stop();
  await w.engine();
  await w.expectNothingLost();
});

const lossesOfLog = {
  purged: (w) => api(w.bus, "STREAM.PURGE.skald_log_1"),
  "purged but for its last message": (w) => api(w.bus, "STREAM.PURGE.skald_log_1", { keep: 1 }),
  deleted: (w) => api(w.bus, "STREAM.DELETE.skald_log_1"),
  "cut short": (w) => w.offline((folder) => damage(folder, "log_1", "truncate")),
  emptied: (w) => w.offline((folder) => damage(folder, "log_1", "empty")),
  "one bit off": (w) => w.offline((folder) => damage(folder, "log_1", "flip")),
};

test.each(Object.keys(lossesOfLog))(
  "a log that is %s holds its partition alone, until it is released",
  async (kind) => {
    const w = await shop();
    await w.first.stop();
    await lossesOfLog[kind](w);
    w.stand.seen = [];
    const engine = await w.engine();
    const [healthy, harmed] = [inPartition(0), inPartition(1)];
    expect(await w.statuses(approval, healthy)).toEqual(["running"]);
    expect(await w.statuses(approval, harmed)).toEqual(["held"]);
    await expect(w.once.start(approval, { id: harmed[0], input: {} })).rejects.toThrow(
      "partition 1 is held: skald_log_1",
    );
    expect((await checkHealth(w.bus)).problems).toContainEqual(
      expect.stringMatching(/^partition 1 is held: skald_log_1/),
    );
    expect((await listSagas(w.bus, {}, 100)).losses).toEqual([expect.stringContaining("partition 1 is held")]);
    if (kind === "purged") {
      const { stdout } = await skald(["audit", "--server", w.broker.url]).finished();
      expect(stdout.split("\n").filter((line) => line.includes("skald_log_1"))).toEqual([
        expect.stringContaining("Partition 1 is held"),
      ]);
    }
    expect(w.stand.seen).toEqual([]);

    const forgotten = harmed.map((id) => ({ saga: "approval", id, message: "shop.hold is done" }));
    expect((await w.release(1, forgotten)).stuck).toBeGreaterThanOrEqual(harmed.length);
    await engine.stop();
    await w.engine();
    expect(await w.statuses(approval, harmed)).toEqual(["stuck"]);
    const again = await w.client.run(approval, { id: harmed.at(-1), input: {} });
    expect(again).toMatchObject({ created: false, status: "stuck" });
    await expect(w.client.cancel(approval, harmed.at(-1))).rejects.toMatchObject({ code: "conflict" });
    await until(
      "their letters",
      async () => (await w.letters()).filter(({ cause }) => cause === "lost").length >= harmed.length,
    );
    expect((await w.client.abandon(approval, harmed.at(-1), { reason: "by hand" })).status).toBe("abandoned");
    await expect(w.client.abandon(approval, healthy[0], { reason: "no" })).rejects.toMatchObject({ code: "conflict" });
    expect(w.stand.seen).toEqual([]);
  },
);

test("a log that is deleted under its owner holds its partition, which stays with that owner", async () => {
  const w = await shop();
  await api(w.bus, "STREAM.DELETE.skald_log_1");
  await until("the hold", async () => (await w.statuses(approval, inPartition(1)))[0] === "held");
  expect(w.first.ownership.heartbeat()).toMatchObject({ state: "up", claimed: [0, 1] });
  expect(await w.statuses(approval, inPartition(0))).toEqual(["running"]);
});

test("a held partition is served again by itself once its files are back", async () => {
  const w = await shop();
  await w.first.stop();
  const backup = tempDir();
  await w.offline((folder) => {
    cpSync(folder, backup, { recursive: true });
    damage(folder, "log_1", "truncate");
  });
  await w.engine();
  expect(await w.statuses(approval, inPartition(1))).toEqual(["held"]);
  await w.offline((folder) => {
    const log = "jetstream/$G/streams/skald_log_1";
    rmSync(`${folder}/${log}`, { recursive: true });
    cpSync(`${backup}/${log}`, `${folder}/${log}`, { recursive: true });
  });
  await until("it to be served", async () => (await w.statuses(approval, inPartition(1)))[0] === "running");
  await w.expectNothingLost();
});

test.each([
  ["index is deleted", (w) => api(w.bus, "STREAM.DELETE.skald_index")],
  ["index is cut short", (w) => w.offline((folder) => damage(folder, "index", "truncate"))],
  ["index is one bit off", (w) => w.offline((folder) => damage(folder, "index", "flip"))],
  ["catalog is deleted", (w) => api(w.bus, "STREAM.DELETE.skald_catalog")],
  ["heads are deleted", (w) => api(w.bus, "STREAM.DELETE.skald_heads")],
])("nothing is lost when the %s", async (_, harm) => {
  const w = await shop();
  await w.first.stop();
  await harm(w);
  expect((await listSagas(w.bus, { statuses: ["completed"] }, 100)).rows).toHaveLength(12);
  await w.engine({ partitions: undefined });
  await w.expectNothingLost();
});

test.each([
  ["deleted", (w) => api(w.bus, "STREAM.DELETE.skald_archive")],
  ["emptied", (w) => w.offline((folder) => damage(folder, "archive", "empty"))],
  ["cut short", (w) => w.offline((folder) => damage(folder, "archive", "truncate"))],
  ["one bit off", (w) => w.offline((folder) => damage(folder, "archive", "flip"))],
])("no ended saga runs again when the archive is %s", async (_, harm) => {
  const w = await shop();
  await w.first.stop();
  await harm(w);
  w.stand.seen = [];
  await w.engine();
  const answers = await Promise.all(ended.map((id) => w.once.start(order, { id, input: {} }).catch((error) => error)));
  const refused = answers.filter(({ code }) => code === "unavailable");
  expect(refused.length).toBeGreaterThan(0);
  expect(answers.filter(({ started }) => started?.created === false)).toHaveLength(12 - refused.length);
  expect((await checkHealth(w.bus)).problems).toContainEqual(expect.stringContaining("skald_archive"));
  expect(w.stand.seen).toEqual([]);
  expect((await audit(w.bus, { without: ["shop"] })).losses).toContainEqual(expect.stringContaining("skald_archive"));
});

test("a release forgives the pages that are lost, and every other stays under proof", async () => {
  const w = await shop();
  await w.first.stop();
  // The cut must fall among later pages, however few the first sagas took.
  const filler = await w.engine();
  for (const id of ids(24, "later")) await w.client.run(order, { id, input: {} });
  await filler.stop();
  await w.offline((folder) => damage(folder, "archive", "truncate"));
  const second = await w.engine();
  const kept = (await listSagas(w.bus, { statuses: ["completed"] }, 100).catch(() => undefined))?.rows;
  expect(kept).toBeUndefined();
  for (const partition of [0, 1]) await w.release(partition).catch(({ code }) => expect(code).toBe("conflict"));
  const { rows } = await listSagas(w.bus, { statuses: ["completed"] }, 100);
  expect(rows.map(({ id }) => id)).toEqual(expect.arrayContaining(ended));
  await second.stop();
  await api(w.bus, "STREAM.DELETE.skald_index");
  await w.engine();
  for (const { id } of rows) expect((await w.client.start(order, { id, input: {} })).started.created).toBe(false);
});

test("a restored broker looks whole, and a participant's word holds it for good", async () => {
  const w = await shop();
  await w.first.stop();
  const backup = tempDir();
  await w.offline((folder) => cpSync(folder, backup, { recursive: true }));
  const second = await w.engine();
  await w.client.run(order, { id: "after", input: {} });
  await second.stop();
  await w.offline((folder) => {
    rmSync(folder, { recursive: true });
    cpSync(backup, folder, { recursive: true });
  });
  const { position } = w.stand.seen.at(-1);
  const { partition } = position;

  // The witness is away at first, and this owner's sequences pass the one that it has seen.
  const third = await w.engine();
  for (const id of ids(12, "later")) await w.client.run(order, { id, input: {} });
  const question = { ids: ["after"], witnessed: [position] };
  await expect(ask(w.bus, "skald.ended.order", question, 5000)).rejects.toThrow("is held");
  await until("the note of it", () =>
    api(w.bus, "STREAM.MSG.GET.skald_heads", { last_by_subj: `skald.head.${partition}.lost` }),
  );
  await third.stop();
  const fourth = await w.engine();
  expect(await w.statuses(approval, inPartition(partition))).toEqual(["held"]);

  await expect(w.release(partition, [], { page: 1 })).rejects.toThrow("start again");
  await expect(w.release(partition, [], { audited: undefined })).rejects.toThrow("does not say what its audit read");
  const held = await findHeld(w.bus);
  const stale = { logChecksum: 1, tips: [], forgiven: [] };
  await expect(w.release(partition, [], { audited: stale })).rejects.toThrow(
    /is not as the audit read it, so begin the release anew/,
  );
  expect(await findHeld(w.bus)).toEqual(held);
  await w.release(partition, [{ saga: "order", id: "after", message: "shop.pay is done" }]);
  await fourth.stop();
  answerSurvey(w.bus, "positions", () => ({ id: "shop", positions: [position] }));
  await w.engine();
  await w.expectNothingLost();
  expect(await w.client.get(order, "after")).toMatchObject({ status: "stuck" });
  await expect(w.release(partition)).rejects.toThrow("is not held");
});

test("a new owner hears the participants before it serves", async () => {
  const w = await shop();
  await w.first.stop();
  const { position } = w.stand.seen.at(-1);
  answerSurvey(w.bus, "positions", () => ({ id: "shop", positions: [{ ...position, seq: position.seq + 1000 }] }));
  await w.engine();
  expect(await w.statuses(approval, inPartition(position.partition))).toEqual(["held"]);
  expect(await w.statuses(approval, inPartition(1 - position.partition))).toEqual(["running"]);
});

test("the letters of a stuck saga and of a late effect are listed after their stream is deleted, and beside a stray message", async () => {
  const w = await world({ timings });
  w.stand.script = (command, apply) => (command.step === "ship" ? { outcome: "rejected", code: "no" } : apply());
  await w.engine();
  await w.client.run(order, { id: "a", input: {} });
  const { letterId } = await until("the letter", async () => (await w.letters())[0]);
  await ask(w.bus, "skald.complete.order", { id: "b", key: "k", step: "pay", late: { state: "fenced" } }, 5000);
  await api(w.bus, "STREAM.DELETE.skald_deadletters");
  await until("the stream to be made again", () =>
    store(w.bus, "skald.deadletter.order", Buffer.from('{"type":"stray"}')),
  );
  expect(await listLetters(w.bus, {})).toMatchObject([
    { letterId, state: "open", needsOperator: true },
    { id: "b", cause: "lateEffect", state: "open" },
  ]);
});
