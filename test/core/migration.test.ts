import { setImmediate as nextTurn } from "node:timers/promises";
import { contract, saga } from "skald-sagas";
import { scenario } from "skald-sagas/testing";
import { describe, expect, onTestFinished, test } from "vitest";
import { z } from "zod";
import { Any, begin, failureOf, none, paid, play, shop } from "./shop.js";

const second = (options = {}) => begin({ version: 2, ...options });
const held = (steps) => steps.compensable("a", shop.hold, none);
const napping = (steps) => held(steps).sleep("nap", "30d");
const first = napping(begin()).pivot("pay", shop.pay, none).returns();
const asleep = (definition = first, input = {}) => play(definition, input).expectRun("a").done().expectWaiting("nap");
const gaining = napping(second()).compensable("b", shop.hold, none).pivot("pay", shop.pay, none).returns();

/** The reason that the saga stays where it is. */
async function refusal(chain, target) {
  const { message } = await failureOf(chain.migrate(target.returns()));
  return /refused that as conflict: version 2 (.*)/.exec(message)?.[1] ?? message;
}

describe("a saga moves", () => {
  test("and gains a step ahead, with its sleep as it was and its undos whole", () =>
    asleep()
      .advance("20d")
      .migrate(gaining)
      .migrate(gaining)
      .restart({ sagas: [gaining] })
      .advance("10d")
      .expectRun("b")
      .done()
      .expectRun("pay")
      .rejected("declined")
      .expectUndos("b", "a")
      .expectCompensated());

  test("when it is held without its old code, and goes on at once", async () => {
    const { answer, history } = await play(first)
      .expectRun("a")
      .restart({ sagas: [gaining] })
      .expectDeadLetter()
      .migrate(gaining)
      .done()
      .expectWaiting("nap");
    expect(answer).toMatchObject({ version: 2, status: "running" });
    await scenario.fromHistory(gaining, history).advance("30d").expectRun("b");
  });

  test("while it compensates", () =>
    asleep().cancel().expectUndo("a").migrate(gaining).done().expectCompensated({ code: "cancelled" }));

  test("and its pivot gains a fallback while it is in flight", () => {
    const paying = (steps, names) =>
      steps
        .firstOf("pay", (group) => names.reduce((sofar, name) => sofar.pivot(name, shop.pay, none), group))
        .returns();
    return play(paying(begin(), ["x", "y"]))
      .expectRun("pay.x")
      .rejected("declined")
      .expectRun("pay.y")
      .migrate(paying(second(), ["x", "y", "z"]))
      .rejected("declined")
      .expectRun("pay.z")
      .done(paid)
      .expectCompleted();
  });

  test("and takes the new deadline, counted from its start", async () => {
    const due = (head) => napping(head).returns();
    await asleep(due(begin({ deadline: "2d" })))
      .advance("1d")
      .migrate(due(second({ deadline: "5d" })))
      .advance("95h")
      .expectWaiting("nap")
      .advance("1h")
      .expectDeadLetter({ cause: "timedOut" });
    await asleep(due(begin({ deadline: "2d" })))
      .migrate(due(second()))
      .advance("30d")
      .expectCompleted();
    expect(await refusal(asleep().advance("3d"), napping(second({ deadline: "2d" })))).toContain(
      "deadline that has passed",
    );
  });

  test("but not once it has ended", () => asleep().cancel().expectUndos("a").migrate(gaining).expectRefusal("tooLate"));
});

describe("a saga stays, for a version that", () => {
  test.each([
    ["has b before nap, which the saga has begun", held(second()).check("b", shop.ask, none).sleep("nap", 1)],
    ["lacks a where the saga has begun it", second().sleep("nap", 1)],
    ["lacks nap where the saga has begun it", held(second())],
    [
      "makes a a pivot step, and the saga began it as a compensable step",
      second().pivot("a", shop.hold, none).sleep("nap", 1),
    ],
    ["has other undo-only steps", napping(second().undoOnly("order", shop.tell, none))],
    ["has the queue order, in which the saga has no place", napping(second({ queue: { key: () => 1 } }))],
    [
      "sends depot.hold at a, and the saga has shop.hold there",
      second()
        .compensable("a", contract("depot", { hold: { input: Any, output: Any, undoable: true } }).hold, none)
        .sleep("nap", 1),
    ],
  ])("%s", async (reason, target) => {
    expect(await refusal(asleep(), target)).toBe(reason);
  });

  test("and it then goes on as it would have", () =>
    asleep().migrate(held(second()).returns()).expectRefusal("conflict").advance("30d").expectRun("pay"));

  test("counts on a result that the saga went on without", async () => {
    const optional = (options) => begin().compensable("a", shop.hold, none, options).sleep("nap", 1).returns();
    expect(await refusal(play(optional({ when: () => false })), napping(second()))).toContain("always runs a");
    const rejected = play(optional({ accept: ["no"] }))
      .expectRun("a")
      .rejected("no");
    expect(await refusal(rejected, napping(second()))).toContain("needs a result of a");
  });

  test("gives it another key", async () => {
    const queued = (head) => napping(head).returns();
    const waiting = () => asleep(queued(begin({ queue: { key: ({ input }) => input.x } })), { x: 1, y: 2 });
    expect(await refusal(waiting(), napping(second({ queue: { key: ({ input }) => input.y } })))).toContain(
      "another key",
    );
    await waiting().migrate(queued(second({ queue: { key: ({ input }) => input.x } })));
  });

  test.each([
    ["gives the same key", async () => 1],
    ["throws", ({ input }) => Promise.reject(new Error(input.secret))],
  ])("has an async key that %s, and no rejection is left unhandled", async (_, key) => {
    const unhandled = [];
    const note = (error) => unhandled.push(error);
    process.on("unhandledRejection", note);
    onTestFinished(() => void process.off("unhandledRejection", note));
    const waiting = asleep(napping(begin({ queue: { key: () => 1 } })).returns(), { secret: "4111" });
    expect(await refusal(waiting, napping(second({ queue: { key } })))).toBe(
      "gives the saga no key in the queue order: its key throws, is async or is no valid id",
    );
    await nextTurn();
    expect(unhandled).toEqual([]);
  });

  test("has a queue, even if the saga is stuck before its first step, unless it has yet to begin", async () => {
    const queued = () => napping(second({ queue: { key: () => 1 } }));
    const broken = begin()
      .compensable("a", shop.hold, ({ input }) => input.absent.field)
      .returns();
    expect(await refusal(play(broken).expectDeadLetter(), queued())).toContain("in which the saga has no place");
    await scenario(first, { input: {}, delay: "1d" }).migrate(queued().returns()).advance("1d").expectRun("a");
  });

  test("gives a step to a finished child that had only undo-only ones", async () => {
    const child = saga("child", { version: 1, input: Any }).undoOnly("close", shop.tell, none);
    const parent = (head, steps) => napping(head.saga("child", steps.returns(), none));
    expect(await refusal(asleep(parent(begin(), child).returns()), parent(second(), held(child)))).toBe(
      "adds child.a to a part that the saga has finished",
    );
  });

  test("would lose a signal that came early", async () => {
    const approved = (steps) => steps.waitFor("ok", Any, { timeout: "1d" });
    const early = () => asleep(approved(napping(begin())).returns()).signal("ok", {});
    expect(await refusal(early(), napping(second()))).toBe("does not wait for ok, whose signal has come already");
    await early()
      .migrate(approved(napping(second()).sleep("more", "1d")).returns())
      .advance("31d")
      .expectCompleted();
  });

  test("adds a step to an item or a group that is past it", async () => {
    const more = (steps) => held(steps).compensable("b", shop.hold, none);
    const lines = (head, steps) => head.each("lines", () => [1, 2], steps);
    const begun = () => play(lines(begin(), held).returns()).expectRun("lines[0].a").expectRun("lines[1].a");
    await begun().migrate(lines(second(), more).returns()).done().expectRun("lines[1].b");
    expect(await refusal(begun().done(), lines(second(), more))).toBe(
      "adds lines.b to a part that the saga has finished",
    );
    expect(await refusal(play(begin().parallel(held).returns()), second().parallel(more))).toContain(
      "adds b to a parallel",
    );
  });
});

describe("stored data", () => {
  const cents = z.number().transform((euros) => euros * 100);
  const day = () => z.iso.datetime().transform((text) => new Date(text));
  const reading = (input) => napping(second({ input: z.object(input) }));

  test.each([
    [{ n: z.number(), coupon: z.string() }, "needs input.coupon"],
    [{ n: z.number(), coupon: z.string().default("none") }, "needs input.coupon"],
    [{ n: z.string() }, "refuses the saga's input.n"],
    [{ n: cents }, "may read input.n otherwise"],
    [{ n: z.number().refine(async () => false) }, "refuses the saga's input.n"],
  ])("an input that the new schema would not have given keeps a saga back: %#", async (fields, reason) => {
    expect(await refusal(asleep(first, { n: 1 }), reading(fields))).toContain(reason);
  });

  test("optional and dropped fields, transforms and random defaults do not", () => {
    const kept = () => ({ n: cents, key: z.string().default(() => String(Math.random())) });
    return asleep(napping(begin({ input: z.object({ ...kept(), old: z.int() }) })).returns(), { n: 1, old: 1 }).migrate(
      reading({ ...kept(), coupon: z.string().optional() }).returns(),
    );
  });

  test("a schema that now makes an object of a stored value keeps a saga back, and one that always did does not", async () => {
    const linked = () => ({ link: z.string().transform((text) => new URL(text)) });
    const input = { link: "https://example.com/" };
    expect(await refusal(asleep(first, input), reading(linked()))).toContain("may read input.link otherwise");
    await asleep(napping(begin({ input: z.object(linked()) })).returns(), input).migrate(reading(linked()).returns());
  });

  const quoting = (head, fields) =>
    head.check("a", contract("shop", { quote: { input: Any, output: z.object(fields) } }).quote, none).sleep("nap", 1);
  const quoted = () =>
    play(quoting(begin(), { price: cents, at: day(), n: z.int() }).returns())
      .expectRun("a")
      .done({ price: 2, at: "2030-01-01T00:00:00Z", n: 2 });

  test("a list of amounts is recognised by its one sample", () => {
    const lines = () => ({ lines: z.array(z.object({ price: z.number().transform((euros) => euros * 100) })) });
    return play(quoting(begin(), lines()).returns())
      .expectRun("a")
      .done({ lines: [{ price: 0 }, { price: 2 }, { price: 3 }] })
      .migrate(quoting(second(), lines()).returns());
  });

  test("and so is a map of more amounts than are sampled, which excuses no other field", async () => {
    const fields = (fee = z.number()) => ({ prices: z.record(z.string(), cents), fee });
    const prices = Object.fromEntries(Array.from({ length: 70 }, (_, index) => [`k${index}`, index + 1]));
    const priced = () => play(quoting(begin(), fields()).returns()).expectRun("a").done({ prices, fee: 7.5 });
    await priced().migrate(quoting(second(), fields()).returns());
    expect(await refusal(priced(), quoting(second(), fields(cents)))).toContain("may read output.fee");
  });

  test("and so is a map whose entries have several amounts each", () => {
    const fields = () => ({ rates: z.record(z.string(), z.object({ a: cents, b: cents, c: cents, d: cents })) });
    const entry = (n) => [`k${n}`, { a: n + 0.125, b: n + 0.25, c: n + 0.5, d: n + 0.75 }];
    return play(quoting(begin(), fields()).returns())
      .expectRun("a")
      .done({ rates: Object.fromEntries(Array.from({ length: 20 }, (_, n) => entry(n))) })
      .migrate(quoting(second(), fields()).returns());
  });

  test("an output that went through transforms is recognised", () =>
    quoted().migrate(quoting(second(), { price: cents, at: day(), n: z.int() }).returns()));

  test.each([
    [{ price: cents, invoice: z.string() }, "needs output.invoice of a"],
    [{ price: z.number() }, "may read output.price of a otherwise"],
    [{ price: cents, n: cents }, "may read output.n of a otherwise"],
    [{ price: cents, n: z.coerce.string() }, "may read output.n of a otherwise"],
  ])("an output that lacks a field or has another unit keeps a saga back: %#", async (fields, reason) => {
    expect(await refusal(quoted(), quoting(second(), fields))).toContain(reason);
  });
});
