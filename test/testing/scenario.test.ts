import { scenario } from "skald-sagas/testing";
import { expect, test } from "vitest";
import { z } from "zod";
import { atB, atPay, atShip, begin, failureOf, none, order, paid, play, shop } from "../core/shop.js";

const declined = () => atPay().rejected("declined");

test("a conversation reads from start to end, and gives its answer and story", async () => {
  const { answer, story } = await scenario(order, { id: "o-7", input: { n: 1 } })
    .expectRun("a", { id: "o-7" })
    .done({ held: 2 })
    .restart()
    .expectRun("b", { after: { held: 2 } })
    .advance("2m")
    .expectDeadLetter({ step: "b" })
    .expectUndos("b", "a")
    .expectCompensated({ code: "timedOut" });
  expect(answer).toMatchObject({ id: "o-7", status: "compensated" });
  expect(story.split("\n")).toEqual([
    '  0s  started with {"n":1}',
    '      run a: shop.hold {"id":"o-7"}',
    '      a is done {"held":2}',
    '      run b: shop.hold {"after":{"held":2}}',
    "      the engine restarts",
    "  2m  dead letter (timedOut, next: compensating): shop.hold gave no verdict on run within 2m",
    "      compensating: timedOut at b",
    "      undo b",
    "      b is undone",
    "      undo a",
    "      a is undone",
    "      compensated",
  ]);
});

test.each([
  ["expected run b, but the saga sent run a", () => play(order).expectRun("b")],
  ["expected run pay, but the saga sent nothing, and is running at b", () => atB().expectRun("pay")],
  ["the input of a differs", () => play(order).expectRun("a", { id: "other" })],
  ["expected undo a, but the saga sent undo b", () => declined().expectUndos("a", "b")],
  ["expected no further undo, but the saga sent undo a", () => declined().expectUndos("b")],
  ["expected settle pay, but the saga sent undo b", () => declined().expectSettle("pay")],
  ["expected no further command, but the saga sent run a", () => play(order).expectNoCommand()],
  ["expected the saga to be completed, but it is compensating at b", () => declined().expectCompleted()],
  ["the saga's output differs", () => atShip().done().expectCompleted({ paymentId: "other" })],
  ["the saga's failure differs", () => declined().expectUndos("b", "a").expectCompensated({ code: "no" })],
  ["expected no further dead letter", () => atB().advance("2m").expectUndos("b", "a").expectCompensated()],
  ["expected a dead letter, but there is no new one", () => declined().expectDeadLetter()],
  ["the dead letter differs", () => atB().advance("2m").expectDeadLetter({ next: "operator" })],
  ["the stuck step differs", () => atShip().advance("1d").expectDeadLetter().expectStuck("pay")],
  ["expected a reason like /full/", () => atShip().advance("1d").expectDeadLetter().expectStuck("ship", /full/)],
  ["expected the saga to wait at a, but it waits at b", () => atB().expectWaiting("a")],
  ["what the saga exposes differs", () => atB().expectExposed({ a: 1 })],
  ["refused that as tooLate", () => atShip().cancel()],
  ["refused that as invalid: output.paymentId", () => atPay().done({}).expectRun("ship")],
  ["expected a refusal as tooLate, but got none", () => atB().cancel().expectRefusal("tooLate")],
  ["expected a refusal as tooLate, but got conflict", () => atB().retry().expectRefusal("tooLate")],
  ["there is no command to answer", () => play(order).done()],
  ["cannot answer undo a before it has been expected", () => atB().replyTo("a", "undo")],
  ["output.when is a Map", () => atB().done({ when: new Map() })],
  ["must be a duration", () => atB().advance("soon")],
])("a scenario fails with: %s", async (message, chain) => {
  const error = await failureOf(chain());
  expect(error.message).toContain(message);
  expect(error.message).toContain("The story so far:\n  0s  started with {}");
});

test("a failure points to the test's line, and later lines do not run", async () => {
  const error = await failureOf(play(order).expectRun("b").expectRun("c"));
  expect(error.message).toMatch(/^expected run b/);
  expect(error.stack.split("\n").find((line) => line.startsWith("    at "))).toContain("scenario.test.ts");
});

test("a command in flight may be expected again after a restart, but need not be", async () => {
  await atB().restart().expectRun("b").done().expectRun("pay");
  await atB().restart().done().expectRun("pay");
  await atB().restart().cancel().expectUndos("b", "a").expectCompensated();
});

test("the engine's time limits can be set", async () => {
  await scenario(order, { input: {}, stepTimeout: "5s", retryFor: "1m" })
    .expectRun("a")
    .advance("5s")
    .expectDeadLetter()
    .expectUndo("a")
    .advance("1m")
    .expectDeadLetter()
    .expectStuck("a");
});

test("asynchronous schemas are awaited", async () => {
  const input = z.object({ n: z.number() }).refine(async ({ n }) => n > 0, "too few");
  const slow = begin({ input }).pivot("pay", shop.pay, none).returns();
  await play(slow, { n: 1 }).expectRun("pay").done(paid).expectCompleted();
  expect((await failureOf(play(slow, { n: 0 }))).message).toBe("input: too few");
});

test("an unfinished definition is refused", () => {
  expect(() => play(begin())).toThrow("ended with .returns()");
});
