import { setImmediate } from "node:timers/promises";
import fc from "fast-check";
import { expect, test } from "vitest";
import { z } from "zod";
import { contract, implement, memory } from "../../src/index.js";
import { until } from "../support/index.js";
import { describeStores, sql } from "./backends.js";
import { crashAt, done, fenced, gate, message, shopOn, short, undone } from "./fixtures.js";

const retry = (text) => ({ outcome: "retry", code: expect.any(String), message: expect.stringContaining(text) });

describeStores((open, rollsBack, backend) => {
  test("every order of three messages gets the table's replies and effects", async () => {
    const database = await open();
    const { send } = shopOn(database);
    const table = {
      none: { run: ["done", done, "take"], undo: ["fenced", undone], settle: ["fenced", fenced] },
      done: { run: ["done", done], undo: ["fenced", undone, "return"], settle: ["done", done] },
      fenced: { run: ["fenced", fenced], undo: ["fenced", undone], settle: ["fenced", fenced] },
    };
    const ops = ["run", "undo", "settle"];
    const expected = [];
    for (const story of ops.flatMap((a) => ops.flatMap((b) => ops.map((c) => [a, b, c])))) {
      const key = story.join("-");
      let state = "none";
      for (const op of story) {
        const [next, reply, effect] = table[state][op];
        expect(await send(op, key), `${op} in ${key}`).toEqual(reply);
        if (effect) expected.push(`${effect} ${key}`);
        state = next;
      }
    }
    expect(await database.effects()).toEqual(expected);
  });

  test("an undo of a step that the journal has as done fails without its row, and leaves no fence", async () => {
    const database = await open();
    const { send } = shopOn(database);
    const outside = shopOn(database, { outside: true, keyLifetime: "12h", run: () => done.output, undo() {} });
    const ran = { ran: true };
    for (const op of ["undo", "settle"])
      expect(await outside.send(op, "k", { accepted: true })).toEqual(retry("has no row for it"));
    for (const each of [send, outside.send]) expect(await each("undo", "k", ran)).toEqual(retry("has no row for it"));
    expect([await send("run"), await send("undo", "k", ran), await send("undo", "k", ran)]).toEqual([
      done,
      undone,
      undone,
    ]);
    await send("settle", "fenced");
    await send("run", "rejected", { input: { count: 6 } });
    for (const key of ["fenced", "rejected"]) {
      for (const each of [send, outside.send]) expect(await each("undo", key, ran)).toEqual(retry(`has it as ${key}`));
    }
    expect(await database.effects()).toEqual(["take k", "return k"]);
  });

  test("a rejection is remembered, and its undo does nothing", async () => {
    const database = await open();
    const { send } = shopOn(database);
    expect(await send("run", "k", { input: { count: 6 } })).toEqual(short);
    expect([await send("run"), await send("undo"), await send("settle")]).toEqual([short, undone, short]);
    expect(await database.effects()).toEqual([]);
  });

  test("an undo that arrives while the run is working waits for it, then undoes it", async () => {
    const database = await open();
    const held = gate();
    let isUndoWaiting = () => false;
    const run = async ({ tx }) => {
      await database.write(tx, "take k");
      // PostgreSQL says who waits for a lock. The other stores are in this process, and a turn of its loop takes an undo to theirs.
      isUndoWaiting = async () =>
        backend?.dialect === "postgres"
          ? (await sql(tx, "SELECT 1 FROM pg_locks WHERE NOT granted")).length > 0
          : setImmediate(true);
      await held.pass();
      return done.output;
    };
    const other = shopOn(database, {}, database.replica());
    // Its store is opened now, so that it cannot be the opening that waits.
    await other.send("settle", "another key");
    const running = shopOn(database, { run }).send("run");
    await held.reached;
    const undoing = other.send("undo");
    await until("the undo to meet the lock", isUndoWaiting);
    expect(await Promise.race([undoing, setImmediate("still waiting")])).toBe("still waiting");
    held.open();
    expect([await running, await undoing]).toEqual([done, undone]);
    expect(await database.effects()).toEqual(["take k", "return k"]);
  });

  test("messages that race between two replicas land each effect at most once", async () => {
    const database = await open();
    const replicas = [shopOn(database), shopOn(database, {}, database.replica())];
    const delivery = fc.tuple(fc.constantFrom("run", "run", "undo", "settle"), fc.constantFrom(...replicas));
    for (const [index, story] of fc.sample(fc.array(delivery, { minLength: 2 }), { seed: 7, numRuns: 40 }).entries()) {
      const key = `k${index}`;
      const replies = await Promise.all(story.map(([op, replica]) => replica.send(op, key)));
      const ran = replies.some((reply) => reply.output);
      const undid = ran && story.some(([op]) => op === "undo");
      expect(replies.filter((reply) => reply.outcome === "retry")).toEqual([]);
      expect((await database.effects()).filter((effect) => effect.endsWith(` ${key}`))).toEqual([
        ...(ran ? [`take ${key}`] : []),
        ...(undid ? [`return ${key}`] : []),
      ]);
    }
  });

  test("the wire and the row hold what was sent and returned, and handlers get it parsed", async () => {
    const { store } = await open();
    const Cents = z.string().transform((euros) => Number(euros) * 100);
    const till = contract("till", {
      pay: { input: z.object({ price: Cents, note: z.any() }), output: z.object({ change: Cents }), undoable: true },
    });
    const seen = [];
    const participant = implement(till, store, {
      pay: {
        run({ input }) {
          seen.push(structuredClone(input));
          input.note.text = "changed by the handler";
          return { change: "2" };
        },
        undo: ({ input, output, failure, saga, id, step }) => seen.push({ input, output, failure, saga, id, step }),
      },
    });
    const text = "sipariş\0'; --";
    const reply = await participant.handle("pay", message("run", "k", { input: { price: "3", note: { text } } }));
    expect(reply).toEqual({ outcome: "done", output: { change: "2" } });
    const failure = { step: "payment", code: "declined" };
    await participant.handle("pay", message("undo", "k", { input: "something else", failure }));
    const input = { price: 300, note: { text } };
    expect(seen).toEqual([
      input,
      { input, output: { change: 200 }, failure, saga: "order", id: "id-k", step: "stock" },
    ]);
  });

  test("an input that does not parse leaves no row, and does not stop an undo or a settle", async () => {
    const { send } = shopOn(await open());
    const bad = { input: { count: "many" } };
    expect(await send("run", "a", bad)).toEqual(retry("input.count"));
    expect(await send("run", "a")).toEqual(done);
    expect([await send("undo", "b", bad), await send("settle", "c", bad)]).toEqual([undone, fenced]);
  });

  test("a handler that fails in any way commits nothing, and the next attempt runs", async () => {
    const database = await open();
    const faults = [
      ["broke", () => Promise.reject(new Error("broke"))],
      ["output.receipt", () => ({ receipt: 1 })],
      ["output.at is a Map", () => ({ receipt: "r", at: new Map() })],
      ["256 KiB", () => ({ receipt: "r".repeat(300_000) })],
      ['no rejection "toString"', (reject) => reject("toString", {})],
      ["data.left", (reject) => reject("short", {})],
      ["did not return", (reject) => reject("short", { left: 0 }) && done.output],
    ];
    for (const [text, fault] of faults) {
      const run = async ({ tx, reject }) => {
        if (rollsBack) await database.write(tx, "half");
        return fault(reject);
      };
      expect(await shopOn(database, { run }).send("run")).toEqual(retry(text));
    }
    expect(await shopOn(database).send("run")).toEqual(done);
    expect(await database.effects()).toEqual(["take k"]);
  });

  test("a failed undo leaves the row done", async () => {
    const database = await open();
    const undo = async ({ tx }) => {
      if (rollsBack) await database.write(tx, "half");
      throw new Error("broke");
    };
    const { send } = shopOn(database, { undo });
    expect([await send("run"), await send("undo"), await send("run")]).toEqual([done, retry("broke"), done]);
    expect(await shopOn(database).send("undo")).toEqual(undone);
    expect(await database.effects()).toEqual(["take k", "return k"]);
  });

  if (!rollsBack) return;

  test("a rejection rolls back the handler's writes", async () => {
    const database = await open();
    const run = async ({ tx, reject }) => {
      await database.write(tx, "half");
      return reject("short", { left: 0 });
    };
    expect(await shopOn(database, { run }).send("run")).toEqual(short);
    expect(await shopOn(database, {}, database.replica()).send("run")).toEqual(short);
    expect(await database.effects()).toEqual([]);
  });

  test("a crash before the commit leaves nothing to undo", async () => {
    const database = await open();
    const { send } = shopOn(database);
    expect(await send("run", "k", {}, crashAt("beforeCommit"))).toEqual(retry("crashed"));
    expect([await send("undo"), await send("run")]).toEqual([undone, fenced]);
    expect(await database.effects()).toEqual([]);
  });
});

test("a done command that is not undoable never claims to be undone", async () => {
  const log = contract("log", { write: { input: z.any(), output: z.void() } });
  const participant = implement(log, memory(), { write: { run() {} } });
  expect(await participant.handle("write", message("run"))).toStrictEqual({ outcome: "done" });
  expect(await participant.handle("write", message("undo"))).toEqual(retry("undoable"));
  expect(await participant.handle("erase", message("run"))).toEqual(retry("log has no command erase"));
});

test("the memory store refuses options that make no sense", async () => {
  for (const keepRows of [0, -1, 1.5, Number.NaN, "10", null]) {
    expect(() => memory({ keepRows })).toThrow("keepRows must be a whole number from 1");
  }
  await expect(memory().transaction(() => 1, { idempotnt: true })).rejects.toThrow("did you mean idempotent?");
  await expect(memory().transaction(() => 1, { idempotent: "false" })).rejects.toThrow("needs true or false");
  expect(await memory({ keepRows: Infinity }).transaction(() => 1, { idempotent: true })).toBe(1);
});

test("the memory store keeps its newest rows and forgets the oldest", async () => {
  const { send } = shopOn({ store: memory({ keepRows: 10 }), write() {} });
  for (let index = 0; index < 35; index++) await send("run", `k${index}`);
  expect([await send("settle", "k25"), await send("settle", "k14")]).toEqual([done, fenced]);
});
