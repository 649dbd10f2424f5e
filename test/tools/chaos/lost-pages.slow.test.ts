// A page is deleted from the archive of a real, small run, and the run's operator, healing and audit must cope.
import { pino } from "pino";
import { beforeAll, expect, test } from "vitest";
import { openBookstore } from "../../../dist/bookstore/index.js";
import { connect, startEngine, startParticipants } from "../../../dist/index.js";
import { audit as skaldAudit } from "../../../dist/operator/audit/audit.js";
import { entriesOn, findPages } from "../../../dist/operator/stored.js";
import { api } from "../../../dist/transport/jetstream/api.js";
import { audit, lossOf } from "../../../tools/chaos/audit.js";
import { Customers } from "../../../tools/chaos/customers.js";
import { gather, heal } from "../../../tools/chaos/evidence.js";
import { LostPages, skaldAuditFaults } from "../../../tools/chaos/lost-pages.js";
import { Operator } from "../../../tools/chaos/operator.js";
import { transferWorkload } from "../../../tools/chaos/workloads/transfer.js";
import { cleanUp, skald, startBroker, tempDir, until } from "../../support/index.js";

const workloads = [transferWorkload];
const runs = {};

beforeAll(async () => {
  const { url } = await startBroker();
  const bus = await connect({ server: url, logger: pino({ level: "silent" }) });
  const shop = await openBookstore({ dataDir: tempDir(), only: [] });
  const participants = await startParticipants(bus, await transferWorkload.participants(shop));
  const start = () => startEngine(bus, { sagas: [transferWorkload.saga] });
  let engine = await start();
  const restart = async (meanwhile) => {
    await engine.stop();
    await meanwhile?.();
    engine = await start();
  };
  const cli = (...args) => skald([...args, "--server", url]).finished();
  const operator = new Operator(bus, { cli, backupAt: 0 }, () => {});
  for (const end of [shop.close, () => bus.close(), participants.stop, () => engine.stop(), () => operator.stop()])
    cleanUp(end);

  // An engine that stops archives all that has ended, so each round leaves pages of its own.
  const customers = new Customers(bus, { seed: 1, concurrency: 20, workloads, shop });
  for (const round of [1, 2, 3, 4]) {
    await customers.run(() => customers.visits.length >= 40 * round);
    await heal(bus, customers.visits);
    await restart();
  }
  const pages = await findPages(bus, { partitions: [0] });
  const doomed = pages.slice(1, 3);
  expect(pages.length).toBeGreaterThan(3);
  runs.keys = (await Promise.all(doomed.map((page) => entriesOn(bus, page)))).flat().map(({ key }) => key);
  for (const { seq } of doomed) await api(bus, "STREAM.MSG.DELETE.skald_archive", { seq });

  const finish = async (lostPages, losses) => {
    const visits = structuredClone(customers.visits);
    await heal(bus, visits, { losses, lostPages });
    const audited = await skaldAudit(bus);
    const evidence = { ...(await gather(bus, visits, workloads, shop, lostPages)), losses };
    return { evidence, audited, lostPages };
  };
  const served = async () => {
    operator.storm = { over: true, beganAt: Date.now() };
    await until("every partition to be served", () => operator.idle, 60_000);
  };
  runs.refused = await finish(new LostPages(bus), []);
  await served();

  // A partition that rebuilds its index is held for the page. Its sagas ended long before that loss's time.
  await restart(() => cutIndex(bus));
  await served();
  const losses = operator.losses.map((loss) => ({ ...loss, from: loss.to }));
  runs.released = await finish(operator.lostPages, losses);
}, 240_000);

/** Takes partition 0's newest manifest from the index, which denies deletes. */
async function cutIndex(bus) {
  const { config, state } = await api(bus, "STREAM.INFO.skald_index");
  const messages = [];
  for (let seq = 1; seq <= state.last_seq; seq++)
    messages.push((await api(bus, "STREAM.MSG.GET.skald_index", { seq })).message);
  const decoded = messages.map(({ subject, data }) => ({ subject, data: Buffer.from(data, "base64") }));
  const newest = decoded.findLast(
    ({ subject, data }) => subject === bus.subjects.index(0) && data.includes("transfer"),
  );
  await api(bus, "STREAM.DELETE.skald_index");
  await api(bus, "STREAM.CREATE.skald_index", config);
  for (const each of decoded) await bus.request(each.subject, each === newest ? Buffer.from("?") : each.data, 10_000);
}

function scene(kind) {
  const evidence = structuredClone(runs[kind].evidence);
  const isPaid = ({ told }) => told.at(-1)?.status === "completed";
  const lost = evidence.visits.find((visit) => visit.lostPages && isPaid(visit));
  const other = evidence.visits.find((visit) => !visit.lostPages && isPaid(visit));
  const { received } = evidence.books.transfer;
  return { evidence, lost, other, received, credit: received.find(({ id }) => id === lost.id) };
}

test.each(["refused", "released"])("the sagas of lost pages, and no others, are counted apart when %s", (kind) => {
  const { evidence, audited, lostPages } = runs[kind];
  expect([...audit(evidence, workloads), ...skaldAuditFaults(audited, lostPages)]).toEqual([]);
  const counted = evidence.visits.filter((visit) => lossOf(visit, evidence.losses) === "on a lost page");
  expect(counted.map(({ saga, id }) => `${saga}/${id}`).sort()).toEqual(runs.keys.toSorted());
  expect(lostPages.pages).toHaveLength(2);
  expect(counted[0].final?.status).toBe(kind === "released" ? "abandoned" : undefined);
});

test.each([
  ["refused", "a double credit", (s) => s.received.push(s.credit), "at the payee"],
  ["refused", "a missing credit", (s) => s.received.splice(s.received.indexOf(s.credit), 1), "half done"],
  ["released", "a missing credit", (s) => s.received.splice(s.received.indexOf(s.credit), 1), "half done"],
  ["refused", "a false end", (s) => s.lost.told.unshift({ ...s.lost.told[0], status: "compensated" }), "by the books"],
  ["refused", "a second run", (s) => s.lost.told.push({ ...s.lost.told[0], startedAt: 1 }), "ran twice"],
  ["refused", "a saga that is not refused but unknown", (s) => delete s.lost.refusedFor, "the engine has lost it"],
  ["released", "a saga that is not stuck but unknown", (s) => delete s.lost.final, "left a trace"],
  ["released", "a saga with no letter", (s) => s.evidence.letters.splice(0), "no dead letter"],
  ["released", "the loss of a saga on another page", (s) => delete s.other.final, "the engine has lost it"],
  [
    "refused",
    "the refusal of a saga on another page",
    (s) => Object.assign(s.other, { final: undefined, refusedFor: s.lost.refusedFor }),
    "which has not lost it",
  ],
])("where ids are %s, a lost page does not excuse %s", (kind, _, plant, words) => {
  const planted = scene(kind);
  plant(planted);
  expect(audit(planted.evidence, workloads).join("\n")).toContain(words);
});

test("a lost page explains nothing else that skald audit finds", () => {
  const { audited, lostPages } = runs.refused;
  const [finding] = audited.findings;
  const changes = [
    { findings: [{ ...finding, id: scene("refused").other.id }], total: 1 },
    { findings: [{ ...finding, kind: "secondRun" }], total: 1 },
    { total: audited.total + 1 },
    { losses: ["skald_archive has lost page 9999"] },
    { losses: ["skald_log_0 is gone"] },
    { held: [{ partition: 0 }] },
    { notChecked: [{ participant: "payee" }] },
  ];
  for (const change of changes) expect(skaldAuditFaults({ ...audited, ...change }, lostPages)).toHaveLength(1);
});
