import { expect, test } from "vitest";
import { freePermits, holdingsOf, liveAccounts } from "../../src/core/permits.js";

const limit = { rate: { calls: 5, perMs: 1000 }, concurrency: 3, maxCallMs: 10_000 };
const account = (engine, fields = {}) => ({ engine, rate: [], concurrency: [], ...fields });
const since = (time) => ({ waiting: { since: time, until: 5000 } });

test.each([
  ["answered at once", 20, { rate: [[1020, 1]], concurrency: [] }],
  ["answered late", 800, { rate: [[1500, 1]], concurrency: [] }],
  ["unanswered", undefined, { rate: [[1500, 1]], concurrency: [[10_500, 1]] }],
  ["refunded", -Infinity, { rate: [], concurrency: [] }],
])("a permit that was used at 0 and is %s", (_, answeredAt, holdings) =>
  expect(holdingsOf(limit, [{ sentAt: 0, answeredAt }], 900)).toEqual(holdings),
);

test.each([
  ["nobody else", [], 3],
  ["another's rate", [account("a", { rate: [[2000, 4]] })], 1],
  ["another's calls at work", [account("a", { concurrency: [[2000, 3]] })], 0],
  ["a dead engine's lapsed permits", [account("a", { rate: [[1000, 5]], concurrency: [[900, 3]] })], 3],
  ["one that has waited longer", [account("c", since(10))], 0],
  ["one that came later", [account("a", since(30))], 3],
  ["one that came at the same time, with an earlier name", [account("a", since(20))], 0],
  ["a dead one that had waited longer", [account("a", { waiting: { since: 10, until: 999 } })], 3],
])("beside %s, an engine gets the permits that are left", (_, others, count) =>
  expect(freePermits(limit, account("b", since(20)), liveAccounts(others, 1000))).toBe(count),
);
