// A bank on a real PostgreSQL, with one isolation bug at a time, and with its corrections.
import { randomUUID } from "node:crypto";
import pg from "pg";
import { contract, implement, memory, postgres, saga, subscriber } from "skald-sagas";
import { defineCheck, explore, faultScenario } from "skald-sagas/testing";
import { beforeAll, expect, test } from "vitest";
import { z } from "zod";
import { failureOf } from "../core/shop.js";
import { openPool } from "../participants/backends.js";
import { drizzleOnPostgres, generatePrisma, kyselyOnPostgres, prismaOnPostgres } from "../participants/orms.js";
import { describePostgres, startPostgres } from "../support/index.js";

const Move = z.object({ from: z.string(), to: z.string() });
const bank = contract("bank", { move: { input: Move, output: z.object({}), undoable: true } });
const start = () => saga("transfer", { version: 1, input: Move });
const transfer = start()
  .compensable("move", bank.move, ({ input }) => input)
  .returns();
const tables =
  "CREATE TABLE accounts (id text PRIMARY KEY, cents int); INSERT INTO accounts VALUES ('a', 10), ('b', 10)";

const plainPg = {
  name: "pg",
  connect: (url, options, max) => ({ store: postgres(openPool(url, { max }), options) }),
  sql: async (tx, statement) => (await tx.query(statement)).rows,
};

const add = (sql, id, cents) => sql(`UPDATE accounts SET cents = cents + ${cents} WHERE id = '${id}'`);
const readThenWrite = (lock) => async (sql, id, change) => {
  const [{ cents }] = await sql(`SELECT cents FROM accounts WHERE id = '${id}' ${lock}`);
  await sql(`UPDATE accounts SET cents = ${cents + change} WHERE id = '${id}'`);
};

/** Each debits `a` by one. */
const debits = (run, undo = add, times = 1) => ({
  run: (sql) => run(sql, "a", -1),
  undo: (sql) => undo(sql, "a", 1),
  broken: ({ a }, done) => a !== 10 - done * times && `${a} cents are left after ${done} debits`,
});

/** Each empties its own account, unless that leaves the two together empty. */
const withdrawals = (lock) => ({
  async run(sql, { from }) {
    const rows = await sql(`SELECT cents FROM accounts ORDER BY id ${lock}`);
    if (rows.every(({ cents }) => cents > 0)) await add(sql, from, -10);
  },
  undo() {},
  broken: ({ a, b }) => a + b === 0 && "both accounts are empty",
});

const moves = (order) => ({
  async run(sql, { from, to }) {
    for (const id of order([from, to])) await add(sql, id, id === from ? -1 : 1);
  },
  undo() {},
  broken: ({ a, b }) => a + b !== 20 && "money is lost",
});

const opensAccount = {
  async run(sql) {
    const found = await sql("SELECT 1 AS one FROM accounts WHERE id = 'c'");
    if (found.length === 0) await sql("INSERT INTO accounts VALUES ('c', 0)");
  },
  undo() {},
  broken: ({ c }) => c !== 0 && "no account",
};

describePostgres("two handlers in one PostgreSQL", () => {
  let url: string;
  let admin: pg.Pool;
  beforeAll(async () => {
    url = await (await startPostgres({ settings: { deadlock_timeout: "200ms" } })).createDatabase();
    admin = new pg.Pool({ connectionString: url }).on("error", () => {});
    await admin.query("CREATE TABLE accounts (id text, cents int); INSERT INTO accounts VALUES ('a', 777)");
    return () => admin.end();
  });

  /** One schema and one pool serve all its schedules, and are emptied between them. */
  function banking({ run, undo, broken }, { backend = plainPg, options = {}, max = 4, ...spec } = {}) {
    const schema = `check_${randomUUID().slice(0, 8)}`;
    const ready = admin.query(`CREATE SCHEMA ${schema}; BEGIN; SET LOCAL search_path = ${schema}; ${tables}; COMMIT`);
    const { store } = backend.connect(`${url}?options=-c%20search_path%3D${schema}`, options, max);
    const on =
      (hook) =>
      async ({ tx, input }) => {
        await hook((statement) => backend.sql(tx, statement), input);
        return {};
      };
    return defineCheck({
      saga: transfer,
      cases: { across: { input: { from: "a", to: "b" }, rival: { input: { from: "b", to: "a" } } } },
      async setUp() {
        await ready;
        await store.rows.open();
        await admin.query(`DELETE FROM ${schema}.skald_barrier; DELETE FROM ${schema}.accounts;
          INSERT INTO ${schema}.accounts VALUES ('a', 10), ('b', 10)`);
        return {
          participants: [implement(bank, store, { move: { run: on(run), undo: on(undo) } })],
          async invariants(outcomes) {
            const { rows } = await admin.query(`SELECT * FROM ${schema}.accounts`);
            const done = outcomes.filter(({ status }) => status === "completed").length;
            return [broken(Object.fromEntries(rows.map(({ id, cents }) => [id, cents])), done)].filter(Boolean);
          },
        };
      },
      ...spec,
    });
  }

  const noFault = { faults: 0, samples: 0 };
  const isolated = (isolation) => ({ options: { isolation } });
  const lostUpdate = debits(readThenWrite(""));
  const deadlock = moves((ids) => ids);

  test.each([
    { bug: "a lost update", handlers: lostUpdate, problem: /9 cents are left after 2 debits/ },
    {
      bug: "a lost update in shared transactions",
      handlers: lostUpdate,
      options: { shareTransactions: true },
      problem: /9 cents/,
    },
    { bug: "write skew", handlers: withdrawals(""), problem: /both accounts are empty/ },
    {
      bug: "write skew under repeatable read",
      handlers: withdrawals(""),
      ...isolated("repeatable read"),
      problem: /both accounts/,
    },
    {
      bug: "a deadlock",
      handlers: deadlock,
      problem: /run move of saga-\d and run move of saga-\d deadlock, in: UPDATE/,
    },
    { bug: "a deadlock of two shared locks", handlers: debits(readThenWrite("FOR SHARE")), problem: /deadlock/ },
    { bug: "a lost update in an undo", handlers: debits(add, readThenWrite("")), faults: 1, problem: /cents are left/ },
  ])("the search finds $bug", async ({ handlers, options, problem, faults = 0 }) => {
    const check = banking(handlers, { options });
    const { violation } = (await failureOf(explore(check, { faults, samples: 0 }))).report;
    expect(violation.problems.join("\n")).toMatch(problem);
    expect(violation.schedule).toMatchObject({ faults: { length: faults }, overlap: { length: 2 } });
    await expect(faultScenario(check, violation.schedule)).rejects.toThrow(problem);
  });

  test.each([
    { mend: "an atomic UPDATE", handlers: debits(add), faults: 1 },
    { mend: "FOR UPDATE", handlers: debits(readThenWrite("FOR UPDATE")) },
    { mend: "repeatable read, for a lost update", handlers: lostUpdate, ...isolated("repeatable read") },
    { mend: "serializable, for a lost update", handlers: lostUpdate, ...isolated("serializable") },
    { mend: "serializable, for write skew", handlers: withdrawals(""), ...isolated("serializable") },
    { mend: "FOR UPDATE, for write skew", handlers: withdrawals("FOR UPDATE") },
    { mend: "one order of locks", handlers: moves((ids) => ids.sort()) },
    { mend: "a unique key, whose error a repeat mends", handlers: opensAccount },
  ])("$mend passes", async ({ handlers, options, faults = 0 }) => {
    const { interleaved, notCovered } = await explore(banking(handlers, { options }), { faults, samples: 0 });
    expect(interleaved.pairs).toBeGreaterThan(faults);
    expect(interleaved.schedules).toBeGreaterThanOrEqual(4);
    expect(notCovered.join("\n")).not.toMatch(/not tried|outside PostgreSQL/);
  });

  test("the story has each statement, what it read, and the wait for a lock", async () => {
    const { message } = await failureOf(explore(banking(lostUpdate), noFault));
    expect(message).toContain("when run move and rival's run move overlap");
    expect(
      message.match(/run move: SELECT cents FROM accounts WHERE id = 'a', and gets \[ \{ cents: 10 \} \]/g),
    ).toHaveLength(2);
    expect(message).toContain(`overlap: ["run move", "rival's run move"],`);
    const stuck = await failureOf(explore(banking(deadlock), noFault));
    expect(stuck.message).toContain("saga-2  run move: waits for a lock of run move of saga-1");
  });

  test("the branches of one saga overlap too", async () => {
    const both = start()
      .parallel((group) =>
        group.compensable("x", bank.move, ({ input }) => input).compensable("y", bank.move, ({ input }) => input),
      )
      .returns();
    const spec = { saga: both, cases: { one: { input: { from: "a", to: "b" }, rival: false } } };
    const { report } = await failureOf(explore(banking(debits(readThenWrite(""), add, 2), spec), noFault));
    expect(report.violation.schedule.overlap).toEqual(["run x", "run y"]);
  });

  test("sagas that queue by key never overlap, and a pasted test says so", async () => {
    const queued = saga("transfer", { version: 1, input: Move, queue: { key: () => "a" } });
    const check = banking(lostUpdate, { saga: queued.compensable("move", bank.move, ({ input }) => input).returns() });
    expect((await explore(check, noFault)).notCovered.join("\n")).toContain("no two handlers were ever due at once");
    const schedule = { case: "across", rival: true, faults: [], overlap: ["run move", "rival's run move"] };
    await expect(faultScenario(check, schedule)).rejects.toThrow("were never due at once");
  });

  test("PostgreSQL handlers that never overlap are reported beside a store of another kind", async () => {
    const alone = banking(lostUpdate, { cases: { one: { input: { from: "a", to: "b" }, rival: false } } });
    const setUp = async (context) => {
      const world = await alone.setUp(context);
      return { ...world, participants: [...world.participants, subscriber("audit", memory())] };
    };
    const { notCovered } = await explore({ ...alone, setUp }, noFault);
    expect(notCovered.join("\n")).toMatch(/in audit: not tried.*in bank: no two handlers were ever due at once/s);
  });

  test("a pair of handlers that never meets is reported, although another pair has met", async () => {
    const apart = start()
      .compensable("x", bank.move, ({ input }) => input)
      .sleep("nap", "1h")
      .compensable("y", bank.move, ({ input }) => input)
      .returns();
    const { interleaved, notCovered } = await explore(banking(debits(add, add, 2), { saga: apart }), noFault);
    expect(interleaved.pairs).toBe(2);
    expect(notCovered).toContainEqual(
      expect.stringMatching(/1 pair of handlers that never ran at once: run x with run y$/),
    );
    expect((await explore(banking(debits(add)), noFault)).notCovered.join()).not.toContain("never ran at once");
  });

  test("a pool of one connection is reported, and passes for no proof", async () => {
    const { interleaved, notCovered } = await explore(banking(lostUpdate, { max: 1 }), noFault);
    expect(interleaved.pairs).toBe(0);
    expect(notCovered.join("\n")).toContain("if their pool has one connection");
  });

  test.each([
    ["Drizzle", () => drizzleOnPostgres],
    ["Kysely", () => kyselyOnPostgres],
    ["Prisma", () => prismaOnPostgres(generatePrisma())],
  ])("through %s, the bugs are found and a lock passes", async (_, make) => {
    const backend = make();
    const found = async (handlers) => (await failureOf(explore(banking(handlers, { backend }), noFault))).message;
    expect(await found(lostUpdate)).toContain("9 cents are left after 2 debits");
    expect(await found(deadlock)).toContain("deadlock, in: UPDATE");
    const { interleaved } = await explore(banking(debits(readThenWrite("FOR UPDATE")), { backend }), noFault);
    expect(interleaved.pairs).toBe(1);
  });

  test("what was in the database before is as it was", async () => {
    await explore(banking(debits(add)), noFault);
    expect((await admin.query("SELECT * FROM public.accounts")).rows).toEqual([{ id: "a", cents: 777 }]);
    const { rows } = await admin.query("SELECT tablename FROM pg_tables WHERE schemaname = 'public'");
    expect(rows).toEqual([{ tablename: "accounts" }]);
  });
});
