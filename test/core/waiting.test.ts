// Signals, sleeps and the saga's deadline.
import { describe, expect, test } from "vitest";
import { z } from "zod";
import { Any, begin, none, paid, play, shop } from "./shop.js";

const yes = { by: "desk" };

describe("a signal", () => {
  const approved = (options) =>
    begin()
      .compensable("a", shop.hold, none)
      .waitFor("approval", z.object({ by: z.string() }), { timeout: "1h", ...options })
      .pivot("pay", shop.pay, ({ results }) => ({ got: results.approval }))
      .returns();
  const waiting = (options) => play(approved(options)).expectRun("a").done();

  test("is the result of its step", () => waiting().signal("approval", yes).expectRun("pay", { got: yes }));

  test("that comes early is kept across a restart", () =>
    play(approved()).signal("approval", yes).restart().expectRun("a").done().expectRun("pay", { got: yes }));

  test("that has come is not timed out, though a lower concurrency has left its item behind", () => {
    const release = (concurrency) =>
      begin()
        .each(
          "all",
          () => ["2h", "1m"],
          (one) => one.sleep("nap", ({ item }) => item).waitFor("approval", Any, { timeout: "1h", optional: true }),
          { concurrency },
        )
        .returns(({ results }) => results.all.map(({ approval }) => approval ?? null));
    return play(release(2))
      .advance("2m")
      .restart({ sagas: [release(1)] })
      .signal("all[1].approval", yes)
      .advance("4h")
      .expectCompleted([null, yes]);
  });

  test("that is repeated is ignored, even after the end", () =>
    waiting()
      .signal("approval", yes, "s")
      .signal("approval", { by: "other" }, "s")
      .expectRun("pay", { got: yes })
      .done(paid)
      .signal("approval", yes, "s")
      .expectCompleted());

  test("under another id is a conflict while the first is kept, and too late once that is used", () =>
    play(approved())
      .signal("approval", yes)
      .signal("approval", yes)
      .expectRefusal("conflict")
      .expectRun("a")
      .done()
      .signal("approval", yes)
      .expectRefusal("tooLate"));

  test("that does not come in time compensates, and is then too late", () =>
    waiting()
      .advance("1h")
      .expectDeadLetter({ message: "signal approval did not come within 1h" })
      .signal("approval", yes)
      .expectRefusal("tooLate")
      .expectUndos("a")
      .signal("approval", yes)
      .expectRefusal("tooLate")
      .expectCompensated({ step: "approval", code: "timedOut" }));

  test("that is optional lets the saga go on without it", () =>
    waiting({ optional: true }).advance("1h").expectRun("pay", {}).signal("approval", yes).expectRefusal("tooLate"));

  test("for a skipped step is too late", () =>
    waiting({ when: () => false })
      .signal("approval", yes)
      .expectRefusal("tooLate"));

  test("with a wrong name or wrong data is invalid, and uses up nothing", () =>
    waiting()
      .signal("pay", yes, "s")
      .expectRefusal("invalid")
      .signal("approval", { by: 1 }, "s")
      .expectRefusal("invalid")
      .signal("approval", yes, "s")
      .expectRun("pay"));

  test("that is overdue past the pivot makes the saga stuck until it comes", () =>
    play(begin().pivot("pay", shop.pay, none).waitFor("delivered", Any, { timeout: "1d" }).returns())
      .expectRun("pay")
      .done(paid)
      .advance("1d")
      .expectDeadLetter({ next: "operator" })
      .expectStuck("delivered")
      .signal("delivered")
      .expectCompleted());

  const perSeller = begin()
    .check("list", shop.ask, none)
    .each(
      "sellers",
      () => ["acme"],
      (seller) => seller.waitFor("ok", Any, { timeout: "1h" }),
      { key: (item) => item },
    )
    .returns();

  test("inside each names an item that exists", () =>
    play(perSeller)
      .signal("sellers.ok")
      .expectRefusal("invalid")
      .expectRun("list")
      .done()
      .signal("sellers[bolt].ok")
      .expectRefusal("invalid")
      .signal("sellers[acme].ok")
      .expectCompleted());

  test("for items that are not known yet is kept within bounds", () => {
    const chain = play(perSeller)
      .signal(`sellers[${"x".repeat(1000)}].ok`)
      .expectRefusal("invalid");
    for (let index = 0; index < 1000; index++) chain.signal(`sellers[${index}].ok`);
    return chain.signal("sellers[more].ok").expectRefusal("tooLarge");
  });
});

describe("a sleep", () => {
  const trial = begin().compensable("a", shop.hold, none).sleep("trial", "30d").pivot("pay", shop.pay, none).returns();
  const asleep = () => play(trial).expectRun("a").done();

  test("of 30 days ends on day 30, across a restart", () =>
    asleep()
      .advance("25d")
      .restart({ downFor: "4d" })
      .advance(86_399_999)
      .expectWaiting("trial")
      .advance(1)
      .expectRun("pay"));

  test("is cut short by a cancel", () => asleep().cancel().expectUndos("a").advance("31d").expectCompensated());

  test("fires once for timers at 1, 5 and 20 s, with the engine down from 2 to 10 s", async () => {
    const timers = begin().parallel((group) =>
      group
        .sleep("one", "1s")
        .sleep("five", "5s")
        .sleep("twenty", () => 20_000),
    );
    const { history } = await play(timers.returns()).advance("2s").restart({ downFor: "8s" }).advance("1m");
    const fired = history.filter(({ type }) => type === "stepDone").map(({ step, at }) => [step, at - history[0].at]);
    expect(fired).toEqual([
      ["one", 1000],
      ["five", 10_000],
      ["twenty", 20_000],
    ]);
  });
});

describe("the saga's deadline", () => {
  const hurried = begin({ deadline: "1m" })
    .compensable("a", shop.hold, none)
    .pivot("pay", shop.pay, none)
    .retryable("ship", shop.tell, none)
    .returns();
  const atPay = () => play(hurried).expectRun("a").done().expectRun("pay");

  test("compensates before the pivot", () =>
    play(hurried)
      .expectRun("a")
      .advance("1m")
      .expectDeadLetter({ message: "the saga's deadline passed" })
      .advance("1h")
      .expectUndos("a")
      .expectCompensated({ step: "a", code: "timedOut" }));

  test("settles a pivot in flight, which may win", () =>
    atPay()
      .advance("1h")
      .expectDeadLetter({ next: "settling" })
      .expectSettle("pay")
      .done(paid)
      .advance("1h")
      .expectRun("ship")
      .done()
      .expectCompleted());

  test("never undoes past the pivot", () =>
    atPay().done(paid).expectRun("ship").advance("1h").done().expectCompleted());
});
