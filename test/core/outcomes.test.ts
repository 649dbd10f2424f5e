// What each answer, or the lack of one, means for each kind of op.

import { contract } from "skald-sagas";
import { describe, expect, test } from "vitest";
import { z } from "zod";
import { Any, atB, atPay, atShip, begin, none, paid, play, shop } from "./shop.js";

const settling = () =>
  atPay().advance("2m").expectDeadLetter({ cause: "timedOut", next: "settling" }).expectSettle("pay");
const undoingB = () => atPay().rejected("declined").expectUndo("b");

test("steps run in order, each on the results before it", () => atShip().done().expectCompleted(paid));

describe("a compensable step", () => {
  test("that is rejected is not undone, but the earlier ones are", () =>
    atB()
      .rejected("soldOut", { title: "Dune" })
      .expectUndos("a")
      .expectCompensated({ step: "b", code: "soldOut", data: { title: "Dune" } }));

  test("that stays unknown is undone too, after a dead letter", () =>
    atB()
      .failed("disk full")
      .advance(119_999)
      .expectWaiting("b")
      .advance(1)
      .expectDeadLetter({
        step: "b",
        next: "compensating",
        message: "shop.hold gave no verdict on run within 2m: the participant asked for a retry",
      })
      .expectUndos("b", "a")
      .expectCompensated({ step: "b", code: "timedOut" }));

  test("may be rejected with a code that the saga does not know", () =>
    atB().rejected("newer").expectUndos("a").expectCompensated({ code: "newer" }));

  test("answered with fenced is stuck, and can still be cancelled", () =>
    atB()
      .fenced()
      .expectDeadLetter({ cause: "error" })
      .expectStuck("b", /fenced/)
      .cancel()
      .expectUndos("b", "a"));
});

describe("the pivot", () => {
  test("rejected, undoes the earlier steps in reverse", () =>
    atPay().rejected("declined").expectUndos("b", "a").expectCompensated({ step: "pay", code: "declined" }));

  test("unknown, is settled while the saga stays running", async () => {
    expect((await settling().expectNoCommand()).answer.status).toBe("running");
  });

  test("settled as done goes forward", () => settling().done(paid).expectRun("ship", paid).done().expectCompleted());

  test("settled as rejected compensates with that code", () =>
    settling().rejected("declined").expectUndos("b", "a").expectCompensated({ code: "declined" }));

  test("settled as fenced compensates as timed out", () =>
    settling().fenced().expectUndos("b", "a").expectCompensated({ step: "pay", code: "timedOut" }));

  test("has its settle answered by its own late reply", () =>
    settling()
      .replyTo("pay", "run")
      .done(paid)
      .expectRun("ship")
      .replyTo("pay", "settle")
      .fenced()
      .expectWaiting("ship"));

  test("is stuck if its settle stays unknown, and never guessed", () =>
    settling()
      .advance("1d")
      .expectDeadLetter({ cause: "settleFailed", next: "operator" })
      .advance("400d")
      .expectStuck("pay"));

  test("is stuck if its run is answered with fenced", () => atPay().fenced().expectDeadLetter().expectStuck("pay"));
});

describe("a retryable step", () => {
  test("that is rejected is stuck, with one dead letter and no undo", () =>
    atShip()
      .rejected("no")
      .rejected("no")
      .expectDeadLetter({ cause: "rejected", next: "operator" })
      .expectStuck("ship"));

  test("outlasts the step timeout, and is stuck after retryFor", () =>
    atShip()
      .advance("23h")
      .expectWaiting("ship")
      .advance("1h")
      .expectDeadLetter({ cause: "timedOut" })
      .expectStuck("ship"));

  test("is the point of no return if there is no pivot", () =>
    play(begin().compensable("a", shop.hold, none).retryable("ship", shop.tell, none).returns())
      .expectRun("a")
      .done()
      .expectRun("ship")
      .cancel()
      .expectRefusal("tooLate")
      .advance("1d")
      .expectDeadLetter()
      .expectStuck("ship"));
});

describe("an undo", () => {
  test.each([
    ["is rejected", (chain) => chain.rejected("no")],
    ["is answered with fenced", (chain) => chain.fenced()],
    ["stays unknown", (chain) => chain.advance("1d")],
    ["stays pending", (chain) => chain.pending().advance("1d")],
  ])("that %s is stuck, and earlier undos wait for its late reply", (_, go) =>
    go(undoingB())
      .expectDeadLetter({ cause: "undoFailed" })
      .expectStuck("b")
      .done()
      .expectUndos("a")
      .expectCompensated(),
  );

  test("is not answered by the late reply to its run", () =>
    atB().cancel().expectUndo("b").replyTo("b", "run").done().rejected("no").expectWaiting("b"));

  test("keeps the first cause as the failure", () =>
    undoingB().cancel().done().expectUndos("a").expectCompensated({ code: "declined" }));
});

describe("a reply", () => {
  test("that fails its schema is unknown, and a good one may follow", () =>
    atPay().done({ paymentId: 7 }).expectRefusal("invalid").expectWaiting("pay").done(paid).expectRun("ship"));

  test("whose rejection data fails its schema is unknown", () =>
    atB().rejected("soldOut", { title: 1 }).expectRefusal("invalid").expectWaiting("b"));

  test("that is repeated or contradicts the first changes nothing", () =>
    atShip()
      .replyTo("pay")
      .done({ paymentId: "other" })
      .rejected("declined")
      .replyTo("ship")
      .done()
      .expectCompleted(paid));

  test.each([
    ["z.void()", z.void(), undefined],
    ["an optional map", z.object({ n: z.number() }).optional(), undefined],
    ["a default", z.object({ n: z.number().optional() }).default({ n: 1 }), { n: 1 }],
    ["a map", z.object({}), {}],
    ["an asynchronous map", z.object({}).refine(async () => true), {}],
  ])("without a payload suits %s", async (_, schema, parsed) => {
    const { go } = contract("quiet", { go: { input: Any, output: schema, rejects: { no: schema } } });
    const quiet = begin()
      .check("go", go, none)
      .returns(({ results }) => ({ got: results.go }));
    await play(quiet).expectRun("go").done().expectCompleted({ got: parsed });
    await play(quiet).expectRun("go").rejected("no").expectCompensated({ data: parsed });
  });
});

test("a step's own times replace the engine's", async () => {
  const timed = begin()
    .compensable("a", shop.hold, none, { retryFor: "3s" })
    .pivot("pay", shop.pay, none, { timeout: "1s", retryFor: "2s" })
    .returns();
  const { history } = await play(timed)
    .expectRun("a")
    .done()
    .expectRun("pay")
    .advance("1h")
    .expectSettle("pay")
    .fenced()
    .advance("1h");
  const times = history.filter(({ type }) => type === "letterRaised").map(({ at }) => at - history[0].at);
  expect(times).toEqual([1000, 3000, 3_603_000]);
});
