// A ticket's absence frees no key: the journals say who has it.
import { expect, test, vi } from "vitest";
import { KeyHolders } from "../../../src/actors/flow/key-holders.js";
import { OwnerInquiry } from "../../../src/actors/flow/owner-inquiry.js";
import { findHeld } from "../../../src/operator/held.js";
import { countTickets, dropTicket, firstTickets, lineOf } from "../../../src/persistence/flow.js";
import { readHead, storeHead } from "../../../src/persistence/heads.js";
import { partitionOf } from "../../../src/persistence/namespace.js";
import { PartitionStore } from "../../../src/persistence/partition-store.js";
import { decode, encode } from "../../../src/transport/codec.js";
import { api } from "../../../src/transport/jetstream/api.js";
import { ask } from "../../../src/transport/wire.js";
import { auditStreams } from "../../persistence/audited.js";
import { cleanUp, until } from "../../support/index.js";
import { ids, world } from "../world.js";
import { gated } from "./sagas.js";

const sagas = [gated];
const timings = { streamGoneAfterMs: 100, forwardTimeoutMs: 2500, surveyParticipantsMs: 50 };
const line = lineOf({ name: "gated", key: "a" });
const idsIn = (partition) => ids(30).filter((id) => partitionOf(`gated/${id}`, 2) === partition);
const [holder] = idsIn(1);
const [second, other] = idsIn(0);

/** One saga has the key `a`, and nobody waits for it. */
async function taken() {
  const w = await world({ timings });
  const engine = await w.engine({ sagas });
  const begun = () => [...new Set(w.stand.seen.map(({ id }) => id))];
  const t = Object.assign(w, {
    first: engine,
    begun,
    start: (id, customer = "a") => w.client.start(gated, { id, input: { customer } }),
    begins: (id) => until(`${id} to begin`, () => begun().includes(id)),
    end: (id) => w.client.signal(gated, id, { name: "go", signalId: "1", data: {} }),
    said: (words) => until(`"${words}"`, () => w.logs.find(({ msg }) => msg.includes(words))),
    loseTicket: async () => dropTicket(w.bus, line, (await firstTickets(w.bus, line, 1))[0]),
    /** Stops the engine, and leaves word that the holder's log had come further than it has. */
    async hold() {
      await engine.stop();
      const [position] = (await readHead(w.bus, 1, "latest")).positions;
      await storeHead(w.bus, 1, "lost", { positions: [{ ...position, seq: position.seq + 1000 }] });
    },
    async release() {
      const { audited } = await auditStreams(w.bus, 1);
      await ask(w.bus, "skald.admin.release.1", { reason: "audited", forgotten: [], audited, last: true }, 20_000);
    },
    async expectHolderFirst() {
      await t.start(other, "b");
      await t.begins(other);
      expect(begun()).toEqual([holder, other]);
    },
    async expectKeyToPass() {
      await t.end(holder);
      await t.begins(second);
    },
  });
  await t.start(holder);
  await t.begins(holder);
  return t;
}

test("a ticket that is deleted while nobody waits lets no newcomer have the key", async () => {
  const w = await taken();
  await w.loseTicket();
  await w.start(second);
  await w.said("had lost the ticket");
  await w.expectHolderFirst();
  await w.expectKeyToPass();
});

test("an owner names a key's holder though it has no definition with a queue", async () => {
  const w = await taken();
  await w.first.stop();
  await w.engine({ sagas: [{ ...gated, queue: undefined }] });
  const { holders } = await ask(w.bus, w.bus.subjects.forward(1), { tickets: true, lines: [line] }, 5000);
  expect(holders).toEqual([{ line, runId: expect.any(String), concurrency: 1 }]);
});

test("queues wait for a partition with no owner, however long, and say so", async () => {
  const w = await taken();
  await w.first.stop();
  await w.loseTicket();
  let mayOpen = false;
  const { open } = PartitionStore.prototype;
  const late = vi.spyOn(PartitionStore.prototype, "open").mockImplementation(async function (witnessed) {
    if (this.log.partition === 1) await until("leave to open", () => mayOpen);
    return open.call(this, witnessed);
  });
  cleanUp(() => late.mockRestore());
  const starting = w.engine({ sagas });
  await w.start(second);
  expect(await w.said("queues wait for a partition")).toMatchObject({ partition: 1 });
  expect(w.begun()).toEqual([holder]);
  mayOpen = true;
  await starting;
  await w.expectHolderFirst();
  await w.expectKeyToPass();
});

test("an owner whose answer does not name the holders is asked again until it does", async () => {
  const w = await taken();
  const { bus } = w.first.context;
  const request = bus.request.bind(bus);
  let namesHolders = false;
  let unnamed = 0;
  bus.request = async (to, ...rest) => {
    const reply = await request(to, ...rest);
    if (namesHolders || to !== bus.subjects.forward(1)) return reply;
    const { holders, ...others } = decode(reply.data);
    if (!holders) return reply;
    unnamed++;
    return { data: encode(others) };
  };
  await w.loseTicket();
  const started = w.start(second);
  await until("three such answers, or a turn", () => unnamed >= 3 || w.begun().includes(second));
  expect(w.begun()).toEqual([holder]);
  namesHolders = true;
  await started;
  await w.said("had lost the ticket");
  await w.expectHolderFirst();
  await w.expectKeyToPass();
});

test("a held partition keeps its sagas' keys, and other keys are served", async () => {
  const w = await taken();
  await w.hold();
  await w.loseTicket();
  await w.engine({ sagas });
  await w.start(second);
  await w.expectHolderFirst();
  expect(await findHeld(w.bus)).toMatchObject([{ partition: 1 }]);
  await w.release();
  await w.expectKeyToPass();
});

test("where both the tickets and a log are gone, all queues wait until the partition is released", async () => {
  const w = await taken();
  await w.first.stop();
  for (const stream of ["flow", "log_1"]) await api(w.bus, `STREAM.DELETE.skald_${stream}`);
  await w.engine({ sagas });
  const started = w.start(second);
  expect(await w.said("queues wait for a partition")).toMatchObject({ error: expect.stringContaining("is held") });
  expect([w.begun(), await countTickets(w.bus)]).toEqual([[holder], new Map()]);
  await w.release();
  await started;
  await w.begins(second);
});

test("a saga whose ticket is lost just as it is called does not take its turn on it", async () => {
  const w = await taken();
  const [third] = idsIn(1).slice(1);
  await w.start(second);
  await w.start(third);
  const { stream } = w.first.context.flow;
  const { holdersOf } = OwnerInquiry.prototype;
  const losing = vi.spyOn(OwnerInquiry.prototype, "holdersOf").mockImplementationOnce(async function (name) {
    const holders = await holdersOf.call(this, name);
    await w.loseTicket();
    return holders;
  });
  cleanUp(() => losing.mockRestore());
  const { doubts } = stream;
  await w.end(holder);
  await w.begins(third);
  expect([w.begun(), stream.doubts > doubts]).toEqual([[holder, third], true]);
  await w.end(third);
  await w.begins(second);
});

test("a saga that lost its place while it waited is queued again, though another partition is held", async () => {
  const w = await taken();
  await w.end(holder);
  await w.reaches(gated, holder, "completed");
  await w.hold();
  await w.engine({ sagas });
  await w.start(other);
  await w.begins(other);
  await w.start(second);
  await dropTicket(w.bus, line, (await firstTickets(w.bus, line, 3)).at(-1));
  await w.end(other);
  await w.begins(second);
  await w.said("is queued again");
});

test("a queued saga whose journal cannot be replayed is told apart from one that has no queue", async () => {
  const entry = (key, journal) => ({ key, journal, ended: false });
  const entries = [entry("gated/plain", "\xc1"), entry("gated/queued", "\xc1(queue)")];
  const holders = await new KeyHolders().read(entries);
  expect(holders.unreadable).toBe(entries[1]);
  entries[1].ended = true;
  expect(holders.unreadable).toBeUndefined();
});
