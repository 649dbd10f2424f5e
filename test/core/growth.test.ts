// Counts the work that large sagas cause. Nothing here is timed.
import { inspect } from "node:util";
import { describe, expect, test } from "vitest";
import { decide, decideMore } from "../../src/core/decide.js";
import { defaultLimits } from "../../src/core/decision.js";
import { replay } from "../../src/core/evolve.js";
import { Copier, withCopies } from "../../src/core/lazy-copy.js";
import { pending } from "../../src/core/pending.js";
import { unstarted } from "../../src/core/state.js";
import { copyList, positionOf } from "../../src/core/step-index.js";
import { Any, begin, none, shop } from "./shop.js";

const range = (length) => Array.from({ length }, (_, index) => index);
const start = { type: "start", runId: "r", input: {}, sent: {} };

class Run {
  state = unstarted("order", "1");
  events = [];

  constructor(definition) {
    this.rules = { ...defaultLimits, definition };
    this.feed(start);
  }

  feed(input) {
    const decided = decide(this.rules, this.state, input, 0);
    this.state = decided.state;
    this.events.push(...decided.events);
  }

  get next() {
    return pending(this.state).find(({ type }) => type === "send");
  }

  answerAll(output = none) {
    for (let send = this.next; send; send = this.next) {
      this.feed({ type: "replied", key: send.task.key, op: send.op, reply: { outcome: "done", output: output() } });
    }
  }
}

/** Counts the walks into the items of the definition's first step. */
function countWalks(definition) {
  const [each] = definition.steps;
  const { steps } = each;
  const walks = { count: 0 };
  Object.defineProperty(each, "steps", { get: () => ++walks.count && steps });
  return walks;
}

describe("a saga of 300 items", () => {
  const size = 300;
  const items = () => range(size);
  const wide = { concurrency: size };

  test("walks only the item that a signal is for", () => {
    const definition = begin()
      .each("i", items, (item) => item.waitFor("ok", Any, { timeout: "1h" }), wide)
      .returns();
    const walks = countWalks(definition);
    const run = new Run(definition);
    for (const index of range(size)) run.feed({ type: "signal", name: `i[${(index * 7) % size}].ok`, signalId: "1" });
    expect(run.state.end.status).toBe("completed");
    expect(walks.count).toBeLessThan(5 * size);
    expect(replay("order", "1", run.events)).toEqual(run.state);
  });

  test("walks only the item that a reply is for, forward and back", () => {
    const definition = begin()
      .each("i", items, (item) => item.compensable("a", shop.hold, none))
      .waitFor("ok", Any, { timeout: "1h" })
      .returns();
    const walks = countWalks(definition);
    const run = new Run(definition);
    run.answerAll();
    run.feed({ type: "cancel" });
    run.answerAll();
    expect(run.state.end.status).toBe("compensated");
    expect(run.events.filter(({ type }) => type === "stepUndone")).toHaveLength(size);
    expect(walks.count).toBeLessThan(10 * size);
  });

  test.each([
    [
      "an earlier each",
      () =>
        begin()
          .each("quotes", items, (item) => item.check("ask", shop.ask, none))
          .each("buys", items, (item) => item.check("buy", shop.ask, (c) => c.results.quotes[c.item].ask), wide),
      2 * size,
    ],
    [
      "the step before",
      () =>
        range(size).reduce((chain, n) => chain.check(`s${n}`, shop.ask, (c) => c.results[`s${n - 1}`] ?? {}), begin()),
      size,
    ],
  ])("copies only the result that is read of %s", (_name, build, commands) => {
    let copies = 0;
    const run = new Run(build().returns());
    run.answerAll(() => ({
      get cents() {
        copies++;
        return 5;
      },
    }));
    expect(run.state.tasks.filter(({ command }) => command)).toHaveLength(commands);
    expect(run.state.tasks.at(-1).input).toEqual({ cents: 5 });
    expect(copies).toBeLessThan(5 * size);
  });

  test("decides the same in parts as at once", () => {
    const definition = begin()
      .each(
        "i",
        items,
        (item) => item.check("a", shop.ask, (c) => ({ n: c.item }), { when: (c) => c.item % 3 > 0 }),
        wide,
      )
      .returns();
    const { rules, events } = new Run(definition);
    let asked = 0;
    let parts = 1;
    const pace = { mayRun: () => ++asked % 11 > 0 };
    let decided = decide(rules, unstarted("order", "1"), start, 0, pace);
    for (; decided.unfinished; parts++) decided = decideMore(rules, decided, 0, pace);
    expect(parts).toBeGreaterThan(size / 11);
    expect(decided.events).toEqual(events);
  });

  test("decides from any earlier state as its replay would, whatever was decided from it since", () => {
    const inner = (item) => item.compensable("a", shop.hold, none).waitFor("ok", Any, { timeout: "1h" });
    const definition = begin()
      .each(
        "i",
        () => range(6),
        (item) => item.each("j", () => range(5), inner, { concurrency: 3 }),
      )
      .returns();
    const { rules, state, events } = new Run(definition);
    const forks = [{ state, events }];
    let seed = 1;
    const pick = (list) => {
      seed = (seed * 48271) % 2147483647;
      return list[seed % list.length];
    };
    for (let round = 0; round < 600; round++) {
      const from = pick(forks.slice(-3));
      const due = pick(pending(from.state));
      if (!due) continue;
      const answer = due.op
        ? { type: "replied", key: due.task.key, op: due.op, reply: { outcome: "done", output: {} } }
        : { type: "signal", name: due.task.step, signalId: "1" };
      const input = forks.length > 80 && !from.state.failure ? { type: "cancel" } : answer;
      const decided = decide(rules, from.state, input, 0);
      expect(decided.events).toEqual(
        decide(rules, replay("order", "1", structuredClone(from.events)), input, 0).events,
      );
      forks.push({ state: decided.state, events: [...from.events, ...decided.events] });
    }
    expect(forks.at(-1).state.end.status).toBe("compensated");
  });
});

test("an item's key may be made by code that refuses a proxy", () => {
  const key = (item) => `k${structuredClone(item).list.length}`;
  const definition = begin()
    .check("ask", shop.ask, none)
    .each(
      "i",
      ({ results }) => [results.ask],
      (item) => item.compensable("a", shop.hold, none),
      { key },
    )
    .returns();
  const run = new Run(definition);
  run.answerAll(() => ({ list: range(50) }));
  expect(run.state.end?.status).toBe("completed");
});

test("copies of a list that grow differently do not see each other's members", () => {
  const list = range(40).map((n) => ({ step: `s${n}` }));
  expect(positionOf(list, "s39")).toBe(39);
  const [left, right] = [copyList(list), copyList(list)];
  left.push({ step: "left" });
  right.push({ step: "right" });
  expect([left, right, list].map((each) => positionOf(each, "left"))).toEqual([40, -1, -1]);
  expect([left, right, list].map((each) => positionOf(each, "right"))).toEqual([-1, 40, -1]);
});

describe("a long value that is copied as it is read", () => {
  const make = () => ({
    list: range(50).map((n) => ({ n, at: new Date(n) })),
    map: Object.fromEntries(range(50).map((n) => [`k${n}`, n === 3 ? null : [n]])),
  });

  test.each<[string, (value) => unknown]>([
    ["reading", ({ list, map }) => [list[7], list.at(-1), list[50], list["07"], map.k3, map.k9, map.none, list.length]],
    ["asking", ({ list, map }) => [7 in list, 50 in list, "k3" in map, "x" in map, Object.hasOwn(map, "k4")]],
    ["identity", ({ list }) => [list[3] === list.at(3), list.indexOf(list[9]), Array.isArray(list)]],
    ["iterating", ({ list, map }) => [[...list], list.filter(({ n }) => n > 40), [].concat(list), { ...map }]],
    ["the order of keys", ({ map }) => [map.k20, Object.keys(map), JSON.stringify(map)]],
    ["sorting", ({ list }) => [list[0].n++, list.sort((a, b) => b.n - a.n)]],
    ["shortening", ({ list, map }) => [list.pop(), list.splice(2, 5), delete map.k1, list, map, list[49]]],
    ["freezing", ({ list }) => [Object.isFrozen(Object.freeze(list)), list[4]]],
    ["printing", (value) => inspect(value, { depth: 5 })],
    ["structuredClone", (value) => structuredClone(value)],
  ])("is like an ordinary copy for %s", (_name, use) => {
    const kept = make();
    expect(withCopies((copier) => use(copier.of(kept)))).toEqual(use(make()));
    expect(kept).toEqual(make());
  });

  test("is no proxy while it is short", () => {
    const copier = new Copier(true);
    copier.of({ list: range(32) });
    expect(copier.deferred).toBe(false);
  });
});
