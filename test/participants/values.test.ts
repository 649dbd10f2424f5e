// What a handler is given, and what is told of its errors.

import { randomUUID } from "node:crypto";
import { type } from "arktype";
import * as v from "valibot";
import { expect, test } from "vitest";
import { z } from "zod";
import { contract, implement, memory, sqlite } from "../../src/index.js";
import { Decimal, decimal, eurosToCents } from "../support/money.js";
import { describeStores, openSqlite, sqliteDrivers } from "./backends.js";
import { message } from "./fixtures.js";

const Any = z.any();
const toCents = (euros) => euros * 100;

/** One deploy of a participant. Its run returns what it was sent, and `seen` lists what each hook got. */
function release(store, { input = Any, output = Any }, handler = {}) {
  const seen = [];
  const participant = implement(contract("shop", { take: { input, output, undoable: true } }), store, {
    take: {
      run({ input }) {
        seen.push(input);
        return { fee: 2 };
      },
      undo: ({ input, output }) => void seen.push(input, output),
      ...handler,
    },
  });
  const send = (op, input = null, key = "k") => participant.handle("take", message(op, key, { input }));
  return { seen, send };
}

const kinds = [
  ["a local", {}],
  ["an outside", { outside: true, keyLifetime: "1h" }],
];
const refused = (text) => ({ outcome: "retry", code: "invalid", message: expect.stringContaining(text) });

describeStores((open) => {
  test.each(kinds)("%s handler's row keeps dates, bigints and bytes", async (_, kind) => {
    const value = { at: new Date(5), n: 5n, raw: Buffer.from("hi"), own: { "$skald.bigint": "5" } };
    const { seen, send } = release((await open()).store, {}, { ...kind, run: ({ input }) => input });
    await send("run", value);
    expect(await send("run", value)).toStrictEqual({ outcome: "done", output: value });
    await send("undo");
    expect(seen).toStrictEqual([value, value]);
  });

  test.each(kinds)("%s undo gets what its run saw, whatever was deployed since", async (_, kind) => {
    const { store } = await open();
    const input = z.object({ amount: eurosToCents, price: decimal, ref: z.string().default(() => randomUUID()) });
    const before = release(store, { input, output: z.object({ fee: z.number().transform((fee) => fee + 198) }) }, kind);
    await before.send("run", { amount: 12, price: "3" });
    const today = { input: z.object({ amount: z.number(), price: decimal, row: z.string() }), output: z.string() };
    const after = release(store, today, kind);
    expect(await after.send("undo")).toEqual({ outcome: "done" });
    expect(after.seen).toEqual([{ amount: 1200, price: expect.any(Decimal), ref: before.seen[0].ref }, { fee: 200 }]);
    expect(after.seen[0].price.toJSON()).toBe("3.00");
  });
});

test("an undo is not given a Decimal that today's schema makes otherwise", async () => {
  const store = memory();
  await release(store, { input: decimal }).send("run", "3");
  const after = release(store, { input: z.string().transform((text) => new Decimal(`${text}00`)) });
  expect([await after.send("undo"), after.seen]).toEqual([refused("makes another from the same data"), []]);
});

test.each([
  ["a new required field", z.object({ amount: eurosToCents, seats: z.int(), row: z.string() }), 1200],
  ["a tighter bound", z.strictObject({ amount: eurosToCents, seats: z.int().max(1).optional() }), 1200],
  ["valibot", v.object({ amount: v.pipe(v.number(), v.transform(toCents)), row: v.string() }), 1200],
  ["arktype", type({ amount: type("number").pipe(toCents), row: "string" }), 1200],
  ["no transform", z.object({ amount: z.string() }), 12],
  ["a transform that now refuses it", z.object({ amount: z.number().max(1).pipe(eurosToCents) }), undefined],
])("an undo from a row of format 1, under a schema with %s", async (_, input, amount) => {
  const db = openSqlite(sqliteDrivers[0][1]);
  await release(sqlite(db), {}).send("run", { amount: 12, seats: 2 });
  db.exec("UPDATE skald_barrier SET seen = NULL");
  const { seen, send } = release(sqlite(db), { input });
  expect(await send("undo")).toEqual(amount ? { outcome: "done" } : refused("input.amount"));
  expect(seen).toEqual(amount ? [{ amount, seats: 2 }, { fee: 2 }] : []);
});

test.each([
  ["zod", z.object({ amount: eurosToCents })],
  ["valibot", v.object({ amount: v.pipe(v.number(), v.transform(toCents)) })],
  ["arktype", type({ amount: type("number").pipe(toCents) })],
])("a handler cannot put its input through a %s transform again, unless it converts it back", async (_, Order) => {
  const sendTo = (run) => release(memory(), { input: Order, output: Order }, { run }).send("run", { amount: 12 });
  expect(await sendTo(({ input }) => input)).toEqual(refused("output.amount would be transformed twice"));
  expect(await sendTo(({ input }) => ({ amount: input.amount / 100 }))).toMatchObject({ output: { amount: 12 } });
});

test.each(kinds)("%s handler's error has its place, and none of the command's values", async (_, kind) => {
  const input = z.object({ email: z.string(), amount: eurosToCents });
  const quote = (...values) => JSON.stringify(values);
  const { send } = release(
    memory(),
    { input },
    {
      ...kind,
      run({ input, key }) {
        if (key === "bad") throw new TypeError("failed", { cause: new Error(quote(input)) });
        return "receipt-77";
      },
      undo: ({ input, output }) => Promise.reject(quote(input, output)),
    },
  );
  const sent = { email: "ann@example.com", amount: 12 };
  const failed = await send("run", sent, "bad");
  expect(failed).toMatchObject({
    code: "threw",
    message: expect.stringMatching(/^TypeError: failed \(at \S+values.test.ts:/),
  });
  expect(failed.message).toContain('caused by Error: [{"email":"***","amount":***}]');
  await send("run", sent);
  expect((await send("undo")).message).toBe('[{"email":"***","amount":***},"***"]');
});

test("a schema that throws is told as one, with its place", async () => {
  const { send } = release(memory(), { input: z.string().transform((text) => BigInt(text)) });
  expect(await send("run", "ann@example.com")).toEqual(refused("SyntaxError: Cannot convert *** to a BigInt (at "));
});
