// The audit is run on the evidence of a real, small run, with one fault planted in it at a time.
import { pino } from "pino";
import { beforeAll, expect, test } from "vitest";
import { openBookstore } from "../../../dist/bookstore/index.js";
import { connect, createClient, startEngine, startParticipants } from "../../../dist/index.js";
import { partitionOf } from "../../../dist/persistence/namespace.js";
import openApp from "../../../tools/chaos/app.js";
import { audit, partitions } from "../../../tools/chaos/audit.js";
import { parcelFaults } from "../../../tools/chaos/choreography.js";
import { Customers } from "../../../tools/chaos/customers.js";
import { erase } from "../../../tools/chaos/erasures.js";
import { gather, heal } from "../../../tools/chaos/evidence.js";
import { pageFaults, readPages } from "../../../tools/chaos/pager.js";
import { chimeFaults } from "../../../tools/chaos/schedules.js";
import { workloads } from "../../../tools/chaos/workloads/index.js";
import { cleanUp, startBroker, tempDir } from "../../support/index.js";

const run = {};

beforeAll(async () => {
  const bus = await connect({ server: (await startBroker()).url, logger: pino({ level: "silent" }) });
  const dataDir = tempDir();
  const app = await openApp({ dataDir, role: "all" });
  const shop = await openBookstore({ dataDir, only: [] });
  const participants = await startParticipants(bus, app.participants);
  const engine = await startEngine(bus, { sagas: app.sagas, retryFor: "1s", partitions: 1 });
  for (const end of [app.close, shop.close, () => bus.close(), participants.stop, () => engine.stop()]) cleanUp(end);
  for (const workload of workloads) await workload.prepare(shop);

  await shop.carrier.setOutage(true);
  const evenly = workloads.map((workload) => ({ ...workload, share: 1 }));
  const mix = evenly.slice(0, 2);
  const customers = new Customers(bus, { seed: 1, concurrency: 30, workloads: mix, shop });
  await customers.run(() => customers.visits.length >= 100);
  mix.splice(0, 2, ...evenly.slice(2));
  await customers.run(() => customers.visits.length >= 190);
  await shop.carrier.setOutage(false);
  run.retries = await heal(bus, customers.visits);
  const paid = customers.visits.findLast(
    ({ saga, told }) => saga === "transfer" && told.at(-1)?.status === "completed",
  );
  await erase(createClient(bus), paid);
  run.evidence = await gather(bus, customers.visits, workloads, shop);
  run.pages = await readPages(shop, run.evidence.letters);
});

test("an honest run, with stuck and timed-out sagas, has no violation", () => {
  expect(audit(run.evidence, workloads)).toEqual([]);
  expect(run.retries).toBeGreaterThan(0);
  expect(run.evidence.letters.map(({ next }) => next)).toEqual(expect.arrayContaining(["operator", "compensating"]));
});

function scene() {
  const evidence = structuredClone(run.evidence);
  const { visits, books } = evidence;
  const find = (saga, test) => visits.find((visit) => visit.saga === saga && visit.final && test(visit.final, visit));
  const sold = find("checkout", ({ status }, { wasStuck }) => status === "completed" && wasStuck);
  const flown = find("trip", ({ status }) => status === "completed");
  const unapproved = find("trip", ({ failure }) => failure?.code === "timedOut" && failure.step === "approval");
  const entry = (visit, kind, item) =>
    books.trip.ledger.find((row) => row.trip === visit.id && row.kind === kind && row.item === item);
  const copy = (rows, visit, changes) => rows.push({ ...rows.findLast((row) => row.orderId === visit.id), ...changes });
  const drop = (rows, row) => rows.splice(rows.indexOf(row), 1);
  const dropLetter = ({ id }) =>
    drop(
      evidence.letters,
      evidence.letters.find((letter) => letter.id === id),
    );
  const fallenBack = find("fare", ({ output }) => output?.by === "spare");
  const migrated = find("fare", ({ output }) => output?.receipt);
  const erased = visits.find(({ erasure }) => erasure);
  return { evidence, ...books, erased, fallenBack, migrated, sold, flown, unapproved, entry, copy, drop, dropLetter };
}

test.each([
  ["a double charge", (s) => s.copy(s.checkout.ledger, s.sold), "2 entries of kind charge"],
  ["a double shipment", (s) => s.copy(s.checkout.shipments, s.sold), "2 shipments"],
  ["a refund past the pivot", (s) => s.copy(s.checkout.ledger, s.sold, { kind: "refund" }), "undone past its payment"],
  ["stock put back twice", (s) => s.checkout.stock[0].available++, "supplied"],
  ["an erasure that did not last", (s) => delete s.erased.final.erasedAt, "has its payloads again"],
  ["an erasure that left a payload", (s) => Object.assign(s.erased.final, { output: 1 }), "still shows a payload"],
  ["an erasure of another saga", (s) => Object.assign(s.sold.final, { erasedAt: 1 }), "nobody asked"],
  ["a lost saga", (s) => delete s.sold.final, "the engine has lost it"],
  ["a saga that never ends", (s) => Object.assign(s.sold.final, { status: "stuck" }), "never ended"],
  ["a false outcome", (s) => Object.assign(s.flown.final, { status: "compensated" }), "completed by the books"],
  ["a false output", (s) => Object.assign(s.sold.final.output, { trackingId: "x" }), "and the books say"],
  ["an answer taken back", (s) => s.sold.told.push({ ...s.sold.final, status: "compensated" }), "was told"],
  ["a second run", (s) => s.sold.final.startedAt++, "ran twice"],
  ["a missing conflict", (s) => s.sold.told.push({ ...s.sold.final, verb: "otherStart" }), "no conflict"],
  ["half a start", (s) => Object.assign(s.sold, { fate: "unknown", final: undefined }), "left a trace"],
  ["a refused start that ran", (s) => Object.assign(s.sold, { fate: "refused" }), "refused as busy"],
  ["a saga from nowhere", (s) => s.drop(s.evidence.visits, s.flown), "nobody started it"],
  ["a broken promise", (s) => Object.assign(s.sold, { promised: "Cancelled" }), "was cancelled, and is Paid"],
  ["a false notFound", (s) => s.sold.errors.push({ verb: "get", code: "notFound" }), "got notFound"],
  ["no letter for a stuck saga", (s) => s.dropLetter(s.sold), "and should have ["],
  ["no letter for a timeout", (s) => s.dropLetter(s.unapproved), "timed out, and has no dead letter"],
  ["a double debit", (s) => s.copy(s.trip.bank, s.flown), "2 entries of kind debit"],
  ["a debit without its signal", (s) => delete s.flown.code, "nobody approved"],
  ["a missed undo", (s) => s.drop(s.trip.ledger, s.entry(s.unapproved, "release", "car")), "its car shows hold"],
  [
    "a missed undo-only step",
    (s) => s.drop(s.trip.ledger, s.entry(s.unapproved, "issue", "apology")),
    "its apology shows nothing",
  ],
  ["a double undo", (s) => s.trip.ledger.push(s.entry(s.unapproved, "release", "car")), "hold,release,release"],
  [
    "undos out of order",
    (s) => s.trip.ledger.push(...s.drop(s.trip.ledger, s.entry(s.unapproved, "release", "table"))),
    "released its room before its table",
  ],
  [
    "a charge at both providers",
    (s) => s.fare.push({ trip: s.fallenBack.id, kind: "main" }),
    "2 entries of kind charge",
  ],
  ["a risky fare that was charged", (s) => Object.assign(s.fallenBack.input, { risky: true }), "failed as risky"],
  [
    "a fare that was charged early",
    (s) => Object.assign(s.fallenBack.input, { dueAt: Date.now() }),
    "charged before it was due",
  ],
  ["a migration that did not last", (s) => Object.assign(s.migrated.final, { version: 2 }), "its old version again"],
  [
    "a gained step that never ran",
    (s) =>
      s.drop(
        s.fare,
        s.fare.find(({ kind }) => kind === "receipt"),
      ),
    "the books say",
  ],
  ["a double credit", (s) => s.transfer.received.push(s.transfer.received[0]), "at the payee"],
  [
    "two withdrawals of one account at once",
    (s) => s.withdrawal.unshift({ ...s.withdrawal[0], trip: s.withdrawal.at(-1).trip }),
    "open when",
  ],
  [
    "a sleep cut short",
    (s) => Object.assign(s.entry(s.flown, "hold", "table"), { at: s.entry(s.flown, "hold", "room").at }),
    "slept 0 ms",
  ],
])("it finds %s", (_, plant, words) => {
  const planted = scene();
  plant(planted);
  expect(audit(planted.evidence, workloads).join("\n")).toContain(words);
});

test("a reported loss excuses a saga that is left half done, and never a double charge or a saga elsewhere", () => {
  const { evidence, checkout, sold, copy, drop } = scene();
  const found = () => audit(evidence, workloads).filter((violation) => violation.includes(sold.id));
  drop(
    checkout.shipments,
    checkout.shipments.find(({ orderId }) => orderId === sold.id),
  );
  sold.final.status = "abandoned";
  evidence.letters.push({ id: sold.id, cause: "lost" });
  const lossIn = (partition) => [{ partition, from: 0, to: Infinity }];
  const own = partitionOf(`checkout/${sold.id}`, partitions);
  evidence.losses = lossIn((own + 1) % partitions);
  expect(found()).not.toEqual([]);
  evidence.losses = lossIn(own);
  expect(found()).toEqual([]);
  copy(checkout.ledger, sold);
  expect(found().join()).toContain("2 entries of kind charge");
});

test("a reported loss excuses no missing dead letter, and nothing in a saga that had ended unseen before it", () => {
  const { evidence, sold } = scene();
  const found = () => audit(evidence, workloads).filter((violation) => violation.includes(sold.id));
  const lossFrom = (from) => [{ partition: partitionOf(`checkout/${sold.id}`, partitions), from, to: Infinity }];
  sold.told = [{ verb: "start", status: "running", startedAt: sold.final.startedAt - 1 }];
  evidence.losses = lossFrom(sold.final.endedAt + 1);
  expect(found().join()).toContain("ran twice");
  evidence.losses = lossFrom(sold.final.endedAt);
  expect(found()).toEqual([]);
  evidence.letters = evidence.letters.filter(({ id }) => id !== sold.id);
  expect(found().join()).toContain("lacks the dead letters");
});

test("it finds a parcel that was dropped, doubled or never posted", () => {
  expect([...parcelFaults({ counter: [1, 2, 3], van: [1, 3, 3, 4] })]).toEqual([
    "parcel 2 reached the van 0 times",
    "parcel 3 reached the van 2 times",
    "parcel 4 reached the van 1 times",
  ]);
});

test("it finds a tick that ran twice or never, and a delayed saga that began early", () => {
  expect(chimeFaults({ due: ["a", "b", "c"], rung: ["a", "c", "c"] })).toEqual(["c ran twice", "b never ran"]);
  const { audit } = workloads.find(({ saga }) => saga.name === "withdrawal");
  const ledger = ["open", "pay"].map((kind) => ({ trip: "w", item: "account", kind, at: 1600 }));
  const violations = (delay) => audit(ledger, new Map([["w", { beganAt: 1000, delay }]])).violations;
  expect([violations(600), violations(700)]).toEqual([[], ["w began before it was due"]]);
});

test("it finds a stuck saga of which a subscriber heard twice or never", () => {
  const { due, paged } = run.pages;
  expect(pageFaults(run.pages)).toEqual([]);
  expect(pageFaults({ due, paged: [...paged, paged[0]] })).toEqual([expect.stringContaining("heard twice")]);
  expect(pageFaults({ due, paged: paged.slice(1) })).toEqual([expect.stringContaining("never heard")]);
});
