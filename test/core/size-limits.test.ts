import { saga } from "skald-sagas";
import { expect, test } from "vitest";
import { z } from "zod";
import { answerOf } from "../../src/core/answer.js";
import { decide } from "../../src/core/decide.js";
import { defaultLimits } from "../../src/core/decision.js";
import { replay } from "../../src/core/evolve.js";
import { pending } from "../../src/core/pending.js";
import { maxJournalBytes, maxTasks, widthOf } from "../../src/core/size-limits.js";
import { statusOf, unstarted } from "../../src/core/state.js";
import { eventsIn, packDecision } from "../../src/persistence/journal.js";
import { shop } from "../actors/sagas.js";

const large = "x".repeat(250_000);
const list = (length) => () => Array.from({ length }, (_, index) => index);
const wide = { key: (item) => item, concurrency: 1000 };
const each = (length, body) => saga("big", { version: 1, input: z.any() }).each("items", list(length), body, wide);
const holding = (input) => each(200, (item) => item.compensable("hold", shop.hold, () => input)).returns();

function run(definition) {
  const saga = {
    state: unstarted("big", "b"),
    events: [],
    tell(input) {
      const { state, events } = decide({ ...defaultLimits, definition }, saga.state, input, 0);
      saga.state = state;
      saga.events = saga.events.concat(events);
    },
    sends: () => pending(saga.state).filter(({ type }) => type === "send"),
    reply: ({ task, op }, output) =>
      saga.tell({ type: "replied", key: task.key, op, reply: { outcome: "done", output } }),
    replyToAll(output) {
      for (let [send] = saga.sends(); send; [send] = saga.sends()) saga.reply(send, output);
    },
  };
  saga.tell({ type: "start", runId: "r", input: {}, sent: {} });
  return saga;
}

function expectFull({ state }) {
  const reason = "the saga has reached its limit of 32 MiB of journal";
  expect(answerOf(state)).toMatchObject({ status: "stuck", reasonCode: "tooLarge", reason });
  expect(state.unsentLetters).toMatchObject([{ next: "operator", reasonCode: "tooLarge" }]);
  expect(state.bytes).toBeLessThan(maxJournalBytes + 2 * large.length);
}

test("one decision stops at the journal's limit, and a cancel undoes the saga past it", () => {
  const saga = run(holding(large));
  expectFull(saga);
  saga.tell({ type: "cancel" });
  saga.replyToAll();
  expect(statusOf(saga.state)).toBe("compensated");
});

test("replies stop at the limit, and after a retry the rest are asked for again", () => {
  const saga = run(holding({}));
  const last = saga.sends().at(-1);
  saga.replyToAll(large);
  expectFull(saga);
  expect(() => saga.reply(last, large)).toThrow(expect.objectContaining({ code: "unavailable" }));
  saga.tell({ type: "retry" });
  saga.replyToAll(large);
  expect(statusOf(saga.state)).toBe("completed");
  const stored = saga.events.map((event) => packDecision([event]).toString("latin1")).join("");
  expect(replay("big", "b", eventsIn(stored))).toMatchObject({ bytes: saga.state.bytes, allowances: 2 });
});

test("signals stop at the limit", () => {
  const saga = run(each(100, (item) => item.waitFor("go", z.any(), { timeout: "1h" })).returns());
  const signalAll = () => {
    for (const index of list(100)())
      saga.tell({ type: "signal", name: `items[${index}].go`, signalId: "1", data: large });
  };
  expect(signalAll).toThrow("the saga is stuck at its limit of 32 MiB of journal");
  expectFull(saga);
});

test("nested groups stop at the limit on tasks, and a retry finishes them", () => {
  const skipped = (item) => item.sleep("nap", 1, { when: () => false });
  const saga = run(each(21, (item) => item.each("inner", list(1000), skipped, wide)).returns());
  expect(saga.state.tasks).toHaveLength(maxTasks);
  expect(answerOf(saga.state)).toMatchObject({
    status: "stuck",
    reason: "the saga has reached its limit of 20000 tasks",
  });
  saga.tell({ type: "retry" });
  expect(statusOf(saga.state)).toBe("completed");
});

test("only commands count towards a saga's width", () => {
  const waiting = each(3, (item) => item.waitFor("ok", z.any(), { timeout: "1h" })).returns();
  expect(widthOf(waiting.steps, 1000)).toBe(0);
  expect(widthOf(holding({}).steps, 7)).toBe(7);
});
