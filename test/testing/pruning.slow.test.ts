// The worlds here keep a log of all that their handlers see, which is the most that any invariant could read.
import { randomUUID } from "node:crypto";
import Database from "libsql";
import { contract, event, implement, memory, sqlite, subscriber } from "skald-sagas";
import { defineCheck, explore } from "skald-sagas/testing";
import { expect, test } from "vitest";
import { Any, begin, failureOf, none, paid, shop } from "../core/shop.js";

const Held = event("Held", Any);
const { slow } = contract("slow", { slow: { input: Any, output: Any, undoable: true, limit: { concurrency: 1 } } });

/** `ends` gets each log and its outcomes. `sees` adds to a line of the log. */
function logging(ends, { saga, entry, sees = () => "", events = false, pending = false, judges = () => "" }) {
  return defineCheck({
    saga,
    cases: { only: { input: {}, ...entry } },
    setUp({ now }) {
      const log = [];
      const hook = (name, answer) => (context) => {
        log.push(`${name} ${context.id} ${context.step} ${context.failure?.code} ${sees(context, now)}`);
        return answer(context);
      };
      const handlers = {
        hold: {
          publishes: events ? [Held] : undefined,
          run: hook("run", ({ publish }) => (events && publish(Held, {})) || {}),
          undo: hook("undo", none),
        },
        pay: {
          outside: true,
          keyLifetime: "1m",
          run: hook("call", (context) => (pending ? context.pending() : paid)),
          reconcile: hook("reconcile", () => paid),
        },
        tell: { outside: true, keyLifetime: "15s", run: hook("tell", none) },
      };
      const till = implement({ hold: shop.hold, pay: shop.pay, tell: shop.tell }, memory(), handlers);
      const audit = subscriber("audit", memory())
        .on(Held, { run: () => log.push("heard") })
        .onEnded(saga, { run: ({ answer }) => log.push(`ended ${answer.id} ${answer.status}`) });
      const limited = implement({ slow }, memory(), { slow: { run: hook("run", none), undo: hook("undo", none) } });
      return {
        participants: [till, limited, ...(events ? [audit] : [])],
        finishPending({ key }) {
          log.push("decided");
          return () => till.complete("pay", key, { outcome: "done", output: paid });
        },
        invariants(outcomes) {
          ends.push(JSON.stringify([log, outcomes.map((each) => [each.status, each.failure, judges(each)])]));
        },
      };
    },
  });
}

const hold = (options) => begin(options).compensable("a", shop.hold, none);
const alone = { rival: false };

test.each([
  { what: "two sagas with a pivot", faults: 2, saga: hold().pivot("pay", shop.pay, none).returns() },
  { what: "three faults", faults: 3, entry: alone, saga: hold().pivot("pay", shop.pay, none).returns() },
  { what: "a key that grows old", faults: 3, entry: alone, saga: begin().retryable("t", shop.tell, none).returns() },
  {
    what: "a deadline that lost messages use up",
    faults: 3,
    entry: alone,
    saga: hold({ deadline: "25s" }).compensable("b", shop.hold, none).returns(),
  },
  {
    what: "a signal, a sleep and a webhook",
    faults: 2,
    pending: true,
    entry: { signals: { go: {} }, rival: false },
    saga: hold().waitFor("go", Any, { timeout: "5s" }).sleep("nap", "5s").pivot("pay", shop.pay, none).returns(),
  },
  { what: "events", faults: 2, events: true, saga: hold().returns() },
  { what: "a limit", faults: 2, saga: begin().compensable("a", slow, none).returns() },
  { what: "a queue", faults: 2, saga: hold({ queue: { key: () => "k" } }).returns() },
  { what: "handlers that read the clock", faults: 2, saga: hold().returns(), sees: (_, now) => now() },
  { what: "handlers that read their attempt", faults: 2, saga: hold().returns(), sees: ({ attempt }) => attempt },
  { what: "invariants that read times", faults: 2, saga: hold().returns(), judges: ({ endedAt }) => endedAt },
])("the pruned search reaches every end that the full one does, with $what", async ({ faults, ...world }) => {
  await expectSameEnds((ends) => logging(ends, world), faults);
});

async function expectSameEnds(checkOf, faults) {
  const [full, pruned] = [[], []];
  const whole = await explore(checkOf(full), { faults, samples: 0, prune: false });
  const part = await explore(checkOf(pruned), { faults, samples: 0 });
  expect(new Set(full).size).toBeGreaterThan(2);
  expect([...new Set(pruned)].sort()).toEqual([...new Set(full)].sort());
  expect([whole.skipped, whole.assumes]).toEqual([0, []]);
  expect(part.assumes[0]).toContain("the same calls in the same order");
  expect(pruned.length).toBeLessThan(full.length);
  return { whole, part };
}

/** A stock and a till that share nothing. `hidden` leaves the provider's calls out of the till's state. */
function shopping(ends, { entry, hidden = false, judges = ({ status }) => status, onCall = none }) {
  const [stock, till] = [new Database(":memory:"), new Database(":memory:")];
  stock.exec("CREATE TABLE moves (what TEXT)");
  const stores = [sqlite(stock), sqlite(till)];
  const { pay } = contract("till", { pay: { input: Any, output: Any } });
  return defineCheck({
    saga: hold().pivot("pay", pay, none).returns(),
    cases: { only: { input: {}, ...entry } },
    async setUp() {
      for (const store of stores) await store.rows.open();
      stock.exec("DELETE FROM moves; DELETE FROM skald_barrier");
      till.exec("DELETE FROM skald_barrier");
      const calls = [];
      const move =
        (what) =>
        ({ tx, id }) =>
          tx.prepare("INSERT INTO moves VALUES (?)").run(`${what} ${id}`) && {};
      const call =
        (what) =>
        ({ id }) => {
          if (what === "charge") onCall(moves());
          return { count: calls.push(`${what} ${id}`) };
        };
      const moves = () => stock.prepare("SELECT what FROM moves ORDER BY rowid").all();
      return {
        participants: [
          implement({ hold: shop.hold }, stores[0], { hold: { run: move("hold"), undo: move("free") } }),
          implement({ pay }, stores[1], {
            pay: { outside: true, keyLifetime: "15s", run: call("charge"), reconcile: call("ask") },
          }),
        ],
        stateOf: (name) => (name === "shop" ? moves() : hidden ? null : calls),
        invariants: (outcomes) => void ends.push(JSON.stringify([moves(), calls, outcomes.map(judges)])),
      };
    },
  });
}

test.each([
  { what: "a rival", faults: 2 },
  { what: "invariants that read failures", faults: 2, judges: ({ failure }) => failure },
  { what: "three faults", faults: 3, entry: alone },
])("so it does when the world names its participants' states, with $what", async ({ faults, ...world }) => {
  const { whole, part } = await expectSameEnds((ends) => shopping(ends, world), faults);
  expect(part.assumes.join()).toContain("stateOf");
  expect(part.skipped).toBeGreaterThan(0);
  expect(part.schedules).toBeLessThan(whole.schedules);
});

test("a participant that is asked nothing new is not called", async () => {
  const counts = [];
  await explore(shopping([], { onCall: (moves) => counts.push(moves.length) }), { samples: 0 });
  expect(counts).toContain(0);
});

test("participants that share data, against their promise, turn the pruning off and fail no check", async () => {
  const onCall = (moves) => expect(moves).not.toEqual([]);
  const { assumes } = await explore(shopping([], { onCall }), { samples: 0 });
  expect(assumes).toEqual([expect.stringContaining("turned off")]);
});

test("a stateOf that leaves out what an answer depends on turns the pruning off", async () => {
  const { assumes } = await explore(shopping([], { entry: alone, hidden: true }), { samples: 0 });
  expect(assumes).toEqual([expect.stringContaining("turned off")]);
});

/** Many cases of one outside call. `stateOf` forgets the provider, whose keys only the last case leaves out. */
function mailing() {
  const db = new Database(":memory:");
  const store = sqlite(db);
  const cases = Array.from({ length: 16 }, (_, n) => [n, { input: { n, keyless: n === 15 }, rival: false }]);
  return defineCheck({
    saga: begin()
      .retryable("t", shop.tell, ({ input }) => input)
      .returns(),
    cases: Object.fromEntries(cases),
    async setUp() {
      await store.rows.open();
      db.exec("DELETE FROM skald_barrier");
      const mails = new Set();
      const run = ({ key, input }) => mails.add(input.keyless ? mails.size : key) && {};
      return {
        participants: [implement({ tell: shop.tell }, store, { tell: { outside: true, keyLifetime: "30d", run } })],
        stateOf: () => null,
        invariants: () => (mails.size > 1 ? ["two mails"] : []),
      };
    },
  });
}

test("a bug of one fault is found although stateOf leaves out the stand-in that shows it", async () => {
  await expect(explore(mailing(), { faults: 1, samples: 0 })).rejects.toThrow("two mails");
});

test("invariants that change their outcomes change nothing for other schedules", async () => {
  const lengths = new Set();
  const check = shopping([], {
    entry: { input: { to: [1] } },
    judges: ({ input }) => void lengths.add(input.to.splice(0).length),
  });
  await explore(check, { samples: 0 });
  expect([...lengths]).toEqual([1]);
});

function answering(run, invariants = () => []) {
  return defineCheck({
    saga: hold()
      .compensable("b", shop.hold, ({ results }) => results.a)
      .returns(),
    cases: { only: { input: {}, rival: false } },
    setUp: () => ({
      participants: [implement({ hold: shop.hold }, memory(), { hold: { run, undo() {} } })],
      invariants,
    }),
  });
}

test("a bug that needs three faults is found by the same schedule with and without pruning", async () => {
  const check = answering(({ attempt }) => (attempt > 3 ? JSON.parse("{") : {}));
  const found = async (prune) => (await failureOf(explore(check, { faults: 3, samples: 0, prune }))).report.violation;
  const { schedule } = await found(true);
  expect(schedule.faults).toHaveLength(3);
  expect(schedule).toEqual((await found(false)).schedule);
});

test("a world with random answers is searched in full, and the report says why", async () => {
  const check = answering(() => ({ id: randomUUID() }));
  const report = await explore(check, { samples: 0 });
  expect(report.assumes).toEqual([expect.stringMatching(/turned off.*random ids/)]);
  expect(report.exhausted).toEqual((await explore(check, { samples: 0, prune: false })).exhausted);
});
