import { describe, expect, test } from "vitest";
import { advance, beginDelivery, wakeAt } from "../../src/core/delivery.js";
import { replay } from "../../src/core/evolve.js";
import { mayTakePlace } from "../../src/core/fair-share.js";
import { commandFor } from "../../src/core/pending.js";

const reply = (reply) => ({ type: "replied", reply });
const events = {
  turn: { type: "turn" },
  due: { type: "due" },
  unheard: { type: "unheard" },
  done: reply({ outcome: "done" }),
  pending: reply({ outcome: "pending" }),
  error: reply({ outcome: "retry", code: "threw", message: "down" }),
  "error for 30s": reply({ outcome: "retry", code: "threw", message: "down", afterMs: 30_000 }),
  "final error": reply({ outcome: "retry", code: "noRow", message: "down", final: true }),
  pause: { type: "pausesChanged", pausedMs: Infinity },
  "resume after 100s": { type: "pausesChanged", pausedMs: 100_000 },
  thaw: { type: "outageEnded", lost: "nothing" },
  reconnect: { type: "outageEnded", lost: "messages" },
  "clock step": { type: "outageEnded", lost: "clock" },
};

function words({ type, attempt, input }) {
  if (type !== "tell") return type === "send" ? `send ${attempt}` : type;
  return [input.type, input.code ?? input.lastCode, input.final && "final"].filter(Boolean).join(" ");
}

/** A row is: the second, the event, and then the stage, the second of the next wake-up and the actions. */
function play(rows, { op = "run", task = {}, ...terms } = {}) {
  const begun = { step: "a", key: "k", kind: "compensable", since: 0, limitMs: 40_000, deferred: false, ...task };
  const defaults = { address: "shop", stepTimeoutMs: 120_000, warnAfterMs: Infinity, backAt: -1, cappedBackoff: true };
  let delivery = beginDelivery(begun, op, { ...defaults, ...terms });
  const played = rows.map(([second, event]) => {
    const next = advance(Object.freeze(delivery), events[event], second * 1000, 1);
    delivery = next.delivery;
    return [second, event, delivery.stage, wakeAt(delivery) / 1000, ...next.actions.map(words)];
  });
  expect(played).toEqual(rows);
}

describe("an op with 40 seconds", () => {
  test("is repeated while it is silent, and expires on time", () =>
    play([
      [0, "turn", "sent", 10, "send 1"],
      [9, "due", "sent", 10],
      [10, "due", "queued", 40, "failed noAnswer"],
      [10, "turn", "sent", 20, "send 2"],
      [20, "due", "queued", 40],
      [35, "turn", "sent", 40, "send 3"],
      [40, "due", "reported", 50, "expired noAnswer"],
      [50, "due", "reported", 60, "expired noAnswer"],
    ]));

  test("backs off by its age, or for as long as the participant asks", () =>
    play([
      [0, "turn", "sent", 10, "send 1"],
      [0, "error", "backingOff", 0.2, "failed threw"],
      [8, "due", "queued", 40],
      [8, "turn", "sent", 18, "send 2"],
      [8, "error", "backingOff", 12],
      [9, "error for 30s", "backingOff", 39],
    ]));

  test("is sent again if the saga does not act on its verdict", () =>
    play([
      [0, "turn", "sent", 10, "send 1"],
      [1, "done", "reported", 11, "replied"],
      [2, "unheard", "reported", 11],
      [11, "due", "queued", 40],
    ]));

  test("is polled while it is pending, which the saga hears once and is no stall", () =>
    play(
      [
        [0, "turn", "sent", 5, "send 1"],
        [1, "pending", "polling", 11, "replied"],
        [11, "due", "queued", 40],
        [11, "turn", "sent", 21, "send 2"],
        [12, "pending", "polling", 22],
      ],
      { warnAfterMs: 5000 },
    ));

  test("warns once of a stall", () =>
    play(
      [
        [0, "turn", "sent", 5, "send 1"],
        [5, "due", "sent", 10, "warn"],
      ],
      { warnAfterMs: 5000 },
    ));

  test("reports a final error even when no more errors may be journaled", () =>
    play(
      [
        [0, "turn", "sent", 10, "send 8"],
        [0, "error", "backingOff", 0.2],
        [0, "final error", "backingOff", 0.2, "failed noRow final"],
      ],
      { task: { lastError: { attempt: 7, message: "other", at: 0, count: 4 } } },
    ));

  test("loses time in the queue", () => play([[40, "due", "reported", 50, "expired queued"]]));

  test("waits for an attempt that it is owed no longer than its whole time", () =>
    play(
      [
        [139, "due", "queued", 140],
        [140, "due", "reported", 150, "expired queued"],
      ],
      { backAt: 100_000 },
    ));

  test("gives a first attempt that left late its whole time", () => play([[39, "turn", "sent", 49, "send 1"]]));

  test("is owed an attempt by a new owner, and asks an absent participant several times within it", () =>
    play(
      [
        [100, "due", "queued", 140],
        [100, "turn", "sent", 110, "send 1"],
        [100, "unheard", "backingOff", 102.5, "failed unheard"],
        [102.5, "due", "queued", 110],
        [103, "turn", "sent", 110, "send 2"],
        [110, "due", "reported", 120, "expired unheard"],
      ],
      { backAt: 100_000 },
    ));

  test.each([
    ["thaw", "sent", 10],
    ["reconnect", "queued", 45],
    ["clock step", "queued", 45],
  ])("that is on its way at a %s is %s", (outage, stage, wake) =>
    play([
      [0, "turn", "sent", 10, "send 1"],
      [5, outage, stage, wake],
    ]),
  );

  test("is owed an attempt after an outage, even within a long pause", () =>
    play([
      [0, "turn", "sent", 10, "send 1"],
      [20, "error for 30s", "backingOff", 40, "failed threw"],
      [30, "reconnect", "backingOff", 40],
      [40, "due", "queued", 70],
      [40, "turn", "sent", 50, "send 2"],
    ]));

  test("stands still in a pause, takes replies, and goes on with the time that it had left", () =>
    play([
      [0, "turn", "sent", 10, "send 1"],
      [4, "pause", "paused", Infinity],
      [5, "error", "paused", Infinity, "failed threw"],
      [50, "due", "paused", Infinity],
      [60, "clock step", "paused", Infinity],
      [104, "resume after 100s", "queued", 144],
      [104, "turn", "sent", 114, "send 2"],
      [104, "error", "backingOff", 106],
      [106, "due", "queued", 140],
      [107, "pause", "paused", Infinity],
      [108, "done", "paused", Infinity, "replied"],
    ]));

  test("is owed one attempt, and no second, when timers run late", () =>
    play([
      [0, "turn", "sent", 10, "send 1"],
      [0, "error", "backingOff", 0.2, "failed threw"],
      [45, "due", "queued", 85],
      [45, "turn", "sent", 55, "send 2"],
      [45, "unheard", "backingOff", 47.5, "failed unheard"],
      [60, "due", "reported", 70, "expired unheard"],
    ]));
});

test.each([
  ["its participant's verdict", [{ type: "stepDone" }], true],
  ["no verdict", [], undefined],
  ["an operator's word", [{ type: "intervened", action: "resolve" }, { type: "stepDone" }], undefined],
  ["a verdict after a retry", [{ type: "intervened", action: "retry" }, { type: "stepDone" }], true],
])("the undo of a step with %s says ran only if that proves a row", (_, middle, ran) => {
  const journal = [
    { type: "started", runId: "r", input: {} },
    { type: "stepStarted", kind: "compensable", command: "shop.hold" },
    ...middle,
    { type: "compensationStarted", code: "cancelled" },
    { type: "undoStarted", limitMs: 1 },
    { type: "stepRetried" },
  ];
  const state = replay(
    "order",
    "o",
    journal.map((event) => ({ at: 0, step: "a", ...event })),
  );
  expect(commandFor(state, state.tasks[0], "undo", 1).ran).toBe(ran);
});

test.each([
  [1, [1, 1]],
  [4, [3, 1]],
  [256, [192, 48, 12, 3, 1, 1, 1]],
])("users that take all they may of %i places, one after another, get %j", (places, shares) => {
  let free = places;
  const taken = shares.map(() => {
    let held = 0;
    for (; mayTakePlace(held, free); held++) free--;
    return held;
  });
  expect(taken).toEqual(shares);
});
