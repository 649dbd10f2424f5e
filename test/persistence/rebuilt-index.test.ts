// A page that a rebuilt index leaves out frees its sagas' ids, so every way to leave one out must be noticed.
import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { recordHead } from "../../src/actors/cluster/upkeep.js";
import { remainsIn } from "../../src/core/page-links.js";
import { findPages } from "../../src/operator/stored.js";
import { ManifestDraft, packManifest, packMarker, unpackManifest } from "../../src/persistence/archive/manifests.js";
import { fetchPage, writePage } from "../../src/persistence/archive/pages.js";
import { readHead } from "../../src/persistence/heads.js";
import { PartitionStore } from "../../src/persistence/partition-store.js";
import { api, store } from "../../src/transport/jetstream/api.js";
import { until } from "../support/index.js";
import { archive, stream } from "./archive-world.js";
import { auditStreams } from "./audited.js";

const index = "skald_index";

/** Five pages of one saga each, from `s/1` to `s/5`, at those sequences. */
async function fivePages() {
  const world = await archive();
  const { bus, own } = world;
  const owner = await own();
  for (const seq of [1, 2, 3, 4, 5]) expect(await owner.page(`s/${seq}`)).toBe(seq);
  await recordHead(bus, owner);
  owner.log.close();
  return {
    ...world,
    lose: (seq) => api(bus, `STREAM.MSG.DELETE.${stream}`, { seq }),
    loseIndex: () => api(bus, `STREAM.DELETE.${index}`),
    /** What a replica has at this sequence if it kept a write that the cluster dropped: an earlier page of other sagas. */
    async droppedPage(seq) {
      const { at, before } = await fetchPage(bus, seq, { deniesDelete: false });
      return { at: at - 1, before, records: (await fetchPage(bus, 1, { deniesDelete: false })).records };
    },
  };
}

test("a rebuild does not take a dropped page of the partition for the one that has its sequence elsewhere", async () => {
  const { bus, own, backUp, loseIndex, droppedPage } = await fivePages();
  const written = [];
  await writePage(bus, await droppedPage(3), async (data) => written.push({ data }));
  await (await backUp())((messages) => Object.assign(messages[2], ...written));
  await loseIndex();
  await expect(own()).rejects.toThrow("has lost page 3");
});

test("the manifest of a dropped page does not stand in for that of the page which took its sequence", async () => {
  const { own, backUp, droppedPage } = await fivePages();
  const { at, before, records } = await droppedPage(3);
  const draft = new ManifestDraft(before);
  draft.add([3, at], records);
  await (await backUp(index))((messages) => {
    messages.find(({ data }) => unpackManifest(data, index)?.pages[0] === 3).data = packManifest(draft.finish());
  });
  expect(await (await own()).archive.index.find("s/3")).toMatchObject({ key: "s/3" });
});

test.each([
  ["just before the audited loss", 2],
  ["just after it", 4],
  ["at the end", 5],
  ["at the start", 1],
])("a release fails if a page %s has gone since its audit, and passes after another", async (_, seq) => {
  const { bus, own, lose } = await fivePages();
  await lose(3);
  const { audited, losses } = await auditStreams(bus, 0);
  expect(losses.map(({ message }) => message)).toEqual([expect.stringContaining("has lost page 3")]);
  await lose(seq);
  await expect(own(0, audited)).rejects.toThrow(`has lost page ${seq}`);

  const again = await auditStreams(bus, 0);
  const left = [1, 2, 4, 5].filter((each) => each !== seq);
  expect(again.pages.map((page) => page.seq)).toEqual(left);
  const { index } = (await own(0, again.audited)).archive;
  expect([1, 2, 3, 4, 5].filter((each) => index.mayHold(`s/${each}`))).toEqual(left);
});

test("the page before a forgiven one, which no page links to, stays under proof", async () => {
  const { bus, own, lose, loseIndex } = await fivePages();
  await lose(3);
  (await own(0, (await auditStreams(bus, 0)).audited)).log.close();
  await loseIndex();
  const rebuilt = await own();
  expect(await rebuilt.archive.index.find("s/2")).toMatchObject({ key: "s/2" });

  await lose(2);
  expect(await rebuilt.eraseKey("s/2")).toMatchObject({ lost: [[2, expect.any(Number)]] });
  rebuilt.log.close();
  await loseIndex();
  await expect(own()).rejects.toThrow("has lost page 2");
});

test("a forgiven page that is back is under proof again", async () => {
  const { bus, own, backUp, lose, loseIndex } = await fivePages();
  const restore = await backUp();
  await lose(3);
  const { audited } = await auditStreams(bus, 0);
  await restore();
  (await own(0, audited)).log.close();
  await lose(3);
  await loseIndex();
  await expect(own()).rejects.toThrow("has lost page 3");
});

test("a release that is cut short leaves the partition held, though its index leads past the lost page", async () => {
  const { bus, namespace, own, backUp, lose } = await fivePages();
  await lose(3);
  await (await backUp(index))((messages) => {
    messages.find(({ data }) => unpackManifest(data, index)?.pages[0] === 3).data = packMarker();
  });
  const { audited } = await auditStreams(bus, 0);
  const cutShort = new PartitionStore(bus, namespace, 0);
  await cutShort.archive.index.loadRemains(audited);
  cutShort.log.close();
  await expect(own()).rejects.toThrow("has lost page 3");
  await expect(findPages(bus, {})).rejects.toThrow("has lost page 3");
});

test("a release that is cut short has forgotten no saga that only its own index holds", async () => {
  const { bus, namespace, own, backUp, lose } = await fivePages();
  const owner = await own();
  await owner.journal("s/6", "completed");
  owner.archive.add(owner.entries.get("s/6"));
  await until("its page, whose manifest comes much later", () => fetchPage(bus, 6, { deniesDelete: false }));
  owner.log.close();
  const restore = await backUp();
  await lose(1);
  const order = { by: "ann", reason: "audited", loss: "pages", forgotten: [], witnessed: [] };
  const cutShort = new PartitionStore(bus, namespace, 0);
  cutShort.log.begin = () => Promise.reject(new Error("killed"));
  await expect(cutShort.release({ ...order, ...(await auditStreams(bus, 0)) })).rejects.toThrow("killed");
  cutShort.log.close();
  await restore();
  const next = await own();
  expect(next.entries.get("s/6")).toMatchObject({ status: "completed" });
  next.log.close();

  (await own(0, (await auditStreams(bus, 0)).audited)).log.close();
  const { entries, archive } = await own();
  expect(entries.size).toBe(0);
  expect(await archive.index.find("s/6")).toMatchObject({ status: "completed" });
});

test("an audit finds the loss of a page that the log names, though the stored head is behind", async () => {
  const { bus, own, lose } = await fivePages();
  const owner = await own();
  await owner.page("s/6");
  owner.log.close();
  await lose(6);
  const { audited, losses } = await auditStreams(bus, 0);
  expect(losses.map(({ message }) => message)).toEqual([expect.stringContaining("has lost page 6")]);
  expect((await own(0, audited)).log.checkpoint.archive.forgiven).toEqual([[6, expect.any(Number)]]);
});

test("a page stays under proof when a deposed owner's late page, which links past it, becomes the newest", async () => {
  const { bus, own, lose, loseIndex } = await fivePages();
  const { at, before, records } = await fetchPage(bus, 4, { deniesDelete: false });
  await writePage(bus, { at, before, records }, (data) => store(bus, bus.subjects.archive(0), data));
  await loseIndex();
  (await own()).log.close();
  await lose(5);
  await loseIndex();
  await expect(own()).rejects.toThrow("has lost page 5");
});

test("a release fails if the log lacks a saga that its audit read, and so did not count as forgotten", async () => {
  const { bus, own } = await fivePages();
  const owner = await own();
  await owner.journal("s/live", "running");
  owner.log.close();
  const { audited } = await auditStreams(bus, 0);
  await api(bus, "STREAM.PURGE.skald_log_0");
  await expect(own(0, audited)).rejects.toThrow("skald_log_0 is not as the audit read it");
  expect((await own(0, (await auditStreams(bus, 0)).audited)).entries.size).toBe(0);
});

test("the stored samples of a manifest and of a head after a release tell their pages by sequence and time", async () => {
  const sample = JSON.parse(readFileSync(new URL("samples/archive-remains-3.json", import.meta.url), "utf8"));
  expect(unpackManifest(Buffer.from(sample.manifest, "hex"), index)).toMatchObject({
    before: [3, 1798761600000],
    pages: [5, 8],
    at: 1798761601000,
    lastAt: 1798761602000,
    rebuild: 12,
  });
  const { bus } = await archive();
  await store(bus, "skald.head.0.latest", Buffer.from(JSON.stringify(sample.head)));
  expect(remainsIn((await readHead(bus, 0, "latest")).archive)).toEqual({
    tips: [
      [8, 1798761602000],
      [2, 1798761599000],
    ],
    forgiven: [[3, 1798761600000]],
  });
});
