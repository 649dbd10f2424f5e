// The oracle must be able to fail: each case tells it of a broken engine.
import { expect, test } from "vitest";
import { replay } from "../../src/core/evolve.js";
import { Oracle } from "../../src/testing/oracle.js";
import { atPay, atShip, order } from "../core/shop.js";

const completed = () => atShip().done();
const compensated = () => atPay().rejected("declined").expectUndos("b", "a");
const held = "run a done, run b done";

test.each([
  [completed, `${held}, run pay done, run ship done`, []],
  [compensated, `${held}, run pay rejected, undo b done, undo a done`, []],
  [completed, `${held}, run pay done, run ship retry`, ["it completed without ship"]],
  [compensated, `${held}, run pay rejected, undo a done, undo b done`, ["a was undone before a later step"]],
  [compensated, `${held}, run pay rejected, undo b done`, ["it compensated without undoing a"]],
  [compensated, `${held}, run pay retry, undo b done, undo a done`, ["it compensates on a guess about pay"]],
  [compensated, `${held}, run pay done, undo b done, undo a done`, [expect.stringContaining("pay passed the point")]],
  [compensated, `${held}, run pay rejected, undo b done, undo a done, run a done`, ["a was done after its undo"]],
  [
    compensated,
    `${held}, settle pay fenced, run pay done, undo b done, undo a done`,
    ["pay was first fenced and then done"],
  ],
])("the oracle judges a saga by its participants' answers (%#)", async (chain, log, breaches) => {
  const oracle = new Oracle();
  for (const [op, step, outcome] of log.split(", ").map((line) => line.split(" "))) {
    oracle.sent({ op, step });
    oracle.answered({ op, step }, { outcome });
  }
  expect(oracle.breaches(order, replay("order", "saga-1", (await chain()).history))).toEqual(breaches);
});
