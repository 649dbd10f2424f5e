// What saga code gets from a schema, and what it may pass on to the next one.
import { randomUUID } from "node:crypto";
import { describe, expect, test } from "vitest";
import { z } from "zod";
import { fullAnswerOf } from "../../src/core/answer.js";
import { defaultLimits } from "../../src/core/decision.js";
import { keyQueueOf } from "../../src/core/key-queue.js";
import { contract, implement, memory, saga } from "../../src/index.js";
import { SimulatedSaga } from "../../src/testing/simulated-saga.js";
import { Story } from "../../src/testing/story.js";
import { message } from "../participants/fixtures.js";
import { Decimal, decimal, eurosToCents } from "../support/money.js";

const Any = z.any();
const command = (input, output = Any) => contract("shop", { act: { input, output, undoable: true } }).act;
const begin = (input) => saga("order", { version: 1, input });
const passOn = ({ input }) => input;

async function started(definition, input) {
  const run = new SimulatedSaga(definition, "o1", defaultLimits, new Story());
  await run.start(input, "run");
  return run;
}

/** Replays the journal's bytes before each input, and answers each command with `output`. */
async function finish(run, output = {}) {
  const sent = [];
  const restart = async () => {
    run.restart();
    await run.feed({ type: "woke" });
  };
  for (await restart(); run.sends.length > 0; await restart()) {
    const [{ task, op }] = run.sends;
    sent.push(task.input);
    await run.feed({ type: "replied", key: task.key, op, reply: { outcome: "done", output } });
  }
  return { ...fullAnswerOf(run.state), sent };
}

const play = async (definition, input, output?) => finish(await started(definition, input), output);

describe("a schema may parse into anything", () => {
  const slow = (schema) => schema.refine(async () => true);

  test.each([
    ["synchronous", (schema) => schema],
    ["asynchronous", slow],
  ])("in an input, a signal and an output, if it is %s", async (_, wrap) => {
    const Price = wrap(z.object({ price: decimal, tags: z.array(z.string()).transform((tags) => new Set(tags)) }));
    const definition = begin(Price)
      .check("quote", command(Any, Price), () => ({}), { expose: ({ tags }) => tags.has("b") })
      .waitFor("tip", Price, { timeout: "1d" })
      .check("last", command(Any), () => ({}))
      .returns(({ input, results }) => input.price.plus(results.quote.price).plus(results.tip.price).toJSON());
    const run = await started(definition, { price: "1.5", tags: [] });
    await run.feed({ type: "signal", name: "tip", signalId: "s", data: { price: "0.25", tags: [] } });
    expect(await finish(run, { price: "10", tags: ["b"] })).toMatchObject({
      output: "11.75",
      exposed: { quote: true },
    });
  });

  test.each([
    ["synchronous", (schema) => schema],
    ["asynchronous", slow],
  ])("and code that changes it leaves nothing that a restart would lose, if it is %s", async (_, wrap) => {
    const definition = begin(wrap(z.array(z.string()).transform((tags) => new Set(tags))))
      .check("first", command(Any), ({ input }) => input.add("b").size)
      .check("second", command(Any), ({ input }) => input.add("c").size)
      .returns(({ input }) => [...input]);
    const run = await started(definition, ["a"]);
    while (run.sends.length > 0) {
      const [{ task, op }] = run.sends;
      await run.feed({ type: "replied", key: task.key, op, reply: { outcome: "done", output: {} } });
    }
    expect([fullAnswerOf(run.state).output, (await play(definition, ["a"])).output]).toEqual([["a"], ["a"]]);
  });

  test("in the items of each, and in what a child saga takes and returns", async () => {
    const child = saga("double", { version: 1, input: decimal })
      .check("wait", command(Any), () => ({}))
      .returns(({ input }) => ({ twice: input.plus(input) }));
    const definition = begin(z.array(z.object({ price: decimal })))
      .each("lines", passOn, (line) => line.saga("kid", child, ({ item }) => item.price.toJSON()), {
        key: ({ price }) => price.toJSON(),
        concurrency: 1,
      })
      .returns(({ results }) => results.lines.map(({ kid }) => kid.twice.plus(new Decimal("1")).toJSON()));
    expect((await play(definition, [{ price: "1" }, { price: "2" }])).output).toEqual(["3.00", "5.00"]);
  });

  test("and a random default beside it is made once", async () => {
    const definition = begin(z.object({ price: decimal, ref: z.string().default(() => randomUUID()) }))
      .check("a", command(Any), ({ input }) => input.ref)
      .check("b", command(Any), ({ input }) => input.ref)
      .returns();
    const { sent } = await play(definition, { price: "1" });
    expect(sent).toEqual([expect.stringMatching(/^[\da-f-]{36}$/), sent[0]]);
  });

  class Ref {
    constructor(readonly text: string) {}
  }
  const random = z.string().default(() => randomUUID());
  const twoReads = (schema, read) =>
    begin(schema).check("a", command(Any), read).check("b", command(Any), read).returns();

  test.each([
    ["a URL", z.object({ ref: random.transform((id) => new URL(`urn:${id.replace("urn:", "")}`)) }), (ref) => ref.href],
    ["a wrapper", z.object({ ref: random.transform((id) => new Ref(id)) }), (ref) => ref.text],
    ["an asynchronous wrapper", slow(z.object({ ref: random.transform((id) => new Ref(id)) })), (ref) => ref.text],
    ["a field", z.object({ text: random }).transform(({ text }) => ({ ref: new Ref(text) })), undefined],
    ["a whole", z.object({ ref: random }).transform((all) => Object.assign(new Ref(""), all)), (ref) => ref],
  ])("and a random default inside it never has two values, as %s", async (_, schema, textOf) => {
    const { sent, status, reason } = await play(
      twoReads(schema, ({ input }) => (textOf ? textOf(input.ref) : input.ref.text)),
      {},
    );
    if (textOf) expect([status, sent]).toEqual(["completed", [expect.stringMatching(/[\da-f-]{36}$/), sent[0]]]);
    else expect([sent, reason]).toEqual([[], expect.stringContaining("makes another each time")]);
  });

  class Day {
    constructor(readonly at: Date) {}
    toJSON() {
      return this.at.toISOString();
    }
  }
  const toDay = (time) => new Day(new Date(time));

  test.each([
    ["a date", (now) => z.date().default(now).transform(toDay)],
    [
      "a number",
      (now) =>
        z
          .number()
          .default(() => now().getTime())
          .transform(toDay),
    ],
    [
      "an instance",
      (now) =>
        z
          .date()
          .transform(toDay)
          .default(() => toDay(now())),
    ],
  ])("and a default from the clock stays as it was, as %s", async (_, timeFrom) => {
    let now = 1000;
    const schema = z.object({ day: timeFrom(() => new Date(now)) });
    const run = await started(
      twoReads(schema, ({ input }) => input.day.at.getTime()),
      {},
    );
    now = 2000;
    expect((await finish(run)).sent).toEqual([1000, 1000]);
  });

  test("and so does one in a field beside others", async () => {
    class Stamp {
      readonly zone = "UTC";
      constructor(readonly at: number) {}
    }
    let now = 1000;
    const at = z.number().default(() => now);
    const schema = z.object({ stamp: at.transform((time) => new Stamp(time)) });
    const run = await started(
      twoReads(schema, ({ input }) => input.stamp.at),
      {},
    );
    now = 2000;
    expect((await finish(run)).sent).toEqual([1000, 1000]);
  });

  test.each([
    ["a plain value", z.string().default("5").transform(Number)],
    [
      "an instance",
      z
        .number()
        .default(5)
        .transform((count) => new Set([count])),
    ],
  ])("and so does one beside a default that becomes %s which the schema would not take", async (_, other) => {
    let now = 1000;
    const day = z.date().default(() => new Date(now));
    const run = await started(
      twoReads(z.object({ days: z.array(z.object({ day: day.transform(toDay), other })) }), ({ input }) =>
        input.days[1].day.at.getTime(),
      ),
      { days: [{ day: new Date(1) }, {}] },
    );
    now = 2000;
    expect((await finish(run)).sent).toEqual([1000, 1000]);
  });

  test("and an iterator is not used up before saga code reads it", async () => {
    const schema = z.array(z.number()).transform((list) => list.values());
    expect(
      (
        await play(
          twoReads(schema, ({ input }) => [...input]),
          [7],
        )
      ).sent,
    ).toEqual([[7], [7]]);
  });

  test("and an undo gets the one that its run saw", async () => {
    const input = z.object({ ref: random.transform((id) => new Ref(id)) });
    const seen = [];
    const note = ({ input }) => void seen.push(input.ref.text);
    const participant = implement(contract("shop", { act: { input, output: Any, undoable: true } }), memory(), {
      act: { run: note, undo: note },
    });
    for (const op of ["run", "undo"]) await participant.handle("act", message(op, "k", { input: {} }));
    expect(seen).toEqual([expect.any(String), seen[0]]);
  });

  test("but a child saga cannot return another each time", async () => {
    const child = saga("mint", { version: 1, input: Any })
      .check("wait", command(Any), () => ({}))
      .returns(() => new Ref(randomUUID()));
    const definition = begin(Any)
      .saga("kid", child, passOn)
      .check("a", command(Any), ({ results }) => results.kid.text)
      .returns();
    expect(await play(definition, {})).toMatchObject({ status: "stuck", step: "a", sent: [{}] });
  });

  test.each([
    ["synchronous", (schema) => schema],
    ["asynchronous", slow],
  ])("and a queue's key reads it too, if it is %s", async (_, wrap) => {
    const input = wrap(z.object({ shop: z.string().transform((url) => new URL(url)) }));
    const queue = { key: ({ input }) => `shop-${input.shop.hostname}` };
    const definition = saga("order", { version: 1, input, queue }).sleep("nap", "1d").returns();
    const run = await started(definition, { shop: "https://acme.example/a" });
    expect(keyQueueOf(run.state)?.key).toBe("shop-acme.example");
    run.definition = saga("order", { version: 2, input, queue }).sleep("nap", "1d").returns();
    await run.feed({ type: "migrate", from: definition, to: run.definition, shared: [""] });
    expect(run.state.version).toBe(2);
  });

  test.each([
    ["survives a new required field", z.object({ price: decimal, vat: z.number() }), { output: "7.00" }],
    ["halts only the code that reads it", z.number().transform(BigInt), { status: "stuck", step: "returns" }],
  ])("and after a deploy it %s", async (_, today, outcome) => {
    const release = (output) =>
      begin(Any)
        .check("quote", command(Any, output), () => ({}))
        .check("b", command(Any), () => ({}))
        .check("c", command(Any), ({ results }) => results.b)
        .returns(({ results }) => results.quote.price.toJSON());
    const run = await started(release(z.object({ price: decimal })), {});
    const reply = { outcome: "done", output: { price: "7" } };
    await run.feed({ type: "replied", key: run.sends[0].task.key, op: "run", reply });
    run.definition = release(today);
    expect(await finish(run)).toMatchObject(outcome);
  });
});

describe("a transform is not applied twice", () => {
  const Order = z.object({ amount: eurosToCents });
  const charge = command(Order);
  const twice = { status: "stuck", reason: expect.stringContaining("would be transformed twice") };
  const shared = (schema) => begin(schema).pivot("pay", command(schema), passOn).returns();

  test.each([
    ["a shared schema", shared(Order), { amount: 12 }],
    [
      "a bound that its result breaks",
      shared(
        z.object({
          n: z
            .number()
            .max(5000)
            .transform((n) => n * 100),
        }),
      ),
      { n: 12 },
    ],
    ["a prefault", shared(z.object({ amount: eurosToCents.prefault(5) })), {}],
    ["a coercion", shared(z.coerce.number().transform((n) => n * 100)), "12"],
    ["a list that grows", shared(z.array(z.string()).transform((tags) => [...tags, "new"])), ["a"]],
    ["a list that is turned", shared(z.array(z.number()).transform((list) => list.toReversed())), [1, 2, 3]],
    ["a salted hash", shared(z.string().transform((text) => text + randomUUID())), "secret"],
    ["bigints", shared(z.bigint().transform((n) => n * 100n)), 12n],
    [
      "a sum, under another name",
      begin(z.object({ day: z.iso.date().transform((day) => new Date(day)), prices: z.array(eurosToCents) }))
        .pivot("pay", charge, ({ input }) => ({ amount: input.prices[0] + input.prices[1] }))
        .returns(),
      { day: "2026-03-01", prices: [1, 2] },
    ],
    [
      "a child saga",
      begin(Order).saga("kid", begin(Order).sleep("nap", 1).returns(), passOn).returns(),
      { amount: 12 },
    ],
    ["a child saga's own step", begin(Any).saga("kid", shared(Order), passOn).returns(), { amount: 12 }],
    [
      "each",
      begin(z.array(Order))
        .each("all", passOn, (line) => line.check("pay", charge, ({ item }) => item))
        .returns(),
      [{ amount: 0 }, { amount: 12 }],
    ],
  ])("with %s", async (_, definition, input) => {
    expect(await play(definition, input)).toMatchObject({ ...twice, sent: [] });
  });

  const toCents = (euros) => Math.round(Number(euros) * 100);
  const inBigints = z.number().transform((euros) => BigInt(toCents(euros)));
  const fromText = z.string().transform(toCents);
  const withFee = (cents) => cents + 499;
  test.each([
    ["a bigint that is cast back", inBigints, inBigints, 12, Number],
    ["a number that is written out again", fromText, fromText, "12", String],
    ["a bound that the first input breaks", eurosToCents, z.number().min(100).transform(toCents), 12, withFee],
    ["a bound that its result breaks too", eurosToCents, z.number().min(1500).transform(toCents), 12, withFee],
    ["an input of zero", eurosToCents, eurosToCents, 0, withFee],
    ["a zero as text", fromText, fromText, "0", (cents) => String(withFee(cents))],
  ])("to a computed value, with %s", async (_, ofSaga, ofCommand, a, compute) => {
    const definition = begin(z.object({ a: ofSaga, none: z.literal(0) }))
      .pivot("pay", command(z.object({ a: ofCommand })), ({ input }) => ({ a: compute(input.a) }))
      .returns();
    expect(await play(definition, { a, none: 0 })).toMatchObject({ ...twice, sent: [] });
  });

  test("and a mere change of type may be repeated", async () => {
    const Count = z.string().transform(Number);
    const definition = begin(Count)
      .pivot("pay", command(Count), ({ input }) => String(input + 1))
      .returns();
    expect(await play(definition, "12")).toMatchObject({ status: "completed", sent: ["13"] });
  });

  test.each(["12.34", "12.50", "12.00"])("and so may one that drops the zeros of %s", async (text) => {
    const Amount = z
      .string()
      .regex(/^\d+\.\d\d$/)
      .transform(Number);
    const definition = begin(Amount)
      .pivot("pay", command(Amount), ({ input }) => input.toFixed(2))
      .returns();
    expect(await play(definition, text)).toMatchObject({ status: "completed", sent: [text] });
  });

  test("to an output or a signal that is passed on", async () => {
    const pay = (builder) => builder.pivot("pay", charge, ({ results }) => results.quote).returns();
    const fromOutput = pay(begin(Any).check("quote", command(Any, Order), () => ({})));
    expect(await play(fromOutput, {}, { amount: 12 })).toMatchObject({ ...twice, sent: [{}] });
    const run = await started(pay(begin(Any).waitFor("quote", Order, { timeout: "1d" })), {});
    await run.feed({ type: "signal", name: "quote", signalId: "s", data: { amount: 12 } });
    expect(await finish(run)).toMatchObject({ ...twice, sent: [] });
  });

  test("to a field that only a later item of an each has", async () => {
    const Quote = z.object({ grams: z.number().transform((kg) => kg * 1000), amount: eurosToCents.optional() });
    const definition = begin(Any)
      .each(
        "items",
        () => [0, 1],
        (item) => item.check("quote", command(Any, Quote), () => ({})),
      )
      .pivot("pay", charge, ({ results }) => ({ amount: results.items[1].quote.amount }))
      .returns();
    const run = await started(definition, {});
    const [{ task }] = run.sends;
    await run.feed({ type: "replied", key: task.key, op: "run", reply: { outcome: "done", output: { grams: 2 } } });
    expect(await finish(run, { grams: 3, amount: 12 })).toMatchObject({ ...twice, sent: [{}] });
  });

  test("to a text that only a later item has, where the first has another", async () => {
    const prefixed = (prefix) =>
      z
        .string()
        .transform((text) => prefix + text)
        .optional();
    const Account = z.object({ ref: prefixed("ref-"), iban: prefixed("DE") });
    const definition = begin(Any)
      .each(
        "items",
        () => [0, 1],
        (item) => item.check("find", command(Any, Account), () => ({})),
      )
      .pivot("pay", command(Account), ({ results }) => results.items[1].find)
      .returns();
    const run = await started(definition, {});
    const [{ task }] = run.sends;
    await run.feed({ type: "replied", key: task.key, op: "run", reply: { outcome: "done", output: { ref: "x" } } });
    expect(await finish(run, { iban: "123" })).toMatchObject({
      status: "stuck",
      reason: expect.stringContaining("input.iban would be transformed twice"),
    });
  });

  test("to the second of two fields whose factors are close", async () => {
    const taxed = (rate) => z.number().transform((net) => Math.round(net * rate));
    const definition = begin(Any)
      .check("quote", command(Any, z.object({ a: taxed(1.19), b: taxed(1.21) })), () => ({}))
      .pivot("pay", command(z.object({ b: taxed(1.21) })), ({ results }) => ({ b: results.quote.b }))
      .returns();
    expect(await play(definition, {}, { a: 1000, b: 2000 })).toMatchObject({ status: "stuck", sent: [{}] });
  });

  test("and a schema that throws on a sample is not taken for asynchronous", async () => {
    const book = command(z.object({ cents: z.string().transform((text) => BigInt(text)) }));
    const definition = begin(Order).retryable("book", book, ({ input }) => ({ cents: String(input.amount) }));
    expect(await play(definition.returns(), { amount: 12.5 })).toMatchObject({
      status: "completed",
      sent: [{ cents: "1250" }],
    });
  });

  test("unseen, where the schema is asynchronous", async () => {
    const { reason, sent } = await play(shared(Order.refine(async () => true)), { amount: 12 });
    expect([reason, sent]).toEqual([expect.stringContaining("cannot be checked"), []]);
  });

  const Tidy = z.object({ email: z.string().trim().toLowerCase(), at: z.coerce.date(), n: z.number().default(1) });
  test.each([
    ["only the saga has it", Order, z.object({ amount: z.int() }), { amount: 12 }, { amount: 1200 }],
    ["only the command has it", Any, Order, { amount: 12 }, { amount: 12 }],
    [
      "the command has another",
      Order,
      z.object({ amount: z.number().transform((n) => -n) }),
      { amount: 1 },
      { amount: 100 },
    ],
    ["it leaves its result alone", Tidy, Tidy, { email: " A@b.c", at: 5 }, { email: "a@b.c", at: new Date(5), n: 1 }],
  ])("but is applied once if %s", async (_, ofSaga, ofCommand, input, sent) => {
    const definition = begin(ofSaga).pivot("pay", command(ofCommand), passOn).returns();
    expect(await play(definition, input)).toMatchObject({ status: "completed", sent: [sent] });
  });
});
