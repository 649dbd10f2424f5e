// A schedule that ticks all through the faults. Its handler does not guard against a repeat.
import { setTimeout as sleep } from "node:timers/promises";
import { z } from "zod";
import { query } from "../../dist/bookstore/sql.js";
import { contract, implement, saga, schedule } from "../../dist/index.js";
import { findSchedule, pauseSchedule } from "../../dist/operator/schedules.js";
import { mayBeLost } from "./audit.js";
import { heal } from "./evidence.js";
import { agencyDatabase, enter } from "./workloads/trip-services.js";

const catchUpWithinMs = 60_000;
const Nothing = z.object({});
const tower = contract("tower", { ring: { input: Nothing, output: Nothing } });
const towerDatabase = { ...agencyDatabase, name: "tower" };

export const chime = saga("chime", { version: 1, input: Nothing })
  .retryable("ring", tower.ring, () => ({}))
  .returns();

const rules = { timeZone: "UTC", missed: "all", overlap: "allow" };
export const chimes = schedule("chimes", { saga: chime, cron: "*/2 * * * * *", input: () => ({}), ...rules });

export async function towerParticipant({ databases }) {
  const run = ({ id, tx }) => enter(tx, id, "ring", { item: "bell" }).then(() => ({}));
  return implement(tower, await databases.store(towerDatabase), { ring: { run } });
}

/** Lets it catch up and pauses it, sees its sagas to their ends, and reads what they did. It ticked from `since` on. */
export async function readChimes(bus, { databases }, since, operator) {
  const upTo = Date.now();
  const isBehind = async () => (await findSchedule(bus, "chimes")).nextAt <= upTo + 2000;
  while (Date.now() < upTo + catchUpWithinMs && (await isBehind())) await sleep(250);
  await pauseSchedule(bus, "chimes", { by: "chaos" });
  const ticks = [];
  for (let tick = chimes.next(since); tick.at <= Date.now(); tick = chimes.next(tick.at)) {
    ticks.push({ saga: "chime", id: tick.id, told: [], beganAt: +tick.at });
  }
  await heal(bus, ticks, operator);
  const rows = await databases.transaction(towerDatabase, (tx) => query(tx, "SELECT trip FROM ledger"));
  const due = ticks.filter((tick) => tick.beganAt <= upTo && !mayBeLost(tick, operator.losses));
  return { due: due.map(({ id }) => id), rung: rows.map(({ trip }) => trip) };
}

export function chimeFaults({ due, rung }) {
  const twice = rung.filter((id, index) => rung.indexOf(id) < index);
  const never = due.filter((id) => !rung.includes(id));
  return [...twice.map((id) => `${id} ran twice`), ...never.map((id) => `${id} never ran`)];
}
