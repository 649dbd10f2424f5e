// Identity, versions, restarts and clocks: the core as the engine calls it.
import { describe, expect, test } from "vitest";
import { z } from "zod";
import { admit } from "../../src/core/admit.js";
import { answerOf, hasArrived, isStalled, summaryOf } from "../../src/core/answer.js";
import { attemptMs, backoffMs } from "../../src/core/backoff.js";
import { decide } from "../../src/core/decide.js";
import { defaultLimits } from "../../src/core/decision.js";
import { withoutPayloads } from "../../src/core/erasure.js";
import { replay } from "../../src/core/evolve.js";
import { lostEvents } from "../../src/core/lost.js";
import { commandFor, pending } from "../../src/core/pending.js";
import { unstarted } from "../../src/core/state.js";
import { atB, atPay, atShip, begin, none, order, paid, play, shop } from "./shop.js";

const step = (state, input, now = 0, definition = order) =>
  decide({ ...defaultLimits, definition }, state, admit(definition, state, input), now);
const start = (sent = {}, runId = "r1") => ({ type: "start", runId, input: sent, sent });
const started = (input = start(), definition = order) => step(unstarted("order", "o"), input, 0, definition).state;
const stateOf = async (chain) => replay("order", "saga-1", (await chain).history);
const reply = (state, verdict) => ({ type: "replied", key: state.tasks.at(-1).key, op: "run", reply: verdict });

describe("identity", () => {
  test("an equal input attaches, key order aside, and another is a conflict", () => {
    const state = started(start({ a: 1, b: [{ c: 1, d: 2 }] }));
    expect(step(state, start({ b: [{ d: 2, c: 1 }], a: 1 }, "r2")).events).toEqual([]);
    expect(() => step(state, start({ a: 1 }))).toThrow(expect.objectContaining({ code: "conflict" }));
  });

  test("compares the input as it was sent, whatever its schema does to it", () => {
    const input = z.preprocess((sent) => Object.assign(sent, { n: sent.n ?? 1 }), z.object({ n: z.number() }));
    const filled = begin({ input }).sleep("nap", "1h").returns();
    const state = started(start({}), filled);
    expect(state.input).toEqual({ n: 1 });
    expect(step(state, start({}), 0, filled).events).toEqual([]);
    expect(() => step(state, start({ n: 1 }), 0, filled)).toThrow("another input");
  });

  test("a key is the same for every op of a step, and differs between steps and runs", () => {
    const state = started();
    const keyOf = (of) => pending(of).map(({ task, op }) => commandFor(of, task, op, 1).key)[0];
    expect(keyOf(step(state, { type: "cancel" }).state)).toBe(keyOf(state));
    expect(keyOf(step(state, reply(state, { outcome: "done" })).state)).not.toBe(keyOf(state));
    expect(keyOf(started(start({}, "r2")))).not.toBe(keyOf(state));
  });

  const stray = [
    { type: "replied", key: "run-ship", op: "run", reply: { outcome: "rejected", code: "no" } },
    { type: "failed", key: "run-ship", op: "run", attempt: 1, message: "late" },
    { type: "expired", step: "ship" },
    { type: "expired" },
    { type: "crashed", message: "late" },
    { type: "woke" },
  ];
  test.each(stray)("$type neither creates a saga nor changes an ended one", async (input) => {
    expect(step(unstarted("order", "o"), input).events).toEqual([]);
    expect(step(await stateOf(atShip().done()), input, Number.MAX_SAFE_INTEGER).events).toEqual([]);
  });

  test("a start without a definition creates nothing", () => {
    expect(() => decide(defaultLimits, unstarted("order", "o"), start(), 0)).toThrow("saga order is not loaded");
  });
});

describe("versions", () => {
  const build = (names, version = 1) =>
    names
      .reduce((steps, name) => steps.compensable(name, shop.hold, none), begin({ version }))
      .pivot("pay", shop.pay, none)
      .retryable("ship", shop.tell, none)
      .returns();

  describe.each([
    ["inserted", ["a", "new", "b"]],
    ["renamed", ["a", "c"]],
    ["moved", ["b", "a"]],
    ["removed", ["a"]],
  ])("with a step %s", (_, names) => {
    test("under a new version, an old saga finishes as defined", () =>
      atB()
        .restart({ sagas: [build(names, 2), order] })
        .done()
        .expectRun("pay"));

    test("under the same version, it is held with its deadlines paused until the definition is back", () =>
      atB()
        .advance("1m")
        .restart({ sagas: [build(names)] })
        .expectDeadLetter({ next: "operator" })
        .done()
        .cancel()
        .expectRefusal("unavailable")
        .restart({ downFor: "9d" })
        .expectStuck("b", /version 1 of saga order is not loaded with the steps/)
        .restart({ sagas: [order] })
        .expectRun("b")
        .advance(59_999)
        .expectWaiting("b")
        .advance(1)
        .expectUndos("b", "a"));

    test("no result reaches a step of the wrong definition, even if the core is handed it", async () => {
      const state = await stateOf(atB());
      const { events } = step(state, reply(state, { outcome: "done" }), 0, build(names));
      expect(events.map(({ type }) => type)).toEqual(["halted", "letterRaised"]);
    });
  });

  test("the fingerprint that journals hold does not drift", () => {
    expect(order.label).toBe("order.1.49d38f5e5af9");
  });
});

test("a restart after every record of a failing saga gives the same journal", async () => {
  const lines = [
    (chain) => chain.expectRun("a").done({ n: 1 }),
    (chain) => chain.expectRun("b").failed("busy"),
    (chain) => chain.done(),
    (chain) => chain.expectRun("pay").advance("2m"),
    (chain) => chain.expectSettle("pay").fenced(),
    (chain) => chain.expectUndo("b").advance("1d"),
    (chain) => chain.retry(),
    (chain) => chain.expectUndo("b").done(),
    (chain) => chain.expectUndos("a"),
  ];
  const unbroken = await lines.reduce((chain, line) => line(chain), play(order));
  const broken = await lines.reduce((chain, line) => line(chain).restart(), play(order).restart());
  expect(broken.answer.status).toBe("compensated");
  expect(broken.history).toEqual(unbroken.history);
});

test("a restart resets no deadline, but an outage leaves one more attempt", async () => {
  await atB().advance("1m").restart().advance("1m").expectUndos("b", "a");
  await atB().restart({ downFor: "1h" }).advance("9s").done().expectRun("pay");
  await atB().restart({ downFor: "1h" }).advance("10s").expectUndos("b", "a");
});

test.each([-3_600_000, 3_600_000])("a timer takes effect once when the clock steps by %d ms", (stepMs) => {
  const due = { type: "expired", step: "a" };
  let state = started();
  const types = [];
  for (const now of [120_000 + stepMs, 120_000, 120_000 + stepMs, 120_000]) {
    const decided = step(state, due, now);
    state = decided.state;
    types.push(...decided.events.map(({ type }) => type));
  }
  expect(types).toEqual(["letterRaised", "compensationStarted", "undoStarted"]);
});

test("10,000 failed attempts add four events", () => {
  let state = started();
  let count = 0;
  for (let attempt = 1; attempt <= 10_000; attempt++) {
    const decided = step(state, {
      type: "failed",
      key: state.tasks[0].key,
      op: "run",
      attempt,
      message: `#${attempt}`,
    });
    state = decided.state;
    count += decided.events.length;
  }
  expect(count).toBe(4);
});

test("a dead letter stays due, under one id, until it is sent, also after the end", () => {
  const { state } = step(started(), { type: "expired", step: "a" }, 120_000);
  const ended = step(state, { ...reply(state, { outcome: "done" }), op: "undo" }).state;
  expect(ended.end.status).toBe("compensated");
  expect(pending(ended)).toEqual([pending(state)[0]]);
  expect(pending(step(ended, { type: "letterSent", letterId: pending(ended)[0].letter.letterId }).state)).toEqual([]);
});

test("an actor that keeps crashing is stuck until a retry, which records who and why", () => {
  const { state } = step(started(), { type: "crashed", message: "out of memory" });
  expect(answerOf(state)).toMatchObject({
    status: "stuck",
    step: "a",
    reasonCode: "crashed",
  });
  expect(state.halt.message).toContain("out of memory");
  const retried = step(state, { type: "retry", by: "ops", reason: "more memory" });
  expect(retried.events[0]).toMatchObject({ action: "retry", by: "ops", reason: "more memory" });
  expect(answerOf(retried.state).status).toBe("running");
});

test("the data of a rejection that the contract lacks is still checked as a payload", () => {
  const state = started();
  const odd = reply(state, { outcome: "rejected", code: "newer", data: { at: new Map() } });
  expect(() => step(state, odd)).toThrow("data.at is a Map");
});

test("attempts last a quarter of the timeout up to 10 s, and back off from 100 ms to 1 min", () => {
  expect([attemptMs(2000), attemptMs(120_000)]).toEqual([500, 10_000]);
  expect([backoffMs(0, 0), backoffMs(0, 1), backoffMs(1e9, 0), backoffMs(1e9, 1)]).toEqual([100, 200, 30_000, 60_000]);
});

test("a caller's wait ends at its step, the end or a stuck saga", async () => {
  const state = await stateOf(atPay());
  expect(["b", "pay", undefined].map((until) => hasArrived(state, until))).toEqual([true, false, false]);
  expect(hasArrived(await stateOf(atShip().advance("1d")), undefined)).toBe(true);
  expect(hasArrived(await stateOf(atPay().done(paid).expectRun("ship").done()), undefined)).toBe(true);
});

test("only an unplanned wait counts as stalled", async () => {
  const stalled = async (chain) => {
    const state = await stateOf(chain);
    return isStalled(summaryOf(state, pending(state)), state.startedAt + 60_000, 60_000);
  };
  const napping = play(begin().sleep("nap", "1h").returns());
  expect(await Promise.all([atPay(), atPay().pending(), napping].map(stalled))).toEqual([true, false, false]);
});

describe("a saga that has ended", () => {
  test.each([
    ["before its pivot", atB],
    ["at its pivot", atPay],
    ["past its pivot", atShip],
    ["while it was being undone", () => atB().rejected("no").expectUndo("a")],
  ])("takes no cancel if it was abandoned %s", async (_, chain) => {
    const lost = replay("order", "saga-1", [...(await chain()).history, ...lostEvents("", "the log is behind", 0)]);
    const { state } = step(lost, { type: "abandon" });
    expect(() => step(state, { type: "cancel" })).toThrow(
      expect.objectContaining({ code: "tooLate", message: "the saga was abandoned, so it cannot be cancelled" }),
    );
  });

  test("knows the repeat of a resolve after its output has been erased", async () => {
    const { history } = await atShip().advance("1d").expectDeadLetter();
    const resolve = { type: "resolve", verdict: "done", output: { parcel: 7 }, requestId: "r" };
    const { events, state } = step(replay("order", "saga-1", history), resolve);
    expect(state.end.status).toBe("completed");
    const left = [...history, ...events].map(withoutPayloads);
    const erased = replay("order", "saga-1", [...left, { type: "erased", by: "ops", reason: "asked", at: 0 }]);
    expect(step(erased, resolve).events).toEqual([]);
    expect(() => step(erased, { ...resolve, undoing: true })).toThrow("a resolve of the run of ship");
  });
});
