import { describe, expect, test } from "vitest";
import { atB, atPay, atShip, begin, none, paid, play, shop } from "./shop.js";

const stuckShip = () => atShip().advance("1d").expectDeadLetter();
const stuckPay = () => atPay().advance("25h").expectSettle("pay").expectDeadLetter().expectDeadLetter();
const stuckUndo = () => atB().rejected("no").expectUndo("a").advance("1d").expectDeadLetter();

describe("cancel", () => {
  test("compensates at once in the middle of a back-off, and a second one changes nothing", async () => {
    const { history } = await atB()
      .failed("try in an hour")
      .cancel()
      .expectUndo("b")
      .cancel()
      .done()
      .expectUndos("a")
      .cancel()
      .expectCompensated({ step: "b", code: "cancelled" });
    expect(history.filter(({ type }) => type === "intervened")).toHaveLength(2);
  });

  test("settles a pivot in flight first, once", () =>
    atPay()
      .cancel()
      .expectSettle("pay")
      .cancel()
      .fenced()
      .expectUndos("b", "a")
      .expectCompensated({ code: "cancelled" }));

  test("may lose to the pivot", () =>
    atPay().cancel().expectSettle("pay").done(paid).expectRun("ship").done().expectCompleted(paid));

  test("is too late past the pivot, stuck or completed", () =>
    stuckShip().cancel().expectRefusal("tooLate").done().cancel().expectRefusal("tooLate").expectCompleted());

  test("is too late for a completed saga that had no pivot", () =>
    play(begin().compensable("a", shop.hold, none).returns())
      .expectRun("a")
      .done()
      .cancel()
      .expectRefusal("tooLate"));
});

describe("retry", () => {
  test("sends the same op with a fresh deadline", () =>
    stuckUndo()
      .retry()
      .expectUndo("a")
      .advance("23h")
      .expectWaiting("a")
      .advance("1h")
      .expectDeadLetter()
      .expectStuck("a"));

  test("of a stuck pivot settles it again", () =>
    stuckPay().retry().expectSettle("pay").fenced().expectUndos("b", "a"));

  test("refuses a step that is not stuck", () => stuckShip().retry("pay").expectRefusal("conflict"));
});

describe("resolve", () => {
  test("as done takes an output that must suit the schema", () =>
    stuckPay().resolve("done").expectRefusal("invalid").resolve("done", { output: paid }).expectRun("ship", paid));

  test("as failed compensates a pivot, whose late reply then changes nothing", () =>
    stuckPay().resolve("failed").done(paid).expectUndos("b", "a").expectCompensated({ code: "timedOut" }));

  test("as failed is for a pivot only", async () => {
    await stuckShip().resolve("failed").expectRefusal("invalid").expectStuck("ship");
    await stuckUndo().resolve("failed").expectRefusal("invalid").expectStuck("a");
  });

  test("as done ends an undo", () => stuckUndo().resolve("done").expectCompensated({ code: "no" }));
});

test("retry and resolve need a stuck saga", async () => {
  await atB().retry().expectRefusal("conflict").resolve("done").expectRefusal("conflict");
  await atShip().done().retry().expectRefusal("tooLate").resolve("done").expectRefusal("tooLate");
});

describe("saga code that throws", () => {
  const failing = (mapper) => begin().compensable("a", shop.hold, none).compensable("b", shop.hold, mapper).returns();
  const halted = (definition) => play(definition).expectRun("a").done().expectDeadLetter({ cause: "error" });
  const bug = () => {
    throw new Error("bug");
  };

  test("makes the saga stuck until it is mended and retried", async () => {
    await halted(failing(bug))
      .expectStuck("b", /code failed at b: Error: bug \(at .*interventions.test.ts:\d+/)
      .resolve("done")
      .expectRefusal("conflict")
      .retry()
      .expectDeadLetter()
      .restart({ sagas: [failing(none)] })
      .expectStuck("b")
      .retry()
      .expectRun("b");
  });

  test("does not stand in the way of a cancel", () =>
    halted(failing(bug)).cancel().expectUndos("a").expectCompensated());

  test("may throw what cannot be printed", () =>
    halted(
      failing(() => {
        throw Object.create(null);
      }),
    ).expectStuck("b"));

  const a = (options) => begin().compensable("a", shop.hold, none, options);
  const item = (steps) => steps.check("x", shop.ask, none);
  const late = async () => bug();
  test.each([
    ["an input mapper", failing(late), /must not be async/],
    ["expose", a({ expose: late }).returns(), /must not be async/],
    [
      "an item's key",
      a()
        .each("all", () => [1], item, { key: late })
        .returns(),
      /must not be async/,
    ],
    ["returns", a().returns(late), /must not be async/],
    [
      "when",
      a()
        .check("b", shop.ask, none, { when: () => 1 })
        .returns(),
      /true or false/,
    ],
    [
      "a sleep's length",
      a()
        .sleep("b", () => "soon")
        .returns(),
      /must be a duration/,
    ],
    ["a payload", failing(() => ({ lines: [{ at: new Map() }] })), /input\.lines\[0\]\.at is a Map/],
  ])("or that misbehaves in %s is named", async (_, definition, reason) => {
    expect((await halted(definition)).answer.reason).toMatch(reason);
  });

  test("cannot change the saga's state", () => {
    const meddling = failing(({ input, results }) => {
      input.n = 2;
      results.a.n = 2;
      return {};
    });
    return play(meddling, { n: 1 }).expectRun("a").done({ n: 1 }).restart().expectRun("b");
  });
});
