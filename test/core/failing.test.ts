import { expect, test } from "vitest";
import { begin, none, paid, play, shop } from "./shop.js";

const risky = ({ results }) => results.score.risk > 90;
const screened = begin()
  .compensable("a", shop.hold, none)
  .check("score", shop.ask, none)
  .failIf("screening", risky, { code: "fraud", data: ({ results }) => results.score })
  .pivot("pay", shop.pay, none)
  .returns();
const scored = (risk) => play(screened).expectRun("a").done().expectRun("score").done({ risk });

test("a saga that fails on purpose is undone, with its own code and data, and no dead letter", () =>
  scored(95)
    .restart()
    .expectUndos("a")
    .expectCompensated({ step: "screening", code: "fraud", data: { risk: 95 } }));

test("a saga goes on if the condition does not hold", () => scored(5).expectRun("pay").done(paid).expectCompleted());

test("the code is the step's name by default, and an undo-only step reads it", () =>
  play(
    begin()
      .undoOnly("order", shop.tell, ({ failure }) => ({ why: failure.code }))
      .failIf("closed", () => true)
      .compensable("a", shop.hold, none)
      .returns(),
  )
    .expectRun("order", { why: "closed" })
    .done()
    .expectCompensated({ step: "closed", code: "closed" }));

test("in a child saga inside an item, it fails the whole saga, and nothing further starts", () => {
  const child = begin()
    .compensable("stock", shop.hold, none)
    .failIf("tooDear", ({ results }) => results.stock.dear === true)
    .compensable("wrap", shop.hold, none)
    .returns();
  const lines = begin()
    .each(
      "lines",
      () => [1, 2],
      (line) => line.saga("buy", child, none),
    )
    .returns();
  return play(lines)
    .expectRun("lines[0].buy.stock")
    .expectRun("lines[1].buy.stock")
    .replyTo("lines[0].buy.stock")
    .done({ dear: true })
    .expectUndos("lines[1].buy.stock", "lines[0].buy.stock")
    .expectCompensated({ step: "lines[0].buy.tooDear", code: "tooDear" });
});

test.each([
  ["a condition that is no boolean", () => 1, {}, /must return true or false/],
  ["data that no payload can hold", () => true, { data: () => ({ at: Symbol() }) }, /data\.at/],
])("%s makes the saga stuck", (_, condition, options, reason) =>
  play(begin().failIf("no", condition, options).returns())
    .expectDeadLetter()
    .expectStuck("no", reason),
);

test("it is refused where nothing can be undone any more, and with a code of the engine's", () => {
  const failing = (steps) => steps.failIf("no", () => true);
  const past = begin().pivot("pay", shop.pay, none);
  expect(() => failing(past).returns()).toThrow("cannot follow the pivot");
  expect(() => past.saga("child", failing(begin()).returns(), none).returns()).toThrow("cannot follow the pivot");
  const mixed = begin().parallel((group) => failing(group.retryable("mail", shop.tell, none)));
  expect(() => mixed.returns()).toThrow("cannot mix");
  expect(() => begin().failIf("timedOut", () => true)).toThrow("the engine's own code");
  expect(() => begin().failIf("no")).toThrow("needs a function");
});
