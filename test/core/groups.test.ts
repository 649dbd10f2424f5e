import { describe, expect, test } from "vitest";
import { Any, begin, none, play, shop } from "./shop.js";

describe("parallel", () => {
  const trip = (options) =>
    begin()
      .compensable("quote", shop.hold, none)
      .parallel(
        (group) =>
          group
            .compensable("flight", shop.hold, none)
            .compensable("hotel", shop.hold, none)
            .compensable("car", shop.hold, ({ results }) => ({ sees: Object.keys(results) })),
        options,
      )
      .pivot("pay", shop.pay, ({ results }) => results)
      .returns();
  const quoted = (options) => play(trip(options)).expectRun("quote").done().expectRun("flight").expectRun("hotel");
  const booking = () => quoted().expectRun("car");

  test("records each branch once, and sends the next step once", () => {
    const chain = booking();
    for (const step of ["car", "flight", "hotel"]) chain.replyTo(step).done({ step }).done({ again: true });
    return chain
      .expectRun("pay", { quote: {}, flight: { step: "flight" }, hotel: { step: "hotel" }, car: { step: "car" } })
      .expectWaiting("pay");
  });

  const land = (chain) => chain.replyTo("hotel", "run").done();
  test.each(["before", "during", "after"])("undoes a sibling that lands %s the undo of a rejected group", (when) => {
    const chain = booking();
    if (when === "before") land(chain);
    chain.replyTo("flight").rejected("no").expectUndo("car").done().expectUndo("hotel");
    if (when === "during") land(chain);
    chain.expectWaiting("hotel").replyTo("hotel", "undo").done();
    if (when === "after") land(chain);
    return chain.expectUndos("quote").expectCompensated({ step: "flight" });
  });

  test("keeps to its cap both ways, and shows no branch another's result", () =>
    quoted({ concurrency: 2 })
      .expectNoCommand()
      .done()
      .expectRun("car", { sees: ["quote"] })
      .cancel()
      .expectUndo("car")
      .expectUndo("hotel")
      .expectNoCommand()
      .done()
      .expectUndo("flight"));

  test("does not undo a branch that never began", () =>
    quoted({ concurrency: 2 }).rejected("no").expectUndos("flight", "quote").expectCompensated());

  test("raises one dead letter when all branches time out together", () =>
    booking().advance("2m").expectDeadLetter().expectUndos("car", "hotel", "flight", "quote").expectCompensated());
});

describe("each", () => {
  const market = (options) =>
    begin()
      .each(
        "sellers",
        ({ input }) => input.sellers,
        (seller) =>
          seller
            .compensable("reserve", shop.hold, ({ item }) => ({ item }))
            .compensable("confirm", shop.hold, ({ results }) => results.reserve),
        { key: (item) => item, ...options },
      )
      .returns(({ results }) => results.sellers);
  const two = () =>
    play(market(), { sellers: ["acme", "bolt"] })
      .expectRun("sellers[acme].reserve", { item: "acme" })
      .expectRun("sellers[bolt].reserve", { item: "bolt" });

  test("runs items apart, and lists their results in the items' order", () =>
    two()
      .done({ n: 2 })
      .expectRun("sellers[bolt].confirm", { n: 2 })
      .done()
      .replyTo("sellers[acme].reserve")
      .done({ n: 1 })
      .expectRun("sellers[acme].confirm", { n: 1 })
      .done()
      .expectCompleted([
        { reserve: { n: 1 }, confirm: {} },
        { reserve: { n: 2 }, confirm: {} },
      ]));

  test("of no items is done at once", () => play(market(), { sellers: [] }).expectCompleted([]));

  test("undoes each item's steps in reverse", () =>
    two()
      .done()
      .expectRun("sellers[bolt].confirm")
      .done()
      .replyTo("sellers[acme].reserve")
      .rejected("no")
      .expectUndos("sellers[bolt].confirm", "sellers[bolt].reserve")
      .expectCompensated({ step: "sellers[acme].reserve" }));

  test("has a stuck state per item", () =>
    two()
      .cancel()
      .expectUndo("sellers[bolt].reserve")
      .rejected("no")
      .expectDeadLetter({ step: "sellers[bolt].reserve" })
      .expectUndo("sellers[acme].reserve")
      .expectWaiting("sellers[acme].reserve")
      .advance("1d")
      .expectDeadLetter({ step: "sellers[acme].reserve" })
      .resolve("done")
      .expectRefusal("invalid")
      .retry("sellers[acme].reserve")
      .expectUndos("sellers[acme].reserve")
      .expectStuck("sellers[bolt].reserve")
      .resolve("done")
      .expectCompensated());

  test("keeps to its cap, 16 by default", async () => {
    const sellers = Array.from({ length: 40 }, (_, index) => index);
    for (const [concurrency, cap] of [
      [undefined, 16],
      [3, 3],
    ]) {
      const chain = play(market({ concurrency }), { sellers });
      for (let index = 0; index < cap; index++) chain.expectRun(`sellers[${index}].reserve`);
      chain
        .expectNoCommand()
        .done()
        .expectRun(`sellers[${cap - 1}].confirm`)
        .expectNoCommand()
        .done();
      await chain.expectRun(`sellers[${cap}].reserve`).expectNoCommand();
    }
  });

  test("keeps odd keys apart", () =>
    play(market(), { sellers: ["a].confirm", "a%5D.confirm", "[*. ş"] })
      .expectRun("sellers[a%5D.confirm].reserve")
      .expectRun("sellers[a%255D.confirm].reserve")
      .expectRun("sellers[[*. ş].reserve")
      .rejected("soldOut", { title: 1 })
      .expectRefusal("invalid"));

  test.each([
    [["a", "b", "a"], /item 2 has the key of an earlier item/],
    [[7, "7"], /item 1 has the key/],
    [[{}], /key must be a string/],
    ["acme", /needs a list/],
    [Array.from({ length: 1001 }, (_, index) => `s${index}`), /up to 1000 items/],
  ])("refuses bad items before it sends anything (%#)", (sellers, reason) =>
    play(market(), { sellers }).expectDeadLetter().expectStuck("sellers", reason),
  );

  test("nests, with the outer item's results in sight", async () => {
    const nested = begin()
      .each(
        "sellers",
        () => [["x"]],
        (seller) =>
          seller.check("open", shop.ask, none).each(
            "lines",
            ({ item }) => item,
            (line) =>
              line
                .waitFor("packed", Any, { timeout: "1h" })
                .check("weigh", shop.ask, ({ item, results }) => ({ item, results })),
          ),
      )
      .returns(({ results }) => results);
    const { answer } = await play(nested)
      .signal("sellers[0].lines[0].packed", { box: 1 })
      .expectRun("sellers[0].open")
      .done()
      .expectRun("sellers[0].lines[0].weigh", { item: "x", results: { open: {}, packed: { box: 1 } } })
      .done({ kg: 2 });
    expect(answer.output).toEqual({ sellers: [{ open: {}, lines: [{ packed: { box: 1 }, weigh: { kg: 2 } }] }] });
  });

  test("may use a step's name again in another each, as the types allow", () => {
    const item = (steps) => steps.check("ask", shop.ask, none);
    const twice = begin()
      .each("first", () => [1], item)
      .each("second", () => [1], item)
      .check("ask", shop.ask, none);
    return play(twice.returns()).expectRun("first[0].ask").done().expectRun("second[0].ask").done().expectRun("ask");
  });
});
