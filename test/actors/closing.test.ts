// Requests that are under way when their partition closes.
import { saga } from "skald-sagas";
import { expect, test, vi } from "vitest";
import { z } from "zod";
import { ask } from "../../src/transport/wire.js";
import { until } from "../support/index.js";
import { gated } from "./flow/sagas.js";
import { order } from "./sagas.js";
import { world } from "./world.js";

/** Keeps whoever passes it waiting, from `shut` until `open`. */
function latch() {
  let opened: Promise<void> | undefined;
  const self = {
    waiting: 0,
    open: () => {},
    shut() {
      opened = new Promise((resolve) => {
        self.open = resolve;
      });
    },
    async pass() {
      if (opened) self.waiting++;
      await opened;
    },
  };
  return self;
}

/** Requests to the broker whose subject has one of these words go through its latch. */
const holdingUp = (latches) => (bus) => {
  const request = bus.request.bind(bus);
  bus.request = async (subject, ...rest) => {
    for (const word of Object.keys(latches)) if (subject.includes(word)) await latches[word].pass();
    return request(subject, ...rest);
  };
};

test("a start that waits for its place is not answered with a cancel that was never stored", async () => {
  const [ticket, log] = [latch(), latch()];
  const w = await world();
  const engine = await w.engine(
    { sagas: [gated], partitions: 1 },
    holdingUp({ "skald.flow.ticket.": ticket, "skald.log.0": log }),
  );
  const { store } = engine.ownership.owned.get(0);
  ticket.shut();
  const started = w.once.start(gated, { id: "a", input: { customer: "acme" } }).catch((error) => error);
  await until("the ticket's write", () => ticket.waiting > 0);
  log.shut();
  const cancelled = w.once.cancel(gated, "a").catch((error) => error);
  await until("the cancel's write", () => store.entries.get("gated/a").ended);
  store.log.close();
  ticket.open();
  expect(await cancelled).toMatchObject({ code: "unavailable" });
  expect(await started).toMatchObject({ code: "unavailable" });
  log.open();
});

test("a decision that is taken after its log has closed is not shown as stored", async () => {
  const schema = latch();
  const data = z.any().refine(() => schema.pass().then(() => true));
  const gate = saga("gate", { version: 1, input: z.any() }).waitFor("go", data, { timeout: "1h" }).returns();
  const w = await world();
  const engine = await w.engine({ sagas: [gate], partitions: 1 });
  const { store, partition } = engine.ownership.owned.get(0);
  await w.client.start(gate, { id: "a", input: {} });
  schema.shut();
  const signalled = w.once.signal(gate, "a", { name: "go", signalId: "1", data: {} }).catch((error) => error);
  await until("the signal's schema", () => schema.waiting > 0);
  const reading = latch();
  reading.shut();
  partition.reads.turnFor = reading.pass;
  const inspection = ask(w.bus, "skald.admin.inspect.gate", { id: "a" }, 20_000).catch((error) => error);
  await until("the inspection's turn", () => reading.waiting > 0 && store.log.idle);
  store.log.close();
  const decided = vi.spyOn(partition.sagas.memory, "charge");
  schema.open();
  await until("the decision", () => decided.mock.calls.length > 0);
  reading.open();
  expect(await signalled).toMatchObject({ code: "unavailable" });
  expect(await inspection).toMatchObject({ code: "unavailable" });
});

test("a history that is asked for is not left out because the partition has closed", async () => {
  const w = await world();
  const first = await w.engine({ partitions: 1 });
  await w.client.run(order, { id: "a", input: {} });
  await first.stop();
  const archive = latch();
  const engine = await w.engine({ partitions: 1 });
  const { store } = engine.ownership.owned.get(0);
  const { index } = store.archive;
  const find = index.find.bind(index);
  index.find = (key) => find(key).finally(archive.pass);
  archive.shut();
  const answer = w.client.get(order, "a", { history: true });
  await until("the archive's answer", () => archive.waiting > 0);
  store.log.close();
  archive.open();
  expect((await answer).history).toContainEqual(expect.objectContaining({ type: "ended" }));
});
