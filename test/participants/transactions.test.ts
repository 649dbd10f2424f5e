// What every store promises, whatever a handler does. orms.slow.test.ts runs it on the other libraries too.
import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { z } from "zod";
import { event, subscriber } from "../../src/index.js";
import { serving } from "../../src/participants/implement.js";
import { envelope } from "../choreography/fixtures.js";
import { cleanUp, until } from "../support/index.js";
import { describeSqlStores, openPool, sql } from "./backends.js";
import { capturedLogger, done, gate, shopOn, short } from "./fixtures.js";

const retry = (text) => expect.objectContaining({ outcome: "retry", message: expect.stringContaining(text) });
const Rang = event("Rang", z.object({}));
const quiet = { logger: capturedLogger().logger };

describeSqlStores((open, _, { dialect, write, build, nest, server }) => {
  const onPostgres = dialect === "postgres";
  const run = (database, handler, key = "k", options = quiet) =>
    shopOn(database, { run: handler }).send("run", key, {}, options);
  /** Ways to leave a write for later, after one that is made in time. */
  const leftovers = {
    "forEach(async)": (tx) =>
      ["a", "b"].forEach(async (what) => {
        for (const side of ["debit", "credit", "fee", "note"]) await write(tx, `${what} ${side}`);
      }),
    "a floating function that waits first": (tx) => void sleep(20).then(() => write(tx, "late")),
    "a timer": (tx) => void setTimeout(() => write(tx, "late"), 20),
    "an immediate": (tx) => void setImmediate(() => write(tx, "late")),
    "a late write whose refusal is caught": (tx) =>
      void sleep(5)
        .then(() => write(tx, "late"))
        .catch(() => {}),
  };

  test("work that a handler leaves running fails the attempt, and none of its writes stands", async () => {
    const database = await open();
    for (const [way, leave] of Object.entries(leftovers)) {
      const reply = await run(database, async ({ tx }) => {
        await write(tx, "in time");
        leave(tx);
        return done.output;
      });
      expect(reply, way).toEqual(retry("left work unfinished"));
    }
    expect(await shopOn(database).send("run")).toEqual(done);
    expect(await database.effects()).toEqual(["take k"]);
  });

  test("so it does in an undo, a record, and a transaction of the store or the outbox", async () => {
    const database = await open();
    const leave = ({ tx }) => leftovers["forEach(async)"](tx);
    await shopOn(database).send("run");
    expect(await shopOn(database, { undo: leave }).send("undo", "k", {}, quiet)).toEqual(retry("unfinished"));
    const outside = { outside: true, keyLifetime: "1h", run: () => done.output, undo() {}, record: leave };
    expect(await shopOn(database, outside).send("run", "o", {}, quiet)).toEqual(retry("unfinished"));
    await expect(database.store.transaction((tx) => leave({ tx }))).rejects.toThrow("unfinished");
    await expect(subscriber("bell", database.store).outbox({}).transaction(leave)).rejects.toThrow("unfinished");
    expect(await database.effects()).toEqual(["take k"]);
  });

  test("and in an event's handler", async () => {
    const database = await open();
    const listener = subscriber("ear", database.store).on(Rang, { run: ({ tx }) => leftovers["a timer"](tx) });
    const subscription = listener[serving].registry.subscriptions.get("Rang");
    expect((await subscription.deliver(envelope(1), quiet)).message).toContain("unfinished");
  });

  test("after a reject or a throw, what is left running writes nothing, and the rejection stands", async () => {
    const database = await open();
    const reserve = (end) => async (context) => {
      const take = async (what) => {
        await write(context.tx, what);
        if (what === "mug") throw new Error("sold out");
        await write(context.tx, `${what} again`);
      };
      for (const leave of Object.values(leftovers)) leave(context.tx);
      return Promise.all(["mug", "pen", "cap"].map(take)).catch((error) => end(context, error));
    };
    const rejecting = reserve(({ reject }) => reject("short", { left: 0 }));
    const throwing = reserve((_, error) => Promise.reject(error));
    expect(await run(database, rejecting, "a")).toEqual(short);
    expect(await run(database, throwing, "b")).toEqual(retry("sold out"));
    // Timers of one length fire in order, so this one comes after all that were left.
    await sleep(20);
    expect(await database.effects()).toEqual([]);
  });

  test("an error that a handler leaves uncaught fails its attempt and nothing else", async () => {
    const database = await open();
    const broken = () => {
      throw new Error("broke later");
    };
    for (const leave of [() => setTimeout(broken, 5), () => sleep(5).then(broken), async () => broken()]) {
      const reply = await run(database, async ({ tx }) => {
        await write(tx, "half");
        leave();
        return done.output;
      });
      expect(reply).toEqual(retry("broke later"));
    }
    const { lines, logger } = capturedLogger();
    const call = () => setTimeout(broken, 5) && done.output;
    await shopOn(database, { outside: true, keyLifetime: "1h", run: call }).send("run", "o", {}, { logger });
    await until("the log", () => lines.some((line) => line.key === "o" && line.msg.includes("left running")));
    expect(await database.effects()).toEqual([]);
  });

  test("leftovers that never touch tx do not fail the attempt", async () => {
    const database = await open();
    const reply = await database.store.transaction(async (tx) => {
      const limit = new Promise(() => setTimeout(() => {}, 60_000).unref());
      await Promise.race([write(tx, "kept"), limit]);
      return "fine";
    });
    expect([reply, await database.effects()]).toEqual(["fine", ["kept"]]);
  });

  test("a transaction of the same store is refused inside a handler, before an await and after", async () => {
    const database = await open();
    const credit = () => database.store.transaction((tx) => write(tx, "credit"));
    const outbox = subscriber("bell", database.store).outbox({});
    await outbox.transaction(() => {});
    for (const inner of [credit, () => sleep(5).then(credit), () => outbox.transaction(({ tx }) => write(tx, "x"))]) {
      expect(await run(database, () => inner().then(() => done.output))).toEqual(retry("inside another"));
    }
    expect(await run(database, () => sleep(5).then(credit) && done.output)).toEqual(retry("inside another"));
    const other = await open();
    await database.store.transaction(() => other.store.transaction((tx) => write(tx, "elsewhere")));
    expect([await database.effects(), await other.effects()]).toEqual([[], ["elsewhere"]]);
  });

  test("no text ends the transaction, and text that only looks as if it did is run", async () => {
    const database = await open();
    for (const text of ["/* why */ COMMIT", "-- why\nend", "SELECT 1; COMMIT", "ROLLBACK TO skald_handler"]) {
      const ending = database.store.transaction(async (tx) => {
        await write(tx, "half");
        await sql(tx, text);
      });
      const error = await ending.catch((thrown) => thrown.cause ?? thrown);
      expect(error?.message, text).toMatch(/a transaction already|Skald's own/);
    }
    await database.store.transaction((tx) => sql(tx, "INSERT INTO effects SELECT CASE WHEN true THEN '; COMMIT' END"));
    expect(await database.effects()).toEqual(["; COMMIT"]);
  });

  test("join writes with the caller's own transaction, or with a handler's", async () => {
    const database = await open();
    await database.store.events.open();
    const outbox = subscriber("bell", database.store).outbox({ publishes: [Rang] });
    const ring = async (tx) => outbox.join(tx, ({ publish }) => publish(Rang, {}));
    const rung = async () => (await database.store.transaction((tx) => sql(tx, "SELECT id FROM skald_outbox"))).length;
    const failing = database.ownTransaction((tx) => ring(tx).then(() => Promise.reject(new Error("broke"))));
    await expect(failing).rejects.toThrow("broke");
    await expect(ring(database.db)).rejects.toThrow("a transaction has begun");
    const rejecting = ({ tx, reject }) => ring(tx).then(() => reject("short", { left: 0 }));
    expect([await run(database, rejecting, "a"), await rung()]).toEqual([short, 0]);
    await database.ownTransaction(ring);
    expect([await run(database, ({ tx }) => ring(tx).then(() => done.output)), await rung()]).toEqual([done, 2]);
  });

  const outboxOf = (database) => subscriber("bell", database.store).outbox({ publishes: [Rang] });
  const publishing = (database, handler) =>
    shopOn(database, { publishes: [Rang], run: handler }).send("run", "k", {}, quiet);
  const ringFor = (publish, correlationId) => publish(Rang, {}, { correlationId });
  const rungFor = async (database) => {
    const rows = await database.store.transaction((tx) => sql(tx, "SELECT body FROM skald_outbox"));
    return rows.map(({ body }) => JSON.parse(body).correlationId).sort();
  };

  test.runIf(nest)("what is published in a nested transaction is rolled back with it", async () => {
    const database = await open();
    const work = async ({ tx, publish }) => {
      ringFor(publish, "before");
      const failing = (inner) => {
        const fail = () => {
          throw new Error("broke");
        };
        const released = nest(inner, () => ringFor(publish, "dropped"));
        return released?.then ? released.then(fail) : fail();
      };
      await expect(async () => nest(tx, failing)).rejects.toThrow("broke");
      await nest(tx, () => ringFor(publish, "nested"));
      return done.output;
    };
    expect(await publishing(database, work)).toEqual(done);
    await outboxOf(database).transaction(work);
    expect(await rungFor(database)).toEqual(["before", "before", "nested", "nested"]);
  });

  test("what is published after a handwritten savepoint is rolled back with it", async () => {
    const database = await open();
    const script = ["SAVEPOINT a", "kept", 'SAVEPOINT "b"', "lost", "SAVEPOINT c", "lost too", "RELEASE c"];
    script.push("rollback to b", "lost again", "ROLLBACK TRANSACTION TO SAVEPOINT B", "last", "RELEASE SAVEPOINT a");
    const reply = await publishing(database, async ({ tx, publish }) => {
      for (const line of script) {
        if (/savepoint|release|rollback/i.test(line)) await sql(tx, line);
        else ringFor(publish, line.replace(" ", "-"));
      }
      return done.output;
    });
    expect([reply, await rungFor(database)]).toEqual([done, ["kept", "last"]]);
  });

  test("a late publish fails the attempt, even if its error is caught", async () => {
    const database = await open();
    const work = async ({ tx, publish }) => {
      await write(tx, "half");
      sleep(20)
        .then(() => publish(Rang, {}))
        .catch(() => {});
      return done.output;
    };
    expect(await publishing(database, work)).toEqual(retry("left work unfinished"));
    await expect(outboxOf(database).transaction(work)).rejects.toThrow("left work unfinished");
    expect([await database.effects(), await rungFor(database)]).toEqual([[], []]);
  });

  test("a handler whose unseen callback has used tx after a commit commits no second half-done attempt", async () => {
    const database = await open();
    const { lines, logger } = capturedLogger();
    // As with a callback on a pooled connection, the call comes from something that the handler did not make.
    const callbacks = [];
    const pump = setInterval(() => callbacks.shift()?.(), 100);
    cleanUp(() => clearInterval(pump));
    let late: () => Promise<unknown>;
    const halving = async ({ tx, key }) => {
      await write(tx, key);
      late = () => (async () => write(tx, "second"))().catch(() => {});
      if (key !== "a") callbacks.push(late);
      return done.output;
    };
    expect(await run(database, halving, "a", { logger })).toEqual(done);
    await late();
    expect(lines.filter(({ msg }) => msg.includes("left running"))).toHaveLength(1);
    for (const key of "bc") expect(await run(database, halving, key)).toEqual(retry("unfinished"));
    expect(await database.effects()).toEqual(["a"]);
  });

  test("work that a handler began may use the store once its rejection has committed, and not after a throw", async () => {
    const database = await open();
    const after = async (key, end) => {
      const held = gate();
      let later: Promise<unknown>;
      await run(
        database,
        (context) => {
          later = held.pass().then(() => database.store.transaction((tx) => write(tx, key)));
          return end(context);
        },
        key,
      );
      held.open();
      return later;
    };
    await after("rejected", ({ reject }) => reject("short", { left: 0 }));
    await expect(after("threw", () => Promise.reject(new Error("broke")))).rejects.toThrow("a handler that failed");
    expect(await database.effects()).toEqual(["rejected"]);
  });

  test.runIf(build)("a write that is built and never run fails the attempt", async () => {
    const database = await open();
    expect(await run(database, async ({ tx }) => void build(tx, "never") ?? done.output)).toEqual(retry("never ran"));
  });

  test.runIf(nest)("a nested transaction is a savepoint", async () => {
    const database = await open();
    const failing = (tx) => {
      const fail = () => {
        throw new Error("broke");
      };
      const written = write(tx, "dropped");
      return written.then ? written.then(fail) : fail();
    };
    const reply = await run(database, async ({ tx }) => {
      await write(tx, "before");
      await expect(async () => nest(tx, failing)).rejects.toThrow("broke");
      await expect(async () => nest(tx, (inner) => sql(inner, "SELECT * FROM missing"))).rejects.toThrow("missing");
      await nest(tx, (inner) => nest(inner, (innermost) => write(innermost, "nested")));
      return done.output;
    });
    const rejecting = async ({ tx, reject }) =>
      (await nest(tx, (inner) => write(inner, "x"))) && reject("short", short.data);
    expect([reply, await run(database, rejecting, "r")]).toEqual([done, short]);
    expect(await database.effects()).toEqual(["before", "nested"]);
  });

  if (!onPostgres) {
    test("a write on the service's own handle is refused while a handler waits, and never lost", async () => {
      const database = await open();
      const held = gate();
      const reply = run(database, ({ reject }) => held.pass().then(() => reject("short", { left: 0 })));
      await held.reached;
      expect(() => write(database.db, "meanwhile")).toThrow("readonly");
      const queued = database.store.transaction((tx) => write(tx, "queued"));
      held.open();
      await Promise.all([reply, queued]);
      write(database.db, "after");
      expect(await database.effects()).toEqual(["queued", "after"]);
    });

    test("a handler's write on the bare handle joins its transaction, or fails it after an await", async () => {
      const database = await open();
      expect(await run(database, () => write(database.db, "at once") && done.output, "a")).toEqual(done);
      const late = () => sleep(1).then(() => write(database.db, "late") && done.output);
      expect(await run(database, late)).toEqual(retry("only through tx"));
      expect(await database.effects()).toEqual(["at once"]);
    });

    test("a nested transaction that is async fails the attempt, even if that is caught", async () => {
      const database = await open();
      const reply = await run(database, async ({ tx }) => {
        await (async () => nest(tx, async (inner) => write(inner, "half")))().catch(() => {});
        return done.output;
      });
      expect([reply, await database.effects()]).toEqual([retry("synchronous"), []]);
    });
    return;
  }

  test.runIf(nest)("nested transactions side by side do not roll back each other's writes", async () => {
    const database = await open();
    const branch = (tx, what) =>
      nest(tx, async (inner) => {
        await write(inner, what);
        await sleep(10);
        if (what === "bad") throw new Error("broke");
      });
    const siblings = ({ tx }) => Promise.allSettled(["a", "bad", "b"].map((what) => branch(tx, what)));
    expect(await run(database, (context) => siblings(context).then(() => done.output), "a")).toEqual(done);
    const beside = async ({ tx }) => {
      const held = gate();
      const failing = nest(tx, () => held.pass().then(() => Promise.reject(new Error("broke"))));
      await held.reached;
      await write(tx, "beside");
      held.open();
      return failing.catch(() => done.output);
    };
    expect(await run(database, beside)).toEqual(retry("ran beside it"));
    expect(await database.effects()).toEqual(["a", "b"]);
  });

  test("a use of tx while COMMIT is on its way is logged", async () => {
    const database = await open();
    const admin = openPool(database.place);
    await admin.query(`CREATE FUNCTION wait() RETURNS trigger LANGUAGE plpgsql AS
      $$ BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END $$;
      CREATE CONSTRAINT TRIGGER wait AFTER INSERT ON effects INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION wait()`);
    const holder = await admin.connect();
    cleanUp(() => holder.release());
    await holder.query("SELECT pg_advisory_lock(1)");
    const { lines, logger } = capturedLogger();
    let lent: unknown;
    const keeping = async ({ tx }) => {
      lent = tx;
      await write(tx, "first");
      return done.output;
    };
    const reply = run(database, keeping, "k", { logger });
    const waiting = "SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND objid = 1 AND NOT granted";
    await until("the commit", async () => (await holder.query(waiting)).rowCount);
    await expect(write(lent, "second")).rejects.toThrow();
    await holder.query("SELECT pg_advisory_unlock(1)");
    expect([await reply, lines.map(({ error }) => error)]).toEqual([done, [expect.stringContaining("unfinished")]]);
  });

  test("a failed query that is caught may be rejected, and is never done", async () => {
    const database = await open();
    const catching = (answer) => (context) => sql(context.tx, "SELECT 1/0").catch(() => answer(context));
    expect(
      await run(
        database,
        catching(() => done.output),
      ),
    ).toEqual(retry("one of its queries failed"));
    expect(
      await run(
        database,
        catching(({ reject }) => reject("short", { left: 0 })),
      ),
    ).toEqual(short);
    await expect(database.store.transaction((tx) => catching(() => {})({ tx }))).rejects.toThrow("rolled back");
  });

  test("serializable transactions that conflict are repeated, even if the handler takes that for a no", async () => {
    const database = await open();
    const store = database.replica({ isolation: "serializable" });
    await store.rows.open();
    const held = gate();
    let calls = 0;
    const next = async ({ tx, reject }) => {
      const { length } = await sql(tx, "SELECT what FROM effects");
      if (++calls === 4) held.open();
      await held.pass();
      return write(tx, `number ${length}`).then(
        () => done.output,
        () => reject("short", { left: 0 }),
      );
    };
    const { send } = shopOn(database, { run: next }, store);
    expect(await Promise.all([..."abcd"].map((key) => send("run", key)))).toEqual([done, done, done, done]);
    expect((await database.effects()).sort()).toEqual(["number 0", "number 1", "number 2", "number 3"]);
    expect(calls).toBeGreaterThan(4);
  });

  test("a commit that is answered survives a crash, with synchronous_commit off", async () => {
    const database = await open();
    const admin = openPool(database.place).on("error", () => {});
    await admin.query("ALTER SYSTEM SET wal_writer_delay = '10s'");
    await admin.query("SELECT pg_reload_conf()");
    const lazy = async ({ tx, key }) => {
      await sql(tx, "SET synchronous_commit = off");
      await write(tx, key);
      return done.output;
    };
    const keys = [..."abcdefgh"];
    for (const key of keys) expect(await run(database, lazy, key)).toEqual(done);
    await server().restart();
    expect(await until("the database", () => database.effects().catch(() => false))).toEqual(keys);
  });

  test("a connection that dies under a handler costs one attempt", async () => {
    const database = await open();
    const admin = openPool(database.place);
    const dying = async ({ tx }) => {
      await write(tx, "half");
      const [{ pid }] = await sql(tx, "SELECT pg_backend_pid() AS pid");
      await admin.query("SELECT pg_terminate_backend($1, 10000)", [pid]);
      return done.output;
    };
    expect((await run(database, dying)).outcome).toBe("retry");
    expect(await shopOn(database).send("run")).toEqual(done);
    expect(await database.effects()).toEqual(["take k"]);
  });

  test("connections that have turned read-only are dropped, and a read-only server is named", async () => {
    const database = await open();
    const demote = () => {
      const held = gate();
      let arrived = 0;
      const one = async (tx) => {
        await sql(tx, "SET default_transaction_read_only = on");
        if (++arrived === 3) held.open();
        await held.pass();
      };
      return Promise.all([1, 2, 3].map(() => database.store.transaction(one)));
    };
    await demote();
    expect(await shopOn(database).send("run")).toEqual(done);
    const name = new URL(database.place).pathname.slice(1);
    await openPool(database.place).query(`ALTER DATABASE ${name} SET default_transaction_read_only = on`);
    const { store } = database.connect({}, 2);
    expect(await shopOn(database, {}, store).send("run", "b")).toEqual(retry("read-only"));
  });

  test("handlers that also query the pool all finish, and a pool that is used up is named", async () => {
    const database = await open();
    await database.store.rows.open();
    const greedy = ({ db, store }) =>
      shopOn(database, { run: () => sql(db, "SELECT 1").then(() => done.output) }, store);
    const { send } = greedy(database.connect({}, 3));
    const keys = [..."abcdefgh"];
    expect(await Promise.all(keys.map((key) => send("run", key)))).toEqual(keys.map(() => done));

    const { store, ownTransaction } = database.connect({ timeout: 300 }, 1);
    const held = gate();
    const hog = ownTransaction(held.pass);
    await held.reached;
    expect(await shopOn(database, {}, store).send("run", "z")).toEqual(retry("is used up"));
    held.open();
    await hog;
    await until("the pool to serve again", async () => (await shopOn(database, {}, store).send("run")).output);
  });
});
