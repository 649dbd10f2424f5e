// Checks, conditions, accepted rejections, commands that finish later, exposed data, undo-only steps and child sagas.
import { saga } from "skald-sagas";
import { describe, expect, test } from "vitest";
import { z } from "zod";
import { Any, atB, atPay, atShip, begin, none, paid, play, shop } from "./shop.js";

describe("a check", () => {
  const checked = begin()
    .compensable("a", shop.hold, none)
    .check("fraud", shop.ask, none)
    .pivot("pay", shop.pay, none)
    .returns();
  const atFraud = () => play(checked).expectRun("a").done().expectRun("fraud");

  test("may reject", () => atFraud().rejected("no").expectUndos("a").expectCompensated({ step: "fraud" }));

  test("is never undone, done or unknown", async () => {
    await atFraud().done().expectRun("pay").rejected("declined").expectUndos("a").expectCompensated();
    await atFraud().advance("2m").expectDeadLetter().expectUndos("a").expectCompensated({ code: "timedOut" });
  });
});

describe("when", () => {
  const gift = begin()
    .compensable("wrap", shop.hold, none, { when: ({ input }) => input.gift === true })
    .pivot("pay", shop.pay, ({ results }) => ({ wrapped: "wrap" in results }), { when: ({ input }) => !input.free })
    .sleep("cool", "1h")
    .returns();

  test("skips a step, which has no result and no undo", () =>
    play(gift).expectRun("pay", { wrapped: false }).rejected("declined").expectCompensated());

  test("leaves the saga reversible if it skips the pivot", () =>
    play(gift, { gift: true, free: true }).expectRun("wrap").done().expectWaiting("cool").cancel().expectUndos("wrap"));
});

describe("accept", () => {
  const lenient = begin()
    .compensable("gift", shop.hold, none, { accept: ["soldOut"] })
    .pivot("pay", shop.pay, ({ results, rejections }) => ({ results, rejections }))
    .returns();

  test("goes on from that rejection, shows it to later steps and does not undo it", () =>
    play(lenient)
      .expectRun("gift")
      .rejected("soldOut", { title: "Dune" })
      .expectRun("pay", { results: {}, rejections: { gift: { code: "soldOut", data: { title: "Dune" } } } })
      .rejected("declined")
      .expectCompensated({ step: "pay" }));

  test("covers no other code", () => play(lenient).expectRun("gift").rejected("no").expectCompensated({ code: "no" }));
});

describe("a pending command", () => {
  test("is journaled once, and finishes later across a restart", async () => {
    const { history } = await atPay().pending().pending().restart().advance("1m").done(paid).expectRun("ship");
    expect(history.filter(({ type }) => type === "stepDeferred")).toHaveLength(1);
  });

  const timedOut = () => atPay().pending().advance("2m").expectDeadLetter().expectSettle("pay");

  test("that is the pivot is cancelled at its provider when time is up", () =>
    timedOut().pending().expectWaiting("pay").fenced().expectUndos("b", "a").expectCompensated({ code: "timedOut" }));

  test("that is the pivot goes forward if the payment wins the race", () =>
    timedOut().replyTo("pay", "run").done(paid).expectRun("ship").done().expectCompleted(paid));

  test("that is compensable is undone when time is up", () => atB().pending().advance("2m").expectUndos("b", "a"));

  test("that is retryable still finishes once it is stuck", () =>
    atShip().pending().advance("2d").expectDeadLetter().expectStuck("ship").done().expectCompleted());
});

test("callers see what a step exposes, and no other result", async () => {
  const secure = begin()
    .compensable("intent", shop.hold, none, { expose: ({ secret }) => ({ secret }) })
    .pivot("pay", shop.pay, none)
    .returns();
  const { answer } = await play(secure, { card: "private" })
    .expectRun("intent")
    .expectExposed({})
    .done({ secret: "s3", internal: "private" })
    .restart()
    .expectExposed({ intent: { secret: "s3" } });
  expect(JSON.stringify(answer)).not.toContain("private");
});

describe("an undo-only step", () => {
  const revise = (when = true) =>
    begin()
      .undoOnly("reject", shop.tell, ({ failure }) => ({ why: failure.code }))
      .compensable("a", shop.hold, none, { when: () => when })
      .returns();

  test("does not run if the saga completes", () => play(revise()).expectRun("a").done().expectCompleted());

  test("runs last after an early cancel", () =>
    play(revise())
      .cancel()
      .expectRun("a")
      .expectUndos("a")
      .expectRun("reject", { why: "cancelled" })
      .done()
      .expectCompensated());

  test("runs after a cancel although no step ever began", () =>
    play(revise("neither")).expectDeadLetter().cancel().expectRun("reject").done().expectCompensated());

  test("is retried like an undo", () =>
    play(revise())
      .expectRun("a")
      .rejected("no")
      .expectRun("reject")
      .advance("23h")
      .expectWaiting("reject")
      .advance("1h")
      .expectDeadLetter({ cause: "undoFailed" })
      .expectStuck("reject"));
});

describe("a child saga", () => {
  const child = (last) =>
    last(
      saga("child", { version: 1, input: z.object({ n: z.number(), size: z.string().default("M") }) }).compensable(
        "a",
        shop.hold,
        ({ id, input, results }) => ({ id, input, results }),
      ),
    ).returns(({ results }) => ({ inner: results.a }));
  const parent = (inner, input = () => ({ n: 1 })) =>
    begin()
      .compensable("a", shop.hold, none)
      .saga("kid", inner, input)
      .waitFor("go", Any, { timeout: "1h" })
      .returns(({ results }) => results.kid);
  const reversible = child((steps) => steps.compensable("b", shop.hold, none));
  const inside = (inner) =>
    play(parent(inner))
      .expectRun("a")
      .done()
      .expectRun("kid.a", { id: "saga-1/kid", input: { n: 1, size: "M" }, results: {} })
      .done({ x: 1 });

  test("has its own id, input and results, and gives its output", () =>
    inside(reversible)
      .expectRun("kid.b")
      .done()
      .signal("go")
      .expectCompleted({ inner: { x: 1 } }));

  test("is undone with its parent", () =>
    inside(reversible).expectRun("kid.b").done().cancel().expectUndos("kid.b", "kid.a", "a").expectCompensated());

  test("fails its parent", () =>
    inside(reversible)
      .expectRun("kid.b")
      .rejected("no")
      .expectUndos("kid.a", "a")
      .expectCompensated({ step: "kid.b" }));

  test("passes the point of no return for its parent", () =>
    inside(child((steps) => steps.pivot("pay", shop.pay, none)))
      .expectRun("kid.pay")
      .cancel()
      .expectSettle("kid.pay")
      .done(paid)
      .advance("1h")
      .expectDeadLetter()
      .expectStuck("go"));

  test("refuses an input that fails its schema", () =>
    play(parent(reversible, none))
      .expectRun("a")
      .done()
      .expectDeadLetter()
      .expectStuck("kid", /input\.n/));
});

test("saga code may spread its context, or take the rest of it", () => {
  const keys = ["failure", "input", "item", "rejections", "results"];
  const definition = begin()
    .check("a", shop.ask, (context) => ({ ...{ ...context }.input }))
    .returns(({ id: _, ...rest }) => Object.keys(rest).sort());
  return play(definition, { cents: 5 }).expectRun("a", { cents: 5 }).done().expectCompleted(keys);
});

test("saga code reads back what it has changed in its copy of an item", () => {
  const addFee = (context) => {
    context.item.cents += 1;
    return context.item;
  };
  const definition = begin()
    .each(
      "all",
      () => [{ cents: 5 }],
      (one) => one.check("a", shop.ask, addFee).check("b", shop.ask, ({ item }) => item),
    )
    .returns();
  return play(definition).expectRun("all[0].a", { cents: 6 }).done().expectRun("all[0].b", { cents: 5 });
});
