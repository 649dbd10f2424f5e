import { expect, test } from "vitest";
import { recordHead } from "../../src/actors/cluster/upkeep.js";
import { findStored } from "../../src/operator/stored.js";
import { fetchAmendment } from "../../src/persistence/archive/amendments.js";
import { fetchPage, readPage } from "../../src/persistence/archive/pages.js";
import { Field } from "../../src/persistence/log/records.js";
import { partitionOf } from "../../src/persistence/namespace.js";
import { api, fetchFromLeader, store } from "../../src/transport/jetstream/api.js";
import { updateStream } from "../../src/transport/jetstream/streams.js";
import { archive, card, stream } from "./archive-world.js";

test("a rewritten page counts as lost only until its copy is back", async () => {
  const { bus, own, backUp } = await archive();
  const owner = await own();
  const [, seq] = [await owner.page("s/first"), await owner.page("s/a", "s/b"), await owner.page("s/last")];
  await owner.eraseKey("s/a");
  const restore = await backUp();
  const { index } = owner.archive;
  await api(bus, `STREAM.MSG.DELETE.${stream}`, { seq: (await fetchAmendment(bus, seq)).amendment.copy[0] });
  await expect(index.find("s/b")).rejects.toThrow(`has lost page ${seq}`);
  await index.review([0, 0]);
  expect(index.damage?.message).toContain(`has lost page ${seq}`);

  await restore();
  await index.review([0, 0]);
  expect(index.damage).toBeUndefined();
});

test.each([[["s/a"]], [["s/b", "s/a"]]])(
  "a page whose overlay for %j is damaged shows no erased payload, and its partition is served",
  async (keys) => {
    const { bus, own, damageAmendment } = await archive();
    await updateStream(bus, { name: stream, deny_delete: true });
    const first = await own();
    const seq = await first.page("s/a", "s/b");
    for (const key of keys) await first.eraseKey(key);
    await store(bus, bus.subjects.stuck(), Buffer.from("later"));
    first.log.close();
    await damageAmendment(seq);

    expect(await fetchPage(bus, seq, { deniesDelete: true })).toBeUndefined();
    const message = await fetchFromLeader(bus, stream, { seq });
    await expect(readPage(bus, message)).rejects.toThrow(`what was erased from page ${seq}`);
    const second = await own();
    await expect(second.archive.index.find("s/a")).rejects.toThrow(`has lost page ${seq}`);
    await expect(second.eraseKey("s/b")).rejects.toThrow(`what was erased from page ${seq}`);
    await second.maintain();
    expect(second.archive.index.damage).toBeDefined();
  },
);

test.each([true, false])("someone else's message hides no amendment, where deny_delete is %s", async (deny_delete) => {
  const { bus, own } = await archive();
  await updateStream(bus, { name: stream, deny_delete });
  const owner = await own();
  const seq = await owner.page("s/a", "s/b");
  await owner.eraseKey("s/a");
  await store(bus, bus.subjects.amendment(seq), Buffer.from("stray"));
  const showsCard = async () =>
    (await fetchPage(bus, seq, { deniesDelete: deny_delete })).records.map((record) =>
      record[Field.bytes].includes(card),
    );
  expect(await showsCard()).toEqual([false, true]);
  await owner.eraseKey("s/b");
  expect(await showsCard()).toEqual([false, false]);
});

test("an erasure does not take another partition's page for the lost one whose sequence it has", async () => {
  const { own, backUp } = await archive();
  const [owner, neighbour] = [await own(0), await own(1)];
  const [, seq] = [await owner.page("s/first"), await owner.page("s/a"), await owner.page("s/last")];
  const other = await neighbour.page("s/other");
  await (await backUp())((messages) => messages.splice(seq - 1, 1, messages[other - 1]));
  expect(await owner.eraseKey("s/a")).toMatchObject({ records: [], lost: [[seq, expect.any(Number)]] });
});

test("a reader with no engine does not take another page for the lost one whose sequence it has", async () => {
  const { bus, own, backUp } = await archive();
  const partition = partitionOf("s/a", 2);
  const [owner, neighbour] = [await own(partition), await own(1 - partition)];
  const [, seq] = [await owner.page("s/first"), await owner.page("s/a"), await owner.page("s/last")];
  const other = await neighbour.page("s/other");
  await recordHead(bus, owner);
  expect(await findStored(bus, "s/a")).toMatchObject({ key: "s/a" });
  await (await backUp())((messages) => messages.splice(seq - 1, 1, messages[other - 1]));
  await expect(findStored(bus, "s/a")).rejects.toThrow(`has lost page ${seq}`);
});
