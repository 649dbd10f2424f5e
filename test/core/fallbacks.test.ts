import { describe, expect, test } from "vitest";
import { begin, none, paid, play, shop } from "./shop.js";

const paying = (options = {}, head = {}) =>
  begin(head)
    .compensable("a", shop.hold, none)
    .firstOf("pay", (first) =>
      first
        .pivot("main", shop.pay, none, { timeout: "10s", retryFor: "1h", ...options })
        .pivot("backup", shop.pay, ({ rejections }) => ({ after: rejections.main?.code ?? "silence" })),
    )
    .returns(({ results }) => results.pay);

const atMain = (definition = paying()) => play(definition).expectRun("a").done().expectRun("pay.main");
const settling = (definition = paying()) =>
  atMain(definition).advance("10s").expectDeadLetter({ step: "pay.main", next: "settling" }).expectSettle("pay.main");
const stuck = (definition = paying()) =>
  settling(definition).advance("1h").expectDeadLetter({ cause: "settleFailed" }).expectStuck("pay.main");

describe("at the pivot", () => {
  test("the second is left alone if the first is done", () =>
    atMain().done(paid).expectCompleted({ by: "main", output: paid }));

  test("the second is tried if the first refuses, and can read why", () =>
    atMain()
      .rejected("declined")
      .expectRun("pay.backup", { after: "declined" })
      .done(paid)
      .expectCompleted({ by: "backup", output: paid }));

  test("the saga fails as the last one did", () =>
    atMain()
      .rejected("declined")
      .expectRun("pay.backup")
      .rejected("declined", { why: "funds" })
      .expectUndos("a")
      .expectCompensated({ step: "pay.backup", code: "declined", data: { why: "funds" } }));

  test("a final rejection is not fallen back from", () =>
    atMain(paying({ final: ["declined"] }))
      .rejected("declined")
      .expectUndos("a")
      .expectCompensated({ step: "pay.main", code: "declined" }));

  test("a silent one is fenced before the second is tried", () =>
    settling()
      .expectNoCommand()
      .restart()
      .expectSettle("pay.main")
      .fenced()
      .expectRun("pay.backup", { after: "silence" })
      .done(paid)
      .expectCompleted({ by: "backup", output: paid }));

  test("a silent one that took the money is the one that answered", () =>
    settling().done(paid).expectCompleted({ by: "main", output: paid }));

  test("a saga that cannot learn the outcome is stuck, until a person or the participant says", async () => {
    await stuck().resolve("failed").expectRun("pay.backup");
    await stuck().resolve("done", { output: paid }).expectCompleted({ by: "main", output: paid });
    await stuck().retry().expectSettle("pay.main").fenced().expectRun("pay.backup");
  });

  test.each([
    ["runs", () => atMain().cancel().expectSettle("pay.main")],
    ["is settled", () => settling().cancel()],
    ["is stuck", () => stuck().cancel()],
  ])("after a cancel while the first %s, the second is never tried", async (_, cancelled) => {
    await cancelled().fenced().expectUndos("a").expectCompensated({ code: "cancelled" });
    await cancelled().rejected("declined").expectUndos("a").expectCompensated({ code: "declined" });
    await cancelled().done(paid).expectCompleted();
  });

  test("nor is it after the deadline, whether the settle was stuck by then or not", async () => {
    for (const waiting of [
      settling(paying({}, { deadline: "1m" })).advance("50s"),
      stuck(paying({}, { deadline: "90m" })).advance("30m"),
    ]) {
      await waiting
        .expectDeadLetter({ next: "settling" })
        .fenced()
        .expectUndos("a")
        .expectCompensated({ code: "timedOut" });
    }
  });
});

describe("before and after the pivot", () => {
  const group = (kind, command, second = {}) =>
    begin().firstOf("x", (first) =>
      first[kind]("one", command, none, kind === "retryable" ? { retryFor: "2m" } : {})[kind](
        "two",
        command,
        none,
        second,
      ),
    );
  const holding = group("compensable", shop.hold).pivot("pay", shop.pay, none).returns();
  const silent = (definition) =>
    play(definition).expectRun("x.one").advance("2m").expectDeadLetter({ next: "settling" }).expectSettle("x.one");

  test("only the one that took effect is undone", () =>
    silent(holding)
      .fenced()
      .expectRun("x.two")
      .done()
      .expectRun("pay")
      .rejected("declined")
      .expectUndos("x.two")
      .expectCompensated());

  test("a cancel undoes one that is being settled, and a late verdict starts nothing", () =>
    silent(holding)
      .cancel()
      .expectUndo("x.one")
      .replyTo("x.one", "settle")
      .fenced()
      .expectNoCommand()
      .replyTo("x.one", "undo")
      .done()
      .expectCompensated({ code: "cancelled" }));

  test("its stuck undo cannot be resolved as failed", () =>
    play(holding)
      .expectRun("x.one")
      .cancel()
      .expectUndo("x.one")
      .rejected("no")
      .resolve("failed")
      .expectRefusal("invalid"));

  test("the saga fails as the last one that was tried, if the others are passed over", () =>
    silent(group("compensable", shop.hold, { when: () => false }).returns())
      .fenced()
      .expectCompensated({ step: "x.one", code: "timedOut" }));

  test("a silent check needs no settle, and its late answer counts for nothing", () =>
    play(group("check", shop.ask).returns(({ results }) => results.x.by))
      .expectRun("x.one")
      .advance("2m")
      .expectRun("x.two")
      .replyTo("x.one")
      .done()
      .replyTo("x.two")
      .done()
      .expectCompleted("two"));

  test("the last retryable one gets stuck, and nothing is undone", () =>
    silent(group("retryable", shop.tell).returns())
      .fenced()
      .expectRun("x.two")
      .advance("24h")
      .expectDeadLetter({ next: "operator" })
      .expectStuck("x.two"));

  test("in an item, each alternative reads the item and the results before it", () => {
    const both = ({ item, results }) => ({ item, ...results.a });
    const definition = begin()
      .check("a", shop.ask, none)
      .each(
        "lines",
        () => ["mug"],
        (line) =>
          line.firstOf("stock", (first) =>
            first.compensable("near", shop.hold, both).compensable("far", shop.hold, both),
          ),
      )
      .returns(({ results }) => results.lines);
    return play(definition)
      .expectRun("a")
      .done({ n: 1 })
      .expectRun("lines[0].stock.near", { item: "mug", n: 1 })
      .rejected("no")
      .expectRun("lines[0].stock.far", { item: "mug", n: 1 })
      .done()
      .expectCompleted([{ stock: { by: "far", output: {} } }]);
  });
});

const pivots = (first) => first.pivot("a", shop.pay, none).pivot("b", shop.pay, none);
const sometimes = { when: () => true };

test.each([
  ["at least two", (steps) => steps.firstOf("x", (first) => first.pivot("a", shop.pay, none))],
  ["must be all", (steps) => steps.firstOf("x", (first) => pivots(first).check("c", shop.ask, none))],
  ["must be all", (steps) => steps.firstOf("x", (first) => first.sleep("a", "1s").sleep("b", "1s"))],
  ["must stand alone", (steps) => steps.parallel((group) => group.firstOf("x", pivots))],
  ["cannot follow another pivot", (steps) => steps.firstOf("x", pivots).pivot("c", shop.pay, none)],
  ["two steps are named a", (steps) => steps.check("a", shop.ask, none).firstOf("x", pivots)],
  [
    "might try none",
    (steps) =>
      steps.firstOf("x", (first) => first.check("a", shop.ask, none, sometimes).check("b", shop.ask, none, sometimes)),
  ],
  [
    "no way to fail",
    (steps) =>
      steps.firstOf("x", (first) => first.retryable("a", shop.tell, none).retryable("b", shop.tell, none, sometimes)),
  ],
  ["accept", (steps) => steps.firstOf("x", (first) => first.check("a", shop.ask, none, { accept: ["no"] }))],
  ["final", (steps) => steps.pivot("a", shop.pay, none, { final: ["declined"] })],
  ["does not declare", (steps) => steps.firstOf("x", (first) => first.pivot("a", shop.pay, none, { final: ["no"] }))],
])("a definition is refused: %s", (rule, build) => {
  expect(() => build(begin()).returns()).toThrow(rule);
});
