import { implement, memory } from "skald-sagas";
import { defineCheck, explore, faultScenario } from "skald-sagas/testing";
import { describe, expect, test } from "vitest";
import { begin, failureOf, none, paid, shop } from "../core/shop.js";
import { marketCheck } from "./market.js";

const signals = { "sellers.accepted": {}, delivered: {} };
const one = { input: { sellers: ["acme"] }, signals, rival: false };

describe("a saga with groups, signals, a sleep and a pending pivot", () => {
  test("passes every fault with a rival, and every pair of faults alone", async () => {
    expect((await explore(marketCheck(), { faults: 1 })).sampled).toBe(200);
    const { exhausted, schedules } = await explore(marketCheck({ cases: { one } }), { samples: 0 });
    expect(exhausted[2]).toBeGreaterThan(1000);
    expect(schedules).toBe(exhausted[0] + exhausted[1] + exhausted[2]);
  });

  test("fails if its settle leaves the payment open", async () => {
    const { report } = await failureOf(explore(marketCheck({ reconcile: ({ fenced }) => fenced() })));
    expect(report.violation.problems).toEqual(["1 payments for 0 sales"]);
    expect(report.violation.schedule.faults).toHaveLength(1);
  });

  test.each([
    [
      ["loseRequest at run insure.policy"],
      ["is lost on its way", "10s  attempt 1 of insure.policy failed: no answer", "policy is done", "completed"],
    ],
    [["loseReply at run thanks"], ["the reply to run thanks is lost (done {})", "thanks is done", "completed"]],
    [
      ["lateRequest at run insure.policy"],
      ["2m  dead letter", "policy is undone", "is answered fenced", "compensated"],
    ],
    [
      ["lateReply at run insure.policy"],
      ["undo insure.policy", "the delayed reply", "policy is undone", "compensated"],
    ],
    [["lateRequest at run thanks"], ["thanks is stuck", "asks to retry", "thanks is done", "completed"]],
    [
      ["repeat at run insure.policy", "cancel at timer cool"],
      ["policy is undone", "the copy of run", "compensated"],
    ],
    [["reorder at run sellers[acme].stock"], ["sellers[bolt].stock is done", "sellers[acme].stock is done"]],
    [["reject full at run sellers[bolt].stock"], ["sellers[acme].stock is undone", "run sorry", "compensated"]],
    [["crashEngine at run insure.policy"], ["restarts\n      insure.policy is done", "completed"]],
    [["pause at run pay"], ["pauses market", "pay is done", "10m  market is resumed", "thanks is done", "completed"]],
    [["crashEngine at signal delivered"], ["the engine crashes", "completed"]],
    [
      ["crashParticipant at run pay, beforeCall"],
      ["bank crashes in run pay", "10s  attempt 1 of pay failed", "pay is pending", "completed"],
    ],
    [["freeze at run pay, beforeCall"], ["settle pay", "pay never ran", "the frozen run pay wakes", "compensated"]],
    [["early at signal delivered"], ["signal delivered {}", "run pay", "completed"]],
    [
      ["lateRequest at signal sellers[bolt].accepted"],
      ["did not come within 1d", "refused as too late", "compensated"],
    ],
    [["lateRequest at signal delivered"], ["delivered is stuck", "signal delivered {}", "completed"]],
    [["lateVerdict at webhook pay"], ["settle pay", "pay never ran", "the provider decides", "compensated"]],
    [["lateRequest at webhook pay"], ["the provider decides", "settle pay", "pay is done", "webhook pay arrives"]],
  ])("meets %j as it should", async (faults, inOrder) => {
    let rest = await faultScenario(marketCheck(), { case: "two", faults });
    for (const words of inOrder) {
      expect(rest).toContain(words);
      rest = rest.slice(rest.indexOf(words) + words.length);
    }
  });

  test("is told what its check leaves out", async () => {
    const unsigned = marketCheck({ cases: { one: { ...one, signals: {}, mayTimeOut: true } } });
    expect((await explore(unsigned, { faults: 0, samples: 0 })).notCovered).toEqual(
      expect.arrayContaining([
        "schedules of 1 or more faults",
        "step pay, which no schedule got done",
        "a forced closed from desk.hold: give its data under rejections",
        "a crash of desk before a commit: its memory() store cannot roll back",
      ]),
    );
  });
});

/** A check of one outside call, which the invariants can count. */
function calling(invariants, { run = () => paid, ...spec } = {}) {
  return defineCheck({
    saga: begin().retryable("tell", shop.tell, none).returns(),
    cases: { only: { input: {}, rival: false } },
    setUp() {
      let calls = 0;
      const tell = { outside: true, keyLifetime: "12h", run: () => ++calls && run() };
      return {
        participants: [implement({ tell: shop.tell }, memory(), { tell })],
        invariants: () => invariants(calls),
      };
    },
    ...spec,
  });
}

test("sampling finds what lies beyond the bound, shrinks it, and repeats under its seed", async () => {
  const check = calling((calls) => expect(calls).toBeLessThan(3));
  await explore(check, { faults: 1, samples: 0 });
  const found = async (seed) => (await failureOf(explore(check, { faults: 1, seed }))).report;
  const report = await found(5);
  expect(report.violation.schedule.faults.length).toBeLessThanOrEqual(3);
  expect(report.violation.problems[0]).toContain("to be less than 3");
  expect(await found(5)).toEqual(report);
  expect((await found(6)).schedules).not.toBe(report.schedules);
});

test("a saga that is stuck on a forgotten key is no violation, but is reported", async () => {
  const { notCovered } = await explore(
    calling(() => {}),
    { samples: 0 },
  );
  expect(notCovered.join("\n")).toMatch(/invariants of \d+ schedules? that ended stuck/);
});

test("a handler that always throws is a violation without any fault", async () => {
  const { message } = await failureOf(explore(calling(() => {}, { run: () => JSON.parse("{") })));
  expect(message).toMatch(
    /fails after 0 faults:\n {2}run tell of saga-1 throws, although nothing has gone wrong: .*JSON/,
  );
});

test("a search shows its progress and can be stopped", async () => {
  const stop = new AbortController();
  const seen = [];
  const onProgress = (progress) => seen.push(progress) === 3 && stop.abort();
  const report = await explore(
    calling(() => {}),
    { signal: stop.signal, onProgress },
  );
  expect(seen.at(-1)).toEqual({ faults: 1, done: 2, total: 10 });
  expect(report).toMatchObject({ interrupted: true, schedules: 3, exhausted: [1] });
});

test("a fault that cannot strike fails its scenario", () =>
  expect(
    faultScenario(
      calling(() => {}),
      { case: "only", faults: ["loseReply at run gone"] },
    ),
  ).rejects.toThrow("never struck"));

test.each([
  ["needs at least one case", () => marketCheck({ cases: {} })],
  ["needs an input in case a", () => marketCheck({ cases: { a: { sellers: [] } } })],
  ["case a cannot start: input.sellers", () => marketCheck({ cases: { a: { input: {} } } })],
  ["which saga market does not wait for", () => marketCheck({ cases: { a: { ...one, signals: { typo: {} } } } })],
  [
    "the check's signal delivered: data",
    () => marketCheck({ cases: { a: { ...one, signals: { ...signals, delivered: 1 } } } }),
  ],
  ["rejections.closed: data.until", () => marketCheck({ rejections: { closed: {} } })],
  ["and invariants, a function", () => marketCheck({ setUp: () => ({ participants: [] }) })],
  ["no participant named desk", () => marketCheck({ setUp: () => ({ participants: [], invariants() {} }) })],
  ["or else a name", () => marketCheck({ saga: undefined })],
  ["must return begin, a function", () => marketCheck({ saga: undefined, name: "market" })],
  ["from 1 for maxHops", () => marketCheck({ maxHops: 0 })],
  ["not a boolean", () => calling(() => false)],
  ["as defineCheck() returns it", () => ({})],
])("a wrong check is refused: %s", async (message, make) => {
  await expect(async () => explore(make())).rejects.toThrow(message);
});
