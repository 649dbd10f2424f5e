// Code that can never work, although the saga ends tidily and every invariant holds.
import Database from "libsql";
import { contract, implement, saga, sqlite } from "skald-sagas";
import { defineCheck, explore, faultScenario } from "skald-sagas/testing";
import { expect, test } from "vitest";
import { z } from "zod";
import { failureOf } from "../core/shop.js";

const Nothing = z.object({});
const till = contract("till", {
  sell: { input: Nothing, output: z.object({ no: z.number() }), rejects: { shut: Nothing } },
});
const sale = () => saga("sale", { version: 1, input: Nothing });
const selling = sale()
  .pivot("sell", till.sell, () => ({}))
  .returns();
const approved = sale()
  .waitFor("approval", Nothing, { timeout: "1d" })
  .pivot("sell", till.sell, () => ({}))
  .returns();

function checking(sell, { definition = selling, ...entrant } = {}) {
  return defineCheck({
    saga: definition,
    cases: { only: { input: {}, rival: false, ...entrant } },
    setUp() {
      const db = new Database(":memory:");
      db.exec("CREATE TABLE sales (cents INTEGER)");
      return {
        participants: [implement(till, sqlite(db), { sell: sell() })],
        invariants() {},
        close: () => db.close(),
      };
    },
  });
}

const inserting = (column) => () => ({
  run: function insertSale({ tx }) {
    tx.prepare(`INSERT INTO sales (${column}) VALUES (1)`).run();
    return { no: 1 };
  },
});

/** An outside call whose second attempt meets what the first has left. */
const calling = (again) => () => {
  let calls = 0;
  return {
    outside: true,
    keyLifetime: "1d",
    run: () => (calls++ > 0 ? again() : { no: 1 }),
    reconcile: ({ fenced }) => (calls > 0 ? { no: 1 } : fenced()),
  };
};

const once = (first) => () => {
  let calls = 0;
  return { run: (context) => (calls++ === 0 ? first(context) : { no: 1 }) };
};

test.each([
  {
    bug: "a mistyped column in the pivot",
    faulty: [inserting("cent")],
    sound: [inserting("cents")],
    problem:
      /run sell of saga-1 throws, although nothing has gone wrong: .*no column named cent\n.*insertSale .*exceptions\.test/s,
  },
  {
    bug: "an output that does not fit its schema",
    faulty: [() => ({ run: () => ({ no: "1" }) })],
    sound: [() => ({ run: ({ reject }) => reject("shut", {}) })],
    problem: /although nothing has gone wrong: .*output\.no/,
  },
  {
    bug: "an exception that a repeat hides",
    faulty: [once(() => JSON.parse("{"))],
    sound: [once(({ retryAfter }) => retryAfter("1s"))],
    problem: /although nothing has gone wrong: SyntaxError/,
  },
  {
    bug: "a handler that throws whenever it is repeated",
    faulty: [calling(() => JSON.parse("{"))],
    sound: [calling(() => ({ no: 1 }))],
    faults: ["crashParticipant at run sell, afterCall"],
    problem: /run sell of saga-1 throws until it is given up: SyntaxError/,
  },
  {
    bug: "a handler that waits for ever",
    faulty: [() => ({ run: ({ retryAfter }) => retryAfter("10s") })],
    sound: [once(({ retryAfter }) => retryAfter("10s"))],
    problem: /saga-1 neither completes nor is rejected.* times out at sell/,
  },
  {
    bug: "a signal that never comes",
    faulty: [inserting("cents"), { definition: approved }],
    sound: [inserting("cents"), { definition: approved, signals: { approval: {} } }],
    problem: /neither completes nor is rejected.* times out at approval/,
  },
])("the search finds $bug, and passes its correction", async ({ faulty, sound, faults = [], problem }) => {
  const options = { faults: 1, samples: 10 };
  const { violation } = (await failureOf(explore(checking(...faulty), options))).report;
  expect(violation.problems.join("\n")).toMatch(problem);
  expect(violation.schedule.faults).toEqual(faults);
  await expect(faultScenario(checking(...faulty), violation.schedule)).rejects.toThrow(problem);
  expect((await explore(checking(...sound), options)).violations).toBe(0);
});
