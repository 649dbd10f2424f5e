// The trip as a workload: what its customers ask for, and what its books must show.
import { setTimeout as sleep } from "node:timers/promises";
import { groupBy } from "../audit.js";
import { findsLounge, isInsured, isSuspect, restMs, trip } from "./trip-saga.js";
import { Bank, pools, readTripBooks, tripParticipants } from "./trip-services.js";

export const tripWorkload = {
  saga: trip,
  share: 0.7,
  participants: tripParticipants,
  outsideSystems: ({ databases }) => ({ bank: new Bank(databases) }),
  read: readTripBooks,
  prepare() {},

  input(random) {
    const pool = () => (random.chance(0.05) ? "scarce" : "roomy");
    const legs = Array.from({ length: random.between(0, 3) }, pool);
    return { car: pool(), hotel: pool(), legs, cents: random.between(1, 1000) };
  },

  /** Most approve, before or after the saga waits for it, and some do so twice. */
  meddler(random, visit) {
    if (random.chance(0.05)) return undefined;
    const afterMs = random.between(0, 800);
    const times = random.pick([1, 1, 2]);
    const signal = { name: "approval", signalId: "first", data: { code: `code-${random.between(0, 1e9)}` } };
    return async ({ client, note }) => {
      await sleep(afterMs);
      visit.code = signal.data.code;
      for (let time = 0; time < times; time++) await note("signal", client.signal(trip, visit.id, signal));
      const answer = await client.outcome(trip, visit.id, { until: "file", wait: "2s" }).catch(() => undefined);
      visit.shownFile = answer?.exposed?.file;
    };
  },

  audit(books, visits) {
    const violations = [];
    for (const { name, free } of books.pools) {
      const moves = books.ledger.filter(({ pool }) => pool === name);
      const held = moves.reduce((sum, { kind }) => sum + (kind === "hold" ? 1 : -1), 0);
      if (free < 0 || free + held !== pools[name]) violations.push(`pool ${name} has ${free} free and ${held} held`);
    }
    const ledger = groupBy(books.ledger, ({ trip }) => trip);
    const debits = groupBy(books.debits, ({ trip }) => trip);
    const bank = groupBy(books.bank, ({ orderId }) => orderId);
    const outcomes = new Map();
    for (const id of new Set([...ledger.keys(), ...debits.keys(), ...bank.keys()])) {
      const trail = { entries: ledger.get(id) ?? [], booked: debits.get(id) ?? [], banked: bank.get(id) ?? [] };
      const visit = visits.get(id);
      outcomes.set(id, outcomeOf(trail, visit));
      if (!visit) continue;
      const faults = [...moneyFaults(trail, visit), ...itemFaults(trail, visit), ...orderFaults(trail.entries)];
      for (const fault of faults) violations.push(`${id} ${fault}`);
    }
    return { violations, outcomes };
  },
};

function seatsOf(visit) {
  return visit?.input.legs.map((_, leg) => `seat${leg}`) ?? [];
}

function entryOf(entries, kind, item) {
  return entries.find((entry) => entry.kind === kind && entry.item === item);
}

function outcomeOf({ entries, banked }, visit) {
  const debit = entryOf(banked, "debit");
  if (!debit) return { status: "compensated" };
  const holdIds = ["car", "room", ...seatsOf(visit)].map((item) => entryOf(entries, "hold", item)?.number);
  return { status: "completed", output: { holdIds, debitId: debit.id } };
}

function* moneyFaults({ booked, banked }, { input, code }) {
  for (const [kind, { length }] of groupBy(banked, ({ kind }) => kind)) {
    if (length > 1) yield `has ${length} entries of kind ${kind} at the bank`;
  }
  for (const { cents, target } of banked) {
    if (cents !== input.cents || target !== code) yield "went to the bank with a sum or code that nobody approved";
  }
  const taken = banked.filter(({ kind }) => kind === "debit").map(({ id }) => id);
  const known = booked.map(({ debitId }) => debitId);
  if (String(taken) !== String(known)) yield `has the debits [${taken}] at the bank, and [${known}] in the treasury`;
}

function* itemFaults({ entries, banked }, visit) {
  const paid = entryOf(banked, "debit") !== undefined;
  const histories = groupBy(entries, ({ item }) => item);
  const held = ["file", "car", "room", "table", ...seatsOf(visit)];
  if (isInsured(visit.input)) held.push("insurance");
  if (findsLounge(visit.input)) held.push("lounge");
  const issued = paid ? ["ticket", "invoice"] : ["apology"];
  for (const item of new Set([...held, ...issued, ...histories.keys()])) {
    const found = String(histories.get(item)?.map(({ kind }) => kind) ?? "nothing");
    const ifHeld = paid ? ["hold"] : ["hold,release", "nothing"];
    const right = held.includes(item) ? ifHeld : [issued.includes(item) ? "issue" : "nothing"];
    if (!right.includes(found)) yield `is ${paid ? "paid" : "unpaid"}, and its ${item} shows ${found}`;
  }
  if (!paid && entries.at(-1)?.item !== "apology") yield "did not apologize last";
  if (isSuspect(visit.input) && histories.has("file")) yield "went on after its vetting was rejected";
  if (visit.shownFile !== undefined && visit.shownFile !== entryOf(entries, "hold", "file")?.number) {
    yield "showed its customer another file than the one held";
  }
}

/** Whether the saga does one item strictly before the other. */
function precedes(first, second) {
  const stage = (item) => ({ file: 0, car: 1, room: 1, table: 1, insurance: 3, lounge: 4 })[item] ?? 2;
  return stage(first) < stage(second) || (first === "room" && second === "table");
}

function* orderFaults(entries) {
  for (const [index, earlier] of entries.entries()) {
    for (const { kind, item } of entries.slice(index + 1)) {
      if (kind !== earlier.kind) continue;
      if (kind === "hold" && precedes(item, earlier.item)) yield `held its ${earlier.item} before its ${item}`;
      if (kind === "release" && precedes(earlier.item, item)) yield `released its ${earlier.item} before its ${item}`;
    }
  }
  const sleptMs = entryOf(entries, "hold", "table")?.at - entryOf(entries, "hold", "room")?.at;
  if (sleptMs < restMs) yield `slept ${sleptMs} ms of ${restMs}`;
}
