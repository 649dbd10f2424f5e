// What a saga owes, and what it tells, before and around its first steps.
import { saga } from "skald-sagas";
import { describe, expect, test } from "vitest";
import { fullAnswerOf, hasFinished } from "../../src/core/answer.js";
import { decide } from "../../src/core/decide.js";
import { defaultLimits } from "../../src/core/decision.js";
import { isOpen, unstarted } from "../../src/core/state.js";
import { Any, begin, none, shop } from "./shop.js";

function start(definition, more = {}) {
  const run = {
    state: unstarted("order", "a"),
    feed(input) {
      run.state = decide({ ...defaultLimits, definition }, run.state, input, 1).state;
      return run;
    },
    open: () => run.state.tasks.filter(isOpen).map(({ step }) => step),
    reply(reply) {
      const { key, phase } = run.state.tasks.find(isOpen);
      return run.feed({ type: "replied", key, op: phase === "undoing" ? "undo" : "run", reply });
    },
  };
  return run.feed({ type: "start", runId: "r", input: {}, sent: {}, ...more });
}

const done = { outcome: "done", output: {} };
const no = { outcome: "rejected", code: "no" };
const queue = { key: () => "k" };

describe.each([
  ["its delay", {}, { delay: { delay: 1000 } }],
  ["its queue", { queue }, {}],
  ["its delay before a queue", { queue }, { delay: { delay: 1000 } }],
])("a saga that is cancelled in %s", (_, options, more) => {
  const child = saga("child", { version: 1, input: Any })
    .undoOnly("close", shop.tell, none)
    .compensable("hold", shop.hold, none)
    .returns();
  const inItem = (item) => item.saga("c", child, none);

  test.each([
    ["a child", (head) => inItem(head).saga("later", child, none), ["c.close"]],
    ["a child behind its own", (head) => inItem(head.undoOnly("own", shop.tell, none)), ["c.close", "own"]],
    ["a group", (head) => head.parallel((group) => inItem(group.check("ask", shop.ask, none))), ["c.close"]],
    ["items", (head) => head.each("i", () => [0, 1], inItem), ["i[1].c.close", "i[0].c.close"]],
    ["no child that is skipped", (head) => head.saga("c", child, none, { when: () => false }), []],
    ["no child that comes later", (head) => inItem(head.check("ask", shop.ask, none)), []],
  ])("runs the undo-only steps of its first step: %s", (_, steps, expected) => {
    const run = start(steps(begin(options)).returns(), more).feed({ type: "cancel" });
    run.feed({ type: "turnCame" });
    while (run.open().length > 0) run.reply(done);
    expect(run.state.tasks.flatMap(({ step, command }) => (command ? step : []))).toEqual(expected);
    expect(fullAnswerOf(run.state).status).toBe("compensated");
    expect(run.state.tasks.filter(({ phase }) => phase === "running")).toEqual([]);
  });

  test("ends with a dead letter if the input of that child cannot be built", () => {
    const { state } = start(
      begin(options)
        .saga("c", child, () => null.input)
        .returns(),
      more,
    )
      .feed({ type: "cancel" })
      .feed({ type: "turnCame" });
    expect(state).toMatchObject({
      end: { status: "compensated" },
      unsentLetters: [{ step: "c", reasonCode: "threw" }],
    });
  });
});

test("what a queue's key throws is kept from the caller, and masked for the log", () => {
  const key = ({ input }) => BigInt(input.card).toString();
  const input = { card: "4111-1111-1111-1111" };
  expect(() => start(begin({ queue: { key } }).check("ask", shop.ask, none).returns(), { input })).toThrow(
    expect.objectContaining({
      code: "invalid",
      message: "the saga cannot be queued: its key threw; the engine's log has the error",
      detail: expect.stringContaining("Cannot convert *** to a BigInt"),
    }),
  );
});

test("an async key is refused, and its rejection is handled", () => {
  const key = () => Promise.reject(new Error("no"));
  expect(() => start(begin({ queue: { key } }).check("ask", shop.ask, none).returns())).toThrow("must not be async");
});

test("a step that was reached stays so when the saga fails later", () => {
  const steps = begin()
    .compensable("a", shop.hold, none)
    .check("accepted", shop.ask, none, { accept: ["no"] })
    .check("refused", shop.ask, none);
  const run = start(steps.returns()).reply(done).reply(no).reply(no);
  const reached = () => ["a", "accepted", "refused"].map((step) => hasFinished(run.state, step));
  expect(reached()).toEqual([true, true, false]);
  run.reply(done);
  expect(reached()).toEqual([true, true, false]);
  const interrupted = start(steps.returns()).feed({ type: "cancel" }).reply(done);
  expect(hasFinished(interrupted.state, "a")).toBe(false);
});
