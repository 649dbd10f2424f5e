import { contract } from "skald-sagas";
import { expect, test } from "vitest";
import { decide } from "../../src/core/decide.js";
import { defaultLimits } from "../../src/core/decision.js";
import { isOpen, unstarted } from "../../src/core/state.js";
import { witnessesOf } from "../../src/core/witnessing.js";
import { Any, begin, none } from "./shop.js";

const [stock, risk, backup, bank, wallet] = ["stock", "risk", "backup", "bank", "wallet"].map(
  (name) => contract(name, { act: { input: Any, output: Any, rejects: { no: Any }, undoable: true } }).act,
);
const close = contract("orders", { close: { input: Any, output: Any } }).close;
const optional = { timeout: "1h", optional: true };
const approved = ({ results }) => results.approval !== undefined;
const replies = { done: { outcome: "done", output: {} }, no: { outcome: "rejected", code: "no", data: {} } };

/** The witnesses after each open step in turn has had one of these fates. */
function witnessesAfter(steps, ...fates) {
  const definition = steps.returns();
  const rules = { ...defaultLimits, definition };
  let { state } = decide(rules, unstarted("order", "a"), { type: "start", runId: "r", input: {}, sent: {} }, 1);
  for (const fate of fates) {
    const { step, key, since, limitMs } = state.tasks.find(isOpen);
    const input =
      fate === "late" ? { type: "expired", step } : { type: "replied", key, op: "run", reply: replies[fate] };
    ({ state } = decide(rules, state, input, since + limitMs));
  }
  return witnessesOf(definition, state)
    .map((command) => command.split(".")[0])
    .sort();
}

test("going forward, a saga hears from all who may have undone a step, an undo-only one too", () => {
  const steps = begin().undoOnly("close", close, none).compensable("hold", stock, none).pivot("pay", bank, none);
  expect(witnessesAfter(steps, "done")).toEqual(["orders", "stock"]);
  expect(witnessesAfter(steps, "done", "done")).toEqual([]);
});

test("where a pivot has a when, the part that is lost may have chosen another", () => {
  const pay = (steps) =>
    steps.firstOf("pay", (first) => first.pivot("card", bank, none, { when: approved }).pivot("credit", wallet, none));
  const waiting = begin().waitFor("approval", Any, optional);
  expect(witnessesAfter(pay(waiting), "late")).toEqual(["bank", "wallet"]);
  expect(witnessesAfter(pay(waiting))).toEqual(["bank", "wallet"]);
  expect(witnessesAfter(waiting.pivot("pay", bank, none, { when: approved }), "late")).toEqual(["bank"]);
  expect(witnessesAfter(pay(begin()))).toEqual(["bank", "wallet"]);
});

test("a rejection shows that nothing was paid only if the saga had no way around that step", () => {
  const waiting = begin().waitFor("approval", Any, optional);
  const unapproved = { when: (context) => !approved(context) };
  const paying = (steps) => steps.pivot("pay", bank, none);
  expect(witnessesAfter(paying(waiting.check("score", risk, none)), "late", "no")).toEqual([]);
  expect(witnessesAfter(paying(begin().check("score", risk, none, unapproved)), "no")).toEqual(["bank"]);
  expect(witnessesAfter(paying(waiting.check("score", risk, none, unapproved)), "late", "no")).toEqual(["bank"]);

  const either = paying(begin().firstOf("score", (first) => first.check("a", risk, none).check("b", backup, none)));
  expect(witnessesAfter(either, "no", "no")).toEqual(["bank"]);
  expect(witnessesAfter(either, "late", "no")).toEqual(["bank"]);
});

test("any member of a group of retryable steps may be the one that passed the point of no return", () => {
  const tell = contract("mail", { tell: { input: Any, output: Any } }).tell;
  const steps = begin()
    .check("score", risk, none)
    .parallel((group) => group.retryable("a", close, none).retryable("b", tell, none));
  expect(witnessesAfter(steps, "late")).toEqual(["mail", "orders"]);
});
