// Commands that share a commit. orms.slow.test.ts runs this on the other libraries too.
import { AsyncLocalStorage } from "node:async_hooks";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, test, vi } from "vitest";
import { z } from "zod";
import { event, subscriber } from "../../src/index.js";
import { HandlerOutcome } from "../../src/participants/barrier/handler-outcome.js";
import { serving } from "../../src/participants/implement.js";
import { envelope } from "../choreography/fixtures.js";
import { cleanUp } from "../support/index.js";
import { describeSqlStores, sql } from "./backends.js";
import { capturedLogger, done, gate, shopOn, short, undone } from "./fixtures.js";

const retry = (text) => expect.objectContaining({ outcome: "retry", message: expect.stringContaining(text) });
const quiet = { logger: capturedLogger().logger };
const Rang = event("Rang", z.object({}));

describeSqlStores((open, _, { dialect, write }) => {
  const onPostgres = dialect === "postgres";

  test.runIf(onPostgres)("work that waits for a connection counts as the store's backlog", async () => {
    const { store } = (await open()).connect({}, 1);
    const { pass, reached, open: release } = gate();
    const transactions = Array.from({ length: 4 }, () => store.transaction(pass));
    await reached;
    const { backlog } = store.driver;
    release();
    await Promise.all(transactions);
    expect([backlog, store.driver.backlog]).toEqual([3, 0]);
  });

  /** A shop whose handler writes its key, and then does what `special` has for that key. */
  async function sharing(special = {}, options = {}) {
    // On a busy machine, a store would take quick work for slow.
    const clock = vi.spyOn(performance, "now").mockReturnValue(performance.now());
    cleanUp(() => clock.mockRestore());
    const database = await open();
    const { store, db } = database.connect({ ...(onPostgres && { shareTransactions: true }), ...options });
    const calls = [];
    const run = (context) => {
      const { key, tx } = context;
      calls.push(key);
      const rest = () => (special[key] ? special[key](context) : done.output);
      const written = write(tx, key);
      return written.then ? written.then(rest) : rest();
    };
    const shop = shopOn(database, { run, publishes: [Rang] }, store);
    // Work shares a commit once it has proved to be quick.
    await shop.send("settle", "warm");
    const all = (...keys) => Promise.all(keys.map((key) => shop.send("run", key, {}, quiet)));
    const effects = async () => (await database.effects()).sort();
    return { database, store, db, shop, calls, all, effects };
  }

  test("commands that arrive together share a commit, and none is answered before it", async () => {
    const answered = [];
    let before: unknown;
    const { shop, effects } = await sharing({
      async c({ tx }) {
        await sleep(2);
        before = { answered: [...answered], seen: (await sql(tx, "SELECT what FROM effects")).length };
        return done.output;
      },
    });
    await Promise.all([..."abc"].map((key) => shop.send("run", key).then((reply) => answered.push(reply))));
    expect(before).toEqual({ answered: [], seen: 3 });
    expect([answered, await effects()]).toEqual([Array(3).fill(done), [..."abc"]]);
  });

  test("a rejection, a throw and leftover work each take back only their own writes and events", async () => {
    const ringing = (then) => (context) => {
      context.publish(Rang, {});
      return then(context);
    };
    const { all, effects, store } = await sharing({
      a: ringing(() => done.output),
      no: ringing(({ reject }) => reject("short", short.data)),
      bad: ringing(() => Promise.reject(new Error("broke"))),
      loose: ringing(({ tx }) => setTimeout(() => write(tx, "late"), 1) && done.output),
    });
    const replies = await all("a", "no", "b", "bad", "c", "loose", "d");
    expect(replies).toEqual([done, short, done, retry("broke"), done, retry("unfinished"), done]);
    expect(await effects()).toEqual([..."abcd"]);
    expect(await store.transaction((tx) => sql(tx, "SELECT id FROM skald_outbox"))).toHaveLength(1);
  });

  test("a repeat and an undo beside their run take effect once", async () => {
    const { shop, effects } = await sharing();
    expect(await Promise.all(["run", "run"].map((op) => shop.send(op, "a")))).toEqual([done, done]);
    const replies = await Promise.all([shop.send("undo", "a"), shop.send("run", "b"), shop.send("undo", "a")]);
    expect([replies, await effects()]).toEqual([
      [undone, done, undone],
      ["a", "b", "return a"],
    ]);
  });

  test("commands that are no longer wanted when their turn comes are dropped, and their neighbours are not", async () => {
    const { shop, calls, effects } = await sharing();
    const send = (key) => shop.send("run", key, {}, { unwanted: () => (key < "c" ? new Error("dropped") : undefined) });
    expect(await Promise.all([..."acbd"].map(send))).toEqual([retry("dropped"), done, retry("dropped"), done]);
    expect([await send("a"), calls, await effects()]).toEqual([retry("dropped"), [..."cd"], [..."cd"]]);
  });

  test("a deferred constraint fails only the command that broke it", async () => {
    const orphan = async ({ tx }) => (await sql(tx, "INSERT INTO child VALUES (7)")) && done.output;
    const { all, effects, store, calls } = await sharing({ orphan });
    await store.transaction(async (tx) => {
      await sql(tx, "CREATE TABLE parent (id INTEGER PRIMARY KEY)");
      await sql(tx, "CREATE TABLE child (id INTEGER REFERENCES parent DEFERRABLE INITIALLY DEFERRED)");
    });
    expect(await all("a", "orphan", "b")).toEqual([done, expect.objectContaining({ outcome: "retry" }), done]);
    expect([await effects(), calls.filter((key) => key === "a").length]).toEqual([["a", "b"], 2]);
  });

  test("a handler that hangs holds back nobody's reply, and takes effect once when it wakes", async () => {
    const held = gate();
    const { shop, effects } = await sharing({ slow: () => held.pass().then(() => done.output) });
    const [a, slow, b] = ["a", "slow", "b"].map((key) => shop.send("run", key, {}, quiet));
    expect([await a, await b]).toEqual([done, done]);
    held.open();
    expect([await slow, await effects()]).toEqual([done, ["a", "b", "slow"]]);
  });

  test("a use of tx while a later command is at work fails only its own command", async () => {
    let kept: unknown;
    const { all, effects } = await sharing({
      keeps({ tx }) {
        kept = tx;
        return done.output;
      },
      async later() {
        await (async () => write(kept, "late"))().catch(() => {});
        return done.output;
      },
    });
    expect(await all("a", "keeps", "later")).toEqual([done, retry("unfinished"), done]);
    expect(await effects()).toEqual(["a", "later"]);
  });

  test("each handler runs in its own caller's async context", async () => {
    const caller = new AsyncLocalStorage();
    const name = () => ({ receipt: caller.getStore() });
    const { shop } = await sharing({ a: name, b: name });
    const replies = await Promise.all([..."ab"].map((key) => caller.run(key, () => shop.send("run", key))));
    expect(replies.map(({ output }) => output.receipt)).toEqual(["a", "b"]);
  });

  test("events share a commit too, and the application's own work only if it is idempotent", async () => {
    const { store, shop } = await sharing();
    /** How many had been answered when each of three began. */
    async function answeredBefore(begin) {
      await begin(() => {}, 0);
      const seen = [];
      let answered = 0;
      const work = () => void seen.push(answered);
      await Promise.all([1, 2, 3].map((number) => begin(work, number).then(() => answered++)));
      return seen;
    }
    let hear: () => void;
    const ear = subscriber("ear", store).on(Rang, { run: () => hear() });
    const subscription = ear[serving].registry.subscriptions.get("Rang");
    const deliver = (work, number) => {
      hear = work;
      return subscription.deliver(envelope(number + 1), quiet);
    };
    expect(await answeredBefore(deliver)).toEqual([0, 0, 0]);
    expect(await answeredBefore((work) => store.transaction(() => work(), { idempotent: true }))).toEqual([0, 0, 0]);
    let runs = 0;
    const failing = shopOn({}, { run: () => Promise.reject(new Error("broke")) }, store);
    await Promise.all([shop.send("run", "a"), store.transaction(() => runs++), failing.send("run", "b", {}, quiet)]);
    expect(runs).toBe(1);
  });

  test("a handler that runs again does not see what its first run did to its data", async () => {
    const { database, store } = await sharing();
    await store.transaction(async (tx) => {
      await sql(tx, "CREATE TABLE parent (id INTEGER PRIMARY KEY)");
      await sql(tx, "CREATE TABLE child (id INTEGER REFERENCES parent DEFERRABLE INITIALLY DEFERRED)");
    });
    const spoil = () => store.transaction((tx) => sql(tx, "INSERT INTO child VALUES (7)"), { idempotent: true });
    let runs = 0;
    const drain = async (items, tx) => {
      runs++;
      while (items.length > 0) await write(tx, items.pop());
    };
    const Packed = event("Rang", z.object({ items: z.array(z.string()) }));
    const ear = subscriber("ear", store).on(Packed, { run: ({ data, tx }) => drain(data.items, tx) });
    const subscription = ear[serving].registry.subscriptions.get("Rang");
    await subscription.deliver(envelope(1, { data: { items: [] } }), quiet);
    // The event's commit is lost to another's deferred constraint.
    const { change } = store.rows;
    let spoiling: Promise<unknown>;
    vi.spyOn(store.rows, "change").mockImplementationOnce((...given) => {
      spoiling = spoil().catch(() => {});
      return change.apply(store.rows, given);
    });
    runs = 0;
    expect(await subscription.deliver(envelope(2, { data: { items: ["x", "y"] } }), quiet)).toBeUndefined();
    await spoiling;
    expect([runs, (await database.effects()).sort()]).toEqual([2, ["x", "y"]]);
  });

  test("a ruling that only an outside handler may give takes back no other command's writes", async () => {
    const { database, store, shop, effects } = await sharing();
    const stray = shopOn(database, { run: () => new HandlerOutcome("fenced") }, store);
    const replies = await Promise.all([shop.send("run", "a"), stray.send("run", "b", {}, quiet)]);
    expect([replies, await effects()]).toEqual([[done, retry("only an outside handler")], ["a"]]);
  });

  if (onPostgres) {
    const idAfter =
      (ms) =>
      async ({ tx }) => {
        await sleep(ms);
        performance.now.mockReturnValue(performance.now() + ms);
        return { receipt: (await sql(tx, "SELECT txid_current()::text AS id"))[0].id };
      };

    test("handlers that prove slow stop sharing, though none is too slow for its group", async () => {
      const { all } = await sharing(Object.fromEntries([..."abcdef"].map((key) => [key, idAfter(110)])));
      const transactions = async (keys) => new Set((await all(...keys)).map(({ output }) => output.receipt)).size;
      await all(..."ab");
      expect([await transactions("cd"), await transactions("ef")]).toEqual([2, 2]);
    });

    test("a group that outlasts the store's timeout fails none of its commands", async () => {
      const keys = [..."abcdefghijk"];
      const { all, effects } = await sharing(Object.fromEntries(keys.map((key) => [key, idAfter(300)])), {
        timeout: "3s",
      });
      expect((await all(...keys)).map(({ outcome }) => outcome)).toEqual(keys.map(() => "done"));
      expect(await effects()).toEqual(keys);
    });

    test("without the option, no two commands share a transaction", async () => {
      const id = async ({ tx }) => ({ receipt: (await sql(tx, "SELECT txid_current()::text AS id"))[0].id });
      const count = async (shareTransactions) => {
        const { all } = await sharing({ a: id, b: id, c: id }, { shareTransactions });
        return new Set((await all(..."abc")).map(({ output }) => output.receipt)).size;
      };
      expect([await count(undefined), await count(true)]).toEqual([3, 1]);
    });

    test("a failed query that is caught, a slow query and an open savepoint spoil nothing for the next", async () => {
      const catching = (text, answer) => (context) =>
        sql(context.tx, text).then(
          () => done.output,
          () => answer(context),
        );
      const no = ({ reject }) => reject("short", short.data);
      const cases = {
        caught: [catching("SELECT 1/0", () => done.output), retry("one of its queries failed")],
        refused: [catching("SELECT 1/0", no), short],
        slow: [catching("SELECT 1 FROM pg_sleep(0.6)", no), done],
        open: [catching("SAVEPOINT mine", no), done],
      };
      const next = catching("ROLLBACK TO mine", no);
      for (const [key, [handler, reply]] of Object.entries(cases)) {
        const { all, effects } = await sharing({ [key]: handler, next });
        expect(await all("a", key, "b", "next"), key).toEqual([done, reply, done, short]);
        expect(await effects(), key).toEqual(reply === done ? ["a", "b", key] : ["a", "b"]);
      }
    });
    return;
  }

  test("ON CONFLICT ROLLBACK and a full disk fail only the command that met them", async () => {
    const clash = ({ tx }) => sql(tx, "INSERT INTO once VALUES (1), (1)");
    const swallow = (context) => (async () => clash(context))().catch(() => done.output);
    const huge = ({ tx }) => sql(tx, "INSERT INTO effects VALUES (zeroblob(5000000))");
    const { all, effects, store } = await sharing({ clash, swallow, huge });
    await store.transaction((tx) => sql(tx, "CREATE TABLE once (id UNIQUE ON CONFLICT ROLLBACK)"));
    await store.transaction((tx) => sql(tx, "PRAGMA max_page_count = 200"));
    const failed = expect.objectContaining({ outcome: "retry" });
    const replies = await all("a", "clash", "b", "c", "swallow", "d", "e", "huge", "f");
    expect(replies).toEqual([done, failed, done, done, failed, done, done, failed, done]);
    expect(await effects()).toEqual([..."abcdef"]);
  });

  test("once a handler is known to be slow, finished commands do not wait for it, and it runs once", async () => {
    const wait = (ms) => () => {
      performance.now.mockReturnValue(performance.now() + ms);
      return sleep(ms).then(() => done.output);
    };
    const { all, calls } = await sharing({
      first: () => sleep(1).then(wait(20)),
      second: () => sleep(1).then(wait(150)),
    });
    await all("first");
    expect([await all("a", "second"), calls]).toEqual([
      [done, done],
      ["first", "a", "second"],
    ]);
  });

  test("nor do they wait for one that is known to block the thread", async () => {
    const answered = [];
    const block = () => {
      performance.now.mockReturnValue(performance.now() + 150);
      return { receipt: answered.join() };
    };
    const { all, store } = await sharing({ first: block, second: block });
    const quick = () => store.transaction(() => {}, { idempotent: true }).then(() => answered.push("quick"));
    await all("first");
    const [, [{ output }]] = await Promise.all([quick(), all("second")]);
    expect(output.receipt).toBe("quick");
  });

  test("work that swallows the loss of its transaction fails itself, and not the command behind it", async () => {
    const { all, store } = await sharing();
    await store.transaction((tx) => sql(tx, "CREATE TABLE once (id UNIQUE ON CONFLICT ROLLBACK)"));
    const swallow = (tx) => (async () => sql(tx, "INSERT INTO once VALUES (1), (1)"))().catch(() => {});
    const swallowing = store.transaction(swallow, { idempotent: true }).catch(({ message }) => message);
    expect([await all("a"), await swallowing]).toEqual([[done], expect.stringContaining("ended early")]);
  });

  test("a handler that its group gave up on still cannot write on the bare handle", async () => {
    const held = gate();
    const shop = await sharing({ slow: () => held.pass().then(() => write(shop.db, "bare") && done.output) });
    const [a, slow] = ["a", "slow"].map((key) => shop.all(key));
    await a;
    held.open();
    expect([await slow, await shop.effects()]).toEqual([[retry("only through tx")], ["a"]]);
    write(shop.db, "after");
    expect(await shop.effects()).toEqual(["a", "after"]);
  });
});
