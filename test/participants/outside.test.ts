import { assert, expect, test } from "vitest";
import { until } from "../support/index.js";
import { describeStores } from "./backends.js";
import { capturedLogger, crashAt, done, fenced, gate, shopOn, short, undone } from "./fixtures.js";

const retry = (text) => ({ outcome: "retry", code: expect.any(String), message: expect.stringContaining(text) });
const pending = { outcome: "pending" };
const hoursLater = (hours) => ({ now: () => Date.now() + hours * 3_600_000 });

/** A provider with idempotency keys, and a participant that calls it. */
function paying(database, hooks = () => ({})) {
  const answers = new Map();
  const provider = {
    calls: [],
    ledger: [],
    call(key) {
      provider.calls.push(key);
      if (!answers.has(key)) {
        answers.set(key, done.output);
        provider.ledger.push(key);
      }
      if (!answers.get(key)) throw new Error("stopped");
      return answers.get(key);
    },
    reconcile({ key, fenced }) {
      if (!answers.has(key)) answers.set(key, undefined);
      return answers.get(key) ?? fenced();
    },
  };
  const handler = {
    outside: true,
    keyLifetime: "12h",
    run: ({ key }) => provider.call(key),
    undo: ({ key }) => provider.call(key),
    record: ({ verdict, tx }) => database.write(tx, verdict.outcome),
    recordUndo: ({ tx }) => database.write(tx, "undone"),
    ...hooks(provider),
  };
  return { ...shopOn(database, handler), provider, replica: () => shopOn(database, handler, database.replica()) };
}

const reconciling = ({ reconcile }) => ({ reconcile });

describeStores((open, rollsBack) => {
  test("the call and the undo each land once, under keys of their own", async () => {
    const database = await open();
    const { send, provider } = paying(database);
    const replies = [];
    for (const op of ["run", "run", "settle", "undo", "undo", "run"]) replies.push(await send(op));
    expect(replies).toEqual([done, done, done, undone, undone, fenced]);
    expect(provider.calls).toEqual(["k", "k.undo"]);
    expect(await database.effects()).toEqual(["done", "undone"]);
  });

  test("with no intent, an undo or a settle fences the key and calls nobody", async () => {
    const { send, provider } = paying(await open(), reconciling);
    expect(await send("run", "a", { input: { count: "many" } })).toEqual(retry("input.count"));
    expect([await send("undo", "a"), await send("settle", "b")]).toEqual([undone, fenced]);
    expect([await send("run", "a"), await send("run", "b")]).toEqual([fenced, fenced]);
    expect(provider.calls).toEqual([]);
  });

  test("after a crash on either side of the call, an intent is resolved by calling again", async () => {
    const { send, provider } = paying(await open());
    for (const point of ["beforeCall", "afterCall"]) {
      for (const op of ["run", "settle", "undo"]) {
        const key = `${point}-${op}`;
        provider.ledger.length = 0;
        expect(await send("run", key, {}, crashAt(point))).toEqual(retry("crashed"));
        expect(await send(op, key)).toEqual(op === "undo" ? undone : done);
        expect(provider.ledger).toEqual(op === "undo" ? [key, `${key}.undo`] : [key]);
      }
    }
  });

  test("reconcile tells a call that landed from one that did not", async () => {
    const { send, provider } = paying(await open(), reconciling);
    await send("run", "lost", {}, crashAt("beforeCall"));
    await send("run", "landed", {}, crashAt("afterCall"));
    expect([await send("settle", "lost"), await send("settle", "landed")]).toEqual([fenced, done]);
    expect(provider.calls).toEqual(["landed"]);
  });

  test("while the provider cannot say, an intent is neither fenced nor passed over", async () => {
    const down = () => Promise.reject(new Error("down"));
    const database = await open();
    for (const [key, hooks] of Object.entries({ a: { run: down }, b: { run: down, reconcile: down } })) {
      const { send } = paying(database, () => hooks);
      for (const op of ["run", "settle", "undo"]) expect(await send(op, key)).toEqual(retry("down"));
    }
  });

  test("an undo overtakes a call that is on its way, before or after it lands", async () => {
    const database = await open();
    for (const point of ["beforeCall", "afterCall"]) {
      const { send, provider, replica } = paying(database, reconciling);
      const held = gate();
      const running = send("run", point, {}, { checkpoint: (reached) => reached === point && held.pass() });
      await held.reached;
      expect(await replica().send("undo", point)).toEqual(undone);
      held.open();
      expect(await running).toEqual(point === "afterCall" ? fenced : retry("stopped"));
      expect(await send("run", point)).toEqual(fenced);
      expect(provider.ledger).toEqual(point === "afterCall" ? [point, `${point}.undo`] : []);
    }
    expect(await database.effects()).toEqual(["fenced", "done", "undone"]);
  });

  test("replicas that call at once record the verdict and the undo once", async () => {
    const database = await open();
    const first = paying(database);
    const all = [first, first.replica(), first.replica()];
    expect(await Promise.all(all.map(({ send }) => send("run")))).toEqual([done, done, done]);
    expect(await Promise.all(all.map(({ send }) => send("undo")))).toEqual([undone, undone, undone]);
    expect(await database.effects()).toEqual(["done", "undone"]);
  });

  test("past the key's lifetime it reconciles or asks for a retry, and never calls again", async () => {
    const database = await open();
    const { send, provider } = paying(database);
    await send("run", "k", {}, crashAt("afterCall"));
    await send("run", "k", {}, { ...crashAt("afterCall"), ...hoursLater(11) });
    for (const op of ["run", "settle", "undo"]) {
      expect(await send(op, "k", {}, hoursLater(12.1))).toEqual({ ...retry("forgotten"), final: true });
    }
    const reconciled = paying(database, () => ({ reconcile: provider.reconcile }));
    expect(await reconciled.send("run", "k", {}, hoursLater(13))).toEqual(done);
    expect([provider.calls, reconciled.provider.calls]).toEqual([["k", "k"], []]);
  });

  test("the undo's key has a lifetime of its own, from the undo's first attempt", async () => {
    const database = await open();
    const { send, provider } = paying(database);
    await send("run");
    await send("undo", "k", {}, { ...crashAt("afterCall"), ...hoursLater(100) });
    expect(await send("undo", "k", {}, hoursLater(113))).toEqual({ ...retry("reconcileUndo"), final: true });
    expect([provider.calls, await send("run")]).toEqual([["k", "k.undo"], done]);
    const asked = [];
    const reconciled = paying(database, () => ({ reconcileUndo: ({ runKey }) => asked.push(runKey) }));
    expect(await reconciled.send("undo", "k", {}, hoursLater(113))).toEqual(undone);
    expect([asked, reconciled.provider.calls]).toEqual([["k"], []]);
  });

  test("a pending command is not called again, and gets its verdict once from complete", async () => {
    const database = await open();
    let calls = 0;
    const { send, replica } = paying(database, () => ({ run: ({ pending }) => ++calls && pending() }));
    expect([await send("run"), await send("run", "k", {}, hoursLater(100)), calls]).toEqual([pending, pending, 1]);
    const { complete } = replica();
    const completion = { saga: "order", id: "id-k", verdict: done, told: false };
    expect(await complete("take", "k", done)).toEqual({ ...completion, stored: true });
    expect(await complete("take", "k", short)).toEqual({ ...completion, stored: false });
    expect([await send("run"), await database.effects()]).toEqual([done, ["done"]]);
  });

  test("a poll of a pending command whose row is lost does not call the provider again", async () => {
    const { send, provider } = paying(await open());
    expect(await send("run", "k", { accepted: true })).toMatchObject({ outcome: "retry", code: "noRow" });
    expect(provider.calls).toEqual([]);
  });

  test("what an undo leaves running is logged without the data of the saga's failure", async () => {
    const { lines, logger } = capturedLogger();
    const undo = ({ failure }) => void setTimeout(() => assert.fail(`no mail to ${failure.data.to}`));
    const { send } = paying(await open(), () => ({ undo }));
    await send("run");
    await send("undo", "k", { failure: { step: "pay", code: "no", data: { to: "ann@example.com" } } }, { logger });
    expect((await until("the error", () => lines[0])).error).toContain("no mail to ***");
  });

  test("a webhook may come before the handler has returned", async () => {
    const run = async ({ key, pending }) => (await participant.complete("take", key, short)) && pending();
    const participant = paying(await open(), () => ({ run }));
    expect(await participant.send("run")).toEqual(short);
  });

  test("a poll asks the status hook, and never reconcile", async () => {
    let paid = false;
    const { send } = paying(await open(), ({ reconcile }) => ({
      run: ({ pending }) => pending(),
      status: ({ pending }) => (paid ? done.output : pending()),
      reconcile,
    }));
    expect([await send("run"), await send("run", "k", {}, hoursLater(100))]).toEqual([pending, pending]);
    paid = true;
    expect(await send("run")).toEqual(done);
  });

  test("only reconcile can settle or undo a pending command", async () => {
    const database = await open();
    const run = ({ pending }) => pending();
    const unsure = paying(database, () => ({ run }));
    for (const key of ["cancelled", "won"]) await unsure.send("run", key);
    for (const op of ["settle", "undo"]) expect(await unsure.send(op, "won")).toEqual(retry("reconcile"));
    const { send, provider } = paying(database, ({ reconcile }) => ({ run, reconcile }));
    provider.call("won");
    expect([await send("settle", "cancelled"), await send("undo", "won")]).toEqual([fenced, undone]);
    expect(provider.ledger).toEqual(["won", "won.undo"]);
  });

  test("an effect that lands after it was ruled out changes no verdict, and is logged as an error", async () => {
    const { send } = paying(await open(), () => ({ reconcile: ({ fenced }) => fenced() }));
    const { lines, logger } = capturedLogger();
    const checkpoint = (point) => point === "beforeCall" && send("settle");
    expect(await send("run", "k", {}, { checkpoint, logger })).toEqual(fenced);
    expect(lines).toMatchObject([{ level: 50, saga: "order", id: "id-k", step: "stock", state: "fenced" }]);
  });

  test("complete refuses an unknown key or a wrong verdict, and stores nothing", async () => {
    const { send, complete } = paying(await open(), () => ({ run: ({ pending }) => pending() }));
    await expect(complete("take", "k", done)).rejects.toMatchObject({ code: "notFound" });
    expect(await send("run")).toEqual(pending);
    for (const verdict of [fenced, undefined, { outcome: "done", output: {} }, { ...short, code: "other" }]) {
      await expect(complete("take", "k", verdict)).rejects.toMatchObject({ code: "invalid" });
    }
    expect(await send("run")).toEqual(pending);
  });

  test("an intent left by an outside handler is not passed over by a SQL handler", async () => {
    const database = await open();
    await paying(database).send("run", "k", {}, crashAt("afterCall"));
    for (const op of ["run", "settle", "undo"]) expect(await shopOn(database).send(op)).toEqual(retry("outside"));
  });

  if (!rollsBack) return;

  test("the verdict and the record commit together or not at all", async () => {
    const database = await open();
    const record = async ({ tx }) => {
      await database.write(tx, "half");
      throw new Error("broke");
    };
    expect(await paying(database, () => ({ record })).send("run")).toEqual(retry("broke"));
    expect([await paying(database).send("run"), await database.effects()]).toEqual([done, ["done"]]);
  });
});

describeStores((open) => {
  test("every hook is called as a method of its handler", async () => {
    const calls = [];
    const shop = shopOn(await open(), {
      outside: true,
      keyLifetime: "1h",
      run: () => done.output,
      undo() {
        calls.push(`undo ${this.keyLifetime}`);
        if (calls.length === 1) throw new Error("no answer");
      },
      reconcileUndo(context) {
        return this.undo(context);
      },
      recordUndo() {
        calls.push(`recordUndo ${this.keyLifetime}`);
      },
    });
    await shop.send("run");
    expect(await shop.send("undo")).toEqual(retry("no answer"));
    expect(await shop.send("undo", "k", {}, hoursLater(2))).toEqual(undone);
    expect(calls).toEqual(["undo 1h", "undo 1h", "recordUndo 1h"]);
  });
});
