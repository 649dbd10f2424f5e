// npm run chaos: load and faults, then healing, then the audit. docs/internals/chaos.md describes the method.
import { appendFileSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { Command } from "commander";
import { pino } from "pino";
import { openBookstore } from "../../dist/bookstore/index.js";
import { integer } from "../../dist/cli/options.js";
import { connect } from "../../dist/index.js";
import { audit, groupBy, lossOf } from "./audit.js";
import { parcelFaults, postParcels, readParcels } from "./choreography.js";
import { Customers } from "./customers.js";
import { keepErasing } from "./erasures.js";
import { gather, heal } from "./evidence.js";
import { storms, unleash } from "./faults.js";
import { Fleet } from "./fleet.js";
import { skaldAuditFaults } from "./lost-pages.js";
import { Operator } from "./operator.js";
import { pageFaults, readPages } from "./pager.js";
import { Random } from "./random.js";
import { chimeFaults, readChimes } from "./schedules.js";
import { workloads } from "./workloads/index.js";

const recoverWithinMs = 90_000;
/** A held partition waits for the operator, whose audit reads every row, and so takes longer as the run goes on. */
const releaseWithinMs = () => 300_000 + 3 * customers.accepted;
const violationsShown = 20;

const command = new Command("npm run chaos --")
  .description("Runs sagas on a real cluster under faults, and audits the participants' books.")
  .option("--seconds <count>", "end the load after this long (default 30, or no limit with --sagas)", integer(0))
  .option("--sagas <count>", "end the load once this many sagas are accepted", integer(0))
  .option("--faults <count>", "spread at least this many faults evenly over --sagas, in place of --calm", integer(1))
  .option("--seed <number>", "decides the faults and the orders", integer(0), Date.now() % 1_000_000)
  .option("--postgres", "keep the participants' data in PostgreSQL, in place of SQLite")
  .option("--share-transactions", "with --postgres, have the participants' commands share transactions")
  .option("--keys", "encrypt what Skald stores, with a new key")
  .option("--concurrency <count>", "customers at once", integer(1, 10_000), 200)
  .option("--transfers <factor>", "start this many times as many transfers, the cheapest saga", integer(1, 100), 1)
  .option("--calm <seconds>", "time to work between recovery from one storm and the next", integer(0), 6)
  .option("--step-timeout <duration>", "the engines' step timeout", "3s")
  .option("--retry-for <duration>", "how long the engines retry before a saga is stuck", "5s")
  .parse();
const options = command.opts();
if (options.faults && !options.sagas) command.error("error: --faults needs --sagas");
if (options.shareTransactions && !options.postgres) command.error("error: --share-transactions needs --postgres");

const folder = mkdtempSync(join(tmpdir(), "skald-chaos-"));
const fleet = new Fleet(folder);
const { violations } = fleet;
const faults = [];
const report = { seed: options.seed, database: options.postgres ? "postgres" : "sqlite" };
const closers = [];
let customers;
let operator;

say(`seed ${options.seed}, working in ${folder}`);
// Its file systems would stay mounted otherwise.
for (const signal of ["SIGINT", "SIGTERM"])
  process.once(signal, () => fleet.close({ keep: true }).finally(() => process.exit(130)));
await run().catch((error) => violations.push(`the run broke off: ${error.stack}`));
const accepted = customers?.accepted ?? 0;
const failed = violations.length > 0 || accepted === 0;
await Promise.race([operator?.stop(), sleep(5000)]);
await fleet.close({ keep: failed });
await Promise.allSettled(closers.map((close) => close()));
if (failed) keepEvidence();
else rmSync(folder, { recursive: true });
const counts = { accepted, faults: faults.length, violations: violations.length };
const last = {
  ...counts,
  ...report,
  faultsByKind: tally(faults, ({ kind }) => kind),
  kept: failed ? folder : undefined,
};
process.stdout.write(`${JSON.stringify(last)}\n`, () => process.exit(failed ? 1 : 0));

async function run() {
  await fleet.start(options);
  // This process writes to the services' outboxes too, and must not use the user's own keys.
  Object.assign(process.env, { SKALD_KEYS: "", SKALD_KEYS_FILE: fleet.keysFile ?? "" });
  const shop = await openBookstore({ dataDir: fleet.dataDir, postgresUrl: fleet.postgres?.url ?? "", only: [] });
  const logger = pino(pino.destination(join(folder, "logs", "customers.log")));
  const bus = await connect({ server: fleet.customers.url, env: {}, keysFile: fleet.keysFile, logger, wait: true });
  closers.push(shop.close, () => bus.close());
  report.server = bus.nats.info.version;
  if (bus.nats.info.connect_urls?.length) throw new Error("the brokers advertise a way around the proxies");
  for (const workload of workloads) await workload.prepare(shop);

  say(`nats-server ${report.server}: the load begins`);
  const mix = workloads.map((each) =>
    each.saga.name === "transfer" ? { ...each, share: each.share * options.transfers } : each,
  );
  customers = new Customers(bus, { ...options, workloads: mix, shop });
  const { sagas = Infinity, seconds = sagas === Infinity ? 30 : Infinity } = options;
  const beganAt = Date.now();
  const isEnough = () => customers.accepted >= sagas && faults.length >= (options.faults ?? 0);
  const isOver = () => isEnough() || Date.now() - beganAt >= seconds * 1000 || violations.length > 0;
  const systems = Object.assign({}, ...workloads.map((workload) => workload.outsideSystems(shop)));
  operator = new Operator(bus, fleet, say);
  const raging = rage(systems, isOver).catch((error) => violations.push(`a fault could not be mended: ${error.stack}`));
  const erasing = keepErasing(bus, customers.visits, new Random(options.seed, "erasures"), isOver);
  await Promise.all([customers.run(isOver), postParcels(shop, isOver), raging, erasing]);
  report.seconds = Math.round((Date.now() - beganAt) / 1000);

  say(`healing, with ${customers.accepted} accepted`);
  const { visits } = customers;
  await fleet.serving();
  await untilServed();
  report.operatorRetries = await heal(bus, visits, operator);
  const chimes = await readChimes(bus, shop, beganAt, operator);
  say("auditing");
  // What the engines say from here on, they have read back from the brokers.
  await Promise.all(fleet.engines.map((engine) => engine.kill().then(() => engine.start())));
  await fleet.serving();
  await untilServed();
  report.operatorRetries += await heal(bus, visits, operator);
  const parcels = await readParcels(shop);
  // First, since this process carries the brokers' routes, and reading a long run's books stalls it for seconds.
  const audited = await skaldAudit().catch((error) => void violations.push(error.message));
  if (options.keys) await auditKeys().catch((error) => violations.push(error.message));
  const { losses, lostEventLetters, lostPages } = operator;
  const evidence = { ...(await gather(bus, visits, workloads, shop, lostPages)), losses };
  if (audited) for (const fault of skaldAuditFaults(audited, lostPages)) violations.push(fault);
  const pages = await readPages(shop, evidence.letters);
  const found = [...audit(evidence, workloads), ...parcelFaults(parcels), ...chimeFaults(chimes), ...pageFaults(pages)];
  for (const violation of found) violations.push(violation);
  report.erased = visits.filter(({ final }) => final?.erasedAt).length;
  report.ticks = chimes.rung.length;
  report.paged = pages.paged.length;
  report.parcels = parcels.counter.length;
  report.reportedLosses = {
    partitions: tally(losses, ({ afterRestore }) => (afterRestore ? "held after a restore" : "held otherwise")),
    sagas: tally(
      visits.flatMap((visit) => lossOf(visit, losses) ?? []),
      (loss) => loss,
    ),
    pages: lostPages.pages.length,
    eventLetters: lostEventLetters.length,
    lettersStoredAgain: fleet.engines.reduce((sum, engine) => sum + engine.timesLogged("has lost a dead letter"), 0),
  };
  const ran = visits.filter(({ final }) => final);
  const unanswered = visits.filter(({ fate }) => fate !== "accepted");
  report.outcomes = tally(ran, ({ saga, final }) => `${saga} ${final.failure?.code ?? final.status}`);
  report.notAccepted = tally(
    unanswered,
    ({ fate, final, lostPages }) => `${fate}, ${final || lostPages ? "ran" : "never ran"}`,
  );
  report.deadLetters = tally(evidence.letters, ({ cause, next }) => `${cause}, ${next}`);
}

/** Waits until the operator has seen to every hold. */
async function untilServed() {
  operator.storm = { ...operator.storm };
  for (const end = Date.now() + releaseWithinMs(); Date.now() < end; await sleep(100)) if (operator.idle) return;
  throw new Error("some partition is still not served");
}

/** Skald's own audit, which must agree with ours. */
async function skaldAudit() {
  const { stdout, stderr } = await fleet.cli("audit", "--json");
  if (!stdout.trim()) throw new Error(`skald audit failed: ${stderr}`);
  const audited = JSON.parse(stdout);
  report.skaldAudit = { findings: audited.total, sagas: audited.sagas, rows: audited.rows };
  for (const loss of audited.losses) operator.lostPages.note(loss);
  return audited;
}

async function auditKeys() {
  const { stdout, stderr } = await fleet.cli("keys", "--json");
  if (!stdout.trim()) throw new Error(`skald keys failed: ${stderr}`);
  const { keys, unread } = JSON.parse(stdout);
  report.encrypted = keys.find(({ id }) => id)?.stored;
  for (const place of unread) violations.push(`skald keys did not read ${place}`);
  for (const clear of keys.filter(({ id }) => !id)) violations.push(`in the clear: ${JSON.stringify(clear)}`);
}

async function rage(systems, isOver) {
  const until = async (condition, forMs) => {
    for (const end = Date.now() + forMs; Date.now() < end; await sleep(50)) if (isOver() || condition()) return true;
    return false;
  };
  const flow = async (condition) => {
    for (let before = customers.served; !(await until(condition, recoverWithinMs)); before = customers.served) {
      if (customers.served - before >= options.concurrency || Date.now() - operator.heldAt < releaseWithinMs())
        continue;
      violations.push(`sagas did not flow for ${recoverWithinMs} ms, with every fault mended`);
    }
  };
  const isDue = () => customers.accepted / options.sagas >= faults.length / options.faults;
  for (const storm of storms(fleet, systems, new Random(options.seed, "faults"))) {
    const target = customers.served + options.concurrency;
    await flow(() => customers.served >= target && operator.idle);
    if (isOver()) return;
    say(`flowing, with ${customers.accepted} accepted`);
    if (options.faults) await flow(isDue);
    else if (faults.length > 0) await until(() => false, options.calm * 1000);
    if (isOver()) return;
    operator.storm = { over: false, beganAt: Date.now() };
    await unleash(storm, (fault) => {
      faults.push(fault);
      say(`${fault.kind}: ${fault.targets.map(({ name }) => name).join(", ")} for ${fault.forMs} ms`);
    });
    operator.storm.over = true;
    say(`mended, with ${customers.accepted} accepted`);
  }
}

function keepEvidence() {
  for (const violation of violations.slice(0, violationsShown)) say(`VIOLATION: ${violation}`);
  if (accepted === 0) say("no saga was accepted, so the run shows nothing");
  writeFileSync(join(folder, "violations.txt"), violations.join("\n"));
  for (const visit of customers?.visits ?? []) {
    appendFileSync(join(folder, "visits.jsonl"), `${JSON.stringify(visit)}\n`);
  }
  say(`the logs, the data and all ${violations.length} violations are kept in ${folder}`);
  if (fleet.postgresDir) say(`PostgreSQL's data is kept in ${fleet.postgresDir}`);
}

function tally(items, keyOf) {
  const groups = [...groupBy(items, keyOf)].map(([key, group]) => [key, group.length]);
  return Object.fromEntries(groups.sort());
}

function say(text) {
  const line = `${new Date().toISOString().slice(11, 23)} ${text}\n`;
  process.stdout.write(line);
  appendFileSync(join(folder, "logs", "run.log"), line);
}
