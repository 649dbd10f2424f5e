// Declared schedules in a check, with one planted bug at a time.
import { contract, implement, memory, saga, schedule } from "skald-sagas";
import { defineCheck, explore, faultScenario } from "skald-sagas/testing";
import { expect, test } from "vitest";
import { z } from "zod";
import { failureOf } from "../core/shop.js";

const Day = z.object({ day: z.iso.date() });
const books = contract("books", { close: { input: Day, output: z.object({}), undoable: true } });
const closing = saga("closing", { version: 1, input: Day })
  .compensable("close", books.close, ({ input }) => input)
  .returns();
const oneFault = { faults: 1, samples: 0 };

function closingCheck(options = {}, { undo = (closed, day) => closed.delete(day), seen = [], entry = {} } = {}) {
  const terms = { saga: closing, cron: "30 0 * * *", timeZone: "Europe/Berlin", input: ({ date }) => ({ day: date }) };
  return defineCheck({
    saga: closing,
    cases: { nightly: { schedule: schedule("nightly", { ...terms, ...options }), ...entry } },
    setUp() {
      const closed = new Set();
      const close = { run: ({ input }) => closed.add(input.day) && {}, undo: ({ input }) => undo(closed, input.day) };
      return {
        participants: [implement(books, memory(), { close })],
        invariants(outcomes) {
          seen.push(outcomes);
          const done = outcomes.filter(({ status }) => status === "completed").length;
          return closed.size === done ? [] : [`${closed.size} days are closed by ${done} sagas`];
        },
      };
    },
  });
}

test("a tick's saga is searched with the id, the ref, the input and the time that an engine gives it", async () => {
  const seen = [];
  const { exhausted } = await explore(closingCheck({}, { seen }), oneFault);
  expect(exhausted).toEqual([1, expect.any(Number)]);
  expect(seen[0]).toMatchObject([
    {
      id: "nightly@2030-01-01T23:30:00Z",
      ref: "nightly",
      input: { day: "2030-01-02" },
      startedAt: Date.parse("2030-01-01T23:30:00Z"),
    },
  ]);
});

test("a schedule that allows overlaps has its next tick for a rival", async () => {
  const seen = [];
  await explore(closingCheck({ overlap: "allow" }, { seen }), oneFault);
  expect(seen[1].map(({ input }) => input.day)).toEqual(["2030-01-02", "2030-01-03"]);
});

test.each([
  {
    bug: "an input that the saga's schema refuses",
    options: { input: ({ at }) => ({ day: at }) },
    problem: /no saga at 2030-01-01T23:30:00Z, since saga closing refuses its input: .*day/,
  },
  {
    bug: "an input that is wrong only on a leap day",
    options: { cron: "*/5 * * * *", input: ({ date }) => ({ day: `${date.slice(0, 4) - 1}${date.slice(4)}` }) },
    problem: /no saga at 2032-02-2[89].*refuses its input/,
  },
  {
    bug: "an input function that throws in December",
    options: { cron: "0 0 1 * *", input: ({ date }) => ({ day: date.includes("-12-") ? undefined.next : date }) },
    problem: /no saga at 2030-11-30T23:00:00Z, since its input function fails: TypeError.*ticks\.test\.ts/,
  },
  {
    bug: "an async input function",
    options: { input: async ({ date }) => ({ day: date }) },
    problem: /must not be async/,
  },
  { bug: "an undo that does nothing", world: { undo() {} }, problem: /1 days are closed by 0 sagas/ },
  {
    bug: "an undo that harms the next tick's saga",
    options: { overlap: "allow" },
    world: { undo: (closed) => closed.clear() },
    problem: /0 days are closed by 1 sagas/,
  },
])("the search finds $bug", async ({ options, world, problem }) => {
  const check = closingCheck(options, world);
  const { violation } = (await failureOf(explore(check, oneFault))).report;
  expect(violation.problems.join()).toMatch(problem);
  await expect(faultScenario(check, violation.schedule)).rejects.toThrow(problem);
});

test("a case is refused if its schedule starts another saga, or if it has an input too", () => {
  const other = saga("other", { version: 1, input: Day }).sleep("nap", "1s").returns();
  expect(() => closingCheck({ saga: other })).toThrow("a schedule that starts its own saga");
  expect(() => closingCheck({}, { entry: { input: { day: "2030-01-01" } } })).toThrow(/case nightly.*input/);
});
