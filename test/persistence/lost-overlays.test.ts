// In an archive that denies deletes, only an overlay keeps an erased payload from being shown.
import { readFileSync } from "node:fs";
import { expect, test, vi } from "vitest";
import { keepMatchingOverlays } from "../../src/actors/cluster/upkeep.js";
import { findStored } from "../../src/operator/stored.js";
import { fetchAmendment } from "../../src/persistence/archive/amendments.js";
import { packMarker, unpackManifest } from "../../src/persistence/archive/manifests.js";
import { fetchPage, readPage } from "../../src/persistence/archive/pages.js";
import { fetchSpare } from "../../src/persistence/archive/spare-overlays.js";
import { Field } from "../../src/persistence/log/records.js";
import { partitionOf } from "../../src/persistence/namespace.js";
import { api, fetchFromLeader, store } from "../../src/transport/jetstream/api.js";
import { updateStream } from "../../src/transport/jetstream/streams.js";
import { ids, world } from "../actors/world.js";
import { cleanUp, until } from "../support/index.js";
import { archive, card, stream } from "./archive-world.js";

const keys = ids(20, "s/")
  .filter((key) => partitionOf(key, 2) === 0)
  .slice(0, 3);
const [a, b, c] = keys;

async function denying() {
  const made = await archive();
  const { bus, own } = made;
  bus.timings = { ...bus.timings, matchOverlaysEveryMs: 20 };
  await updateStream(bus, { name: stream, deny_delete: true });
  const owner = await own();
  const seq = await owner.page(...keys);
  return {
    ...made,
    owner,
    seq,
    errors: vi.spyOn(bus.logger, "error"),
    keepMatching() {
      const stopping = new AbortController();
      cleanUp(() => stopping.abort());
      keepMatchingOverlays(bus, stopping.signal).catch(() => {});
    },
    /** The sagas whose payloads a subscriber would get. */
    async heard() {
      const records = await readPage(bus, await fetchFromLeader(bus, stream, { seq }));
      return records.filter((record) => record[Field.bytes].includes(card)).map((record) => record[Field.key]);
    },
  };
}

test.each([
  ["the only amendment", []],
  ["the later of two amendments", [b]],
])("with %s lost, no erased payload is shown, and it is stored again", async (_, earlier) => {
  const { bus, own, owner, seq, backUp, heard, errors, keepMatching } = await denying();
  for (const key of earlier) await owner.eraseKey(key);
  const restore = await backUp();
  await owner.eraseKey(a);
  owner.log.close();
  await restore();
  expect(await heard()).toContain(a);

  expect((await findStored(bus, a)).journal).not.toContain(card);
  expect((await findStored(bus, c)).journal).toContain(card);
  const next = await own();
  expect((await next.archive.index.find(a)).journal).not.toContain(card);
  keepMatching();
  await until("the report", () => errors.mock.calls.length > 0);
  expect(errors.mock.calls).toEqual([[{ page: seq }, expect.stringContaining("had lost the record of an erasure")]]);
  expect(await heard()).toEqual(keys.filter((key) => key !== a && !earlier.includes(key)));
});

test("an erasure that follows such a loss keeps the lost overlay", async () => {
  const { owner, backUp, heard } = await denying();
  const restore = await backUp();
  await owner.eraseKey(a);
  await restore();
  await owner.eraseKey(b);
  expect(await heard()).toEqual([c]);
});

test("an amendment gets a spare again once the index is rebuilt", async () => {
  const { bus, own, owner, seq, errors, keepMatching } = await denying();
  await owner.eraseKey(a);
  owner.log.close();
  await api(bus, "STREAM.DELETE.skald_index");
  expect(await fetchSpare(bus, seq)).toEqual({ revision: 0 });
  await own();
  keepMatching();
  const spare = await until("the spare", async () => (await fetchSpare(bus, seq)).amendment);
  expect(spare).toEqual((await fetchAmendment(bus, seq)).amendment);
  expect(errors).not.toHaveBeenCalled();
});

test("a page whose amendment is lost and whose spare is damaged is not shown", async () => {
  const { bus, own, owner, seq, backUp, damageAmendment } = await denying();
  const restore = await backUp();
  await owner.eraseKey(a);
  await store(bus, bus.subjects.index(1), packMarker());
  owner.log.close();
  await restore();
  await damageAmendment(seq, "index");
  expect(await fetchPage(bus, seq, { deniesDelete: true })).toBeUndefined();
  await expect((await own()).eraseKey(b)).rejects.toThrow("is damaged on the broker's disk: restore skald_index");
});

test("an engine stores a lost amendment again though its partitions are held", async () => {
  const { bus, broker, owner, seq, backUp, heard } = await denying();
  const restore = await backUp();
  await owner.eraseKey(a);
  owner.log.close();
  await restore();
  await api(bus, "STREAM.DELETE.skald_log_0");
  const w = await world({ timings: { streamGoneAfterMs: 100 } }, broker);
  await w.engine();
  await until(
    "both reports",
    () => w.logs.some(({ page }) => page === seq) && w.logs.some(({ msg }) => /is held/.test(msg)),
  );
  expect(await heard()).toEqual([b, c]);
});

test("a stored spare opens, and is taken for no manifest", async () => {
  const { bus } = await archive();
  const data = Buffer.from(
    readFileSync(new URL("samples/spare-amendment-1.hex", import.meta.url), "utf8").trim(),
    "hex",
  );
  await store(bus, "skald.index.amended-7", data);
  expect((await fetchSpare(bus, 7)).amendment.overlays).toEqual([
    ["order/o-1", 1000, { by: "ops", reason: "asked", at: 3000 }],
  ]);
  expect(unpackManifest(data, "skald_index")).toBeUndefined();
});
