import { schedule } from "skald-sagas";
import { expect, test } from "vitest";
import { Ticks } from "../../src/core/cron.js";
import { tickId } from "../../src/core/schedule.js";
import {
  dropLateTicks,
  firstState,
  latestRuns,
  resumed,
  withFailed,
  withStarted,
  withTerms,
} from "../../src/core/schedule-state.js";
import { order, play } from "./shop.js";

const hourMs = 3_600_000;
const began = Date.UTC(2030, 0, 1, 0, 30);
const hourly = (options = {}) =>
  schedule("hourly", { saga: order, cron: "0 * * * *", timeZone: "UTC", input: ({ date }) => ({ date }), ...options });

/** The skips, and the hours from the first midnight to the tick that is next to start. */
function after(hours, { terms }, { provableFrom = 0, ...state } = {}) {
  const ticks = new Ticks(terms.cron, terms.timeZone);
  const kept = dropLateTicks({ ...firstState(terms, began), ...state }, ticks, provableFrom, began + hours * hourMs);
  const next = (ticks.after(kept.doneUpTo) - Date.UTC(2030, 0, 1)) / hourMs;
  return [...kept.skipped.map(({ why, count, more }) => `${count}${more ? "+" : ""} ${why}`), next];
}

test("after an outage, the rule for missed ticks says which still start", () => {
  expect(after(5, hourly())).toEqual(["4 missed", 5]);
  expect(after(5, hourly({ missed: "all" }))).toEqual([1]);
  expect(after(5, hourly({ missed: "skip" }))).toEqual(["5 missed", 6]);
  expect(after(5, hourly({ missed: "skip", grace: "2h" }))).toEqual(["3 missed", 4]);
  expect(after(5, hourly({ grace: "2h" }))).toEqual(["3 missed", 4]);
  expect(after(5, hourly({ missed: "all" }), { paused: { at: began } })).toEqual(["5 paused", 6]);
  expect(after(5, hourly({ missed: "all" }), { provableFrom: began + 3 * hourMs })).toEqual(["3 tooOld", 4]);
  expect(after(24_000, hourly())).toEqual(["1000+ missed", 24_000]);
});

const at = (hour) => Date.UTC(2030, 0, 1, hour);
const hoursOf = ({ skipped }) =>
  skipped.map(({ from, to, count }) => [(from - at(0)) / hourMs, (to - at(0)) / hourMs, count]);

test("a pause skips its own ticks, and none that was owed before it", () => {
  const { terms } = hourly({ missed: "all" });
  const ticks = new Ticks(terms.cron, terms.timeZone);
  const paused = { ...firstState(terms, began), paused: { at: at(3) + 1 } };
  expect(dropLateTicks(paused, ticks, 0, at(5))).toBe(paused);
  let state = resumed(paused, at(5) + 1);
  for (let count = 0; count < 25; count++) {
    const starting = { id: "manual", tick: 1 };
    state = withFailed({ ...state, starting }, "manual", ticks, { why: "input", detail: `${count}`, at: at(6) });
  }
  const started = [];
  for (;;) {
    state = dropLateTicks(state, ticks, 0, at(7));
    const tick = ticks.after(state.doneUpTo);
    if (tick > at(7)) break;
    started.push(tick);
    state = { ...state, doneUpTo: tick };
  }
  expect([started, hoursOf(state).at(-1)]).toEqual([[1, 2, 3, 6, 7].map(at), [4, 5, 2]]);
});

test("a tick that is made up for is listed as skipped no more", () => {
  const { terms } = hourly({ missed: "skip" });
  let state = dropLateTicks(firstState(terms, began), new Ticks(terms.cron, terms.timeZone), 0, at(5) + hourMs / 2);
  const makeUp = (hour) => {
    const starting = { saga: "order", id: tickId("hourly", at(hour)), tick: at(hour), at: at(6), by: "" };
    state = withStarted({ ...state, starting }, starting.id);
    return hoursOf(state);
  };
  expect(makeUp(3)).toEqual([
    [4, 5, 2],
    [1, 2, 2],
  ]);
  expect(makeUp(5)).toEqual([
    [4, 4, 1],
    [1, 2, 2],
  ]);
  expect([1, 4, 2].map(makeUp).at(-1)).toEqual([]);
});

test("an operator's saga does not hide the tick's that it overlapped", () => {
  const started = [{ id: "c", by: "ops" }, { id: "b" }, { id: "a" }];
  expect(latestRuns({ started }).map(({ id }) => id)).toEqual(["c", "b"]);
  expect(latestRuns({ started: started.slice(0, 1) })).toHaveLength(1);
});

test("other ticks count from the engine's start, and other rules lose no tick", () => {
  const state = firstState(hourly().terms, began);
  const now = began + 2 * hourMs;
  const changed = withTerms(state, hourly({ timeZone: "Asia/Kolkata" }).terms, now - 1000, now);
  expect(changed).toMatchObject({ doneUpTo: now - 1000, skipped: [{ why: "changed", count: 2 }] });
  const back = withTerms({ ...state, retired: true }, state.terms, now, now);
  expect(back).toMatchObject({ doneUpTo: now, retired: undefined, skipped: [{ why: "retired", count: 2 }] });
  expect(withTerms(state, hourly({ missed: "all" }).terms, now, now)).toMatchObject({ doneUpTo: began, skipped: [] });
});

test("a tick has an id, a day in its zone, and an input that a scenario can start with", async () => {
  const tick = hourly({ cron: "0 0 1 * *", timeZone: "Pacific/Auckland" }).next("2030-01-15T00:00Z");
  expect(tick).toMatchObject({ id: "hourly@2030-01-31T11:00:00Z", input: { date: "2030-02-01" } });
  await play(order, tick.input).expectRun("a");
});

test.each([
  [{ cron: "0 25 * * *" }, "schedule hourly: cron is no cron expression"],
  [{ cron: "2030-01-01T00:00:00" }, "five fields"],
  [{ cron: "" }, "cron is no cron expression"],
  [{ cron: "0 0 30 2 *" }, "no date fits"],
  [{ timeZone: undefined }, "timeZone must name a time zone"],
  [{ timeZone: "Europe/Berln" }, "timeZone must name a time zone"],
  [{ timezone: "UTC" }, "did you mean timeZone?"],
  [{ missed: "some" }, "missed must be one of"],
  [{ input: {} }, "input must be a function"],
  [{ saga: "order" }, "saga must be"],
])("%j is refused", (options, problem) => {
  expect(() => hourly(options)).toThrow(problem);
});
