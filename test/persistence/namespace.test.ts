import { expect, test } from "vitest";
import { readNamespace } from "../../src/persistence/namespace.js";
import { applyRetention, provision } from "../../src/persistence/provision.js";
import { api } from "../../src/transport/jetstream/api.js";
import { open } from "../actors/world.js";
import { startBroker } from "../support/index.js";

const fresh = async () => open((await startBroker()).url);

test.each([
  [{ storage: "memory" }, "is kept in memory"],
  [{ max_msgs: 1000, discard: "old" }, "discards old messages"],
  [{ max_age: 3600e9 }, "discards messages by age"],
  [{ max_msgs_per_subject: 10 }, "limits the messages per subject"],
  [{ retention: "interest" }, "has interest retention"],
])("a log stream with %o is refused", async (settings, words) => {
  const bus = await fresh();
  await api(bus, "STREAM.CREATE.skald_log_0", { name: "skald_log_0", subjects: ["skald.log.0"], ...settings });
  await expect(provision(bus, {})).rejects.toThrow(`stream skald_log_0 is unsafe for sagas: it ${words}`);
});

test("engines that start at once make one namespace, whose partitions are then fixed", async () => {
  const bus = await fresh();
  await expect(readNamespace(bus)).rejects.toMatchObject({ code: "notFound" });
  const [one, other] = await Promise.all([provision(bus, { partitions: 3 }), provision(bus, { partitions: 3 })]);
  expect(one).toEqual({ id: other.id, partitions: 3, replicas: 1, retentionMs: 7 * 24 * 3_600_000, upgraded: false });
  expect(await provision(bus, {})).toEqual(one);
  await expect(provision(bus, { partitions: 4 })).rejects.toThrow("made with 3 partitions");
});

test("a shorter retention is refused unless it is meant, and a longer one is taken", async () => {
  const bus = await fresh();
  await provision(bus, { partitions: 1 });
  await expect(provision(bus, { retentionMs: 5000 })).rejects.toThrow(/keeps ended sagas for 7d.*--shorten-retention/);
  expect((await readNamespace(bus)).retentionMs).toBe(7 * 24 * 3_600_000);
  await applyRetention(bus, await provision(bus, { retentionMs: 5000, shortenRetention: true }));
  expect((await readNamespace(bus)).retentionMs).toBe(5000);
  await applyRetention(bus, await provision(bus, { retentionMs: 6000 }));
  expect((await readNamespace(bus)).retentionMs).toBe(6000);
});

test("the streams that Skald never purges deny it", async () => {
  const bus = await fresh();
  await provision(bus, { partitions: 1 });
  for (const role of ["catalog", "heads", "archive", "index", "deadletters"]) {
    await expect(api(bus, `STREAM.PURGE.skald_${role}`)).rejects.toThrow("purge not permitted");
  }
});

test("a log that has gone is not quietly made again", async () => {
  const bus = await fresh();
  await provision(bus, { partitions: 1 });
  await api(bus, "STREAM.DELETE.skald_log_0");
  await provision(bus, {});
  await expect(api(bus, "STREAM.INFO.skald_log_0")).rejects.toThrow("not found");
});

test("an old server is refused with the reason, and so are replicas on a single one", async () => {
  const bus = await fresh();
  await expect(provision(bus, { replicas: 3 })).rejects.toThrow("cannot be made");
  bus.nats.info.version = "2.12.2";
  await expect(provision(bus, {})).rejects.toThrow(/2\.12\.2 is too old.*can lose acknowledged/);
});

test("a reader goes by the retention that an engine set, though someone has shortened the archive's age", async () => {
  const bus = await fresh();
  const { retentionMs } = await provision(bus, { partitions: 1 });
  const { config } = await api(bus, "STREAM.INFO.skald_archive");
  await api(bus, "STREAM.UPDATE.skald_archive", { ...config, max_age: 3600e9 });
  expect(await readNamespace(bus)).toMatchObject({ retentionMs });
});
