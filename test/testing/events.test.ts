// A club whose new members are announced by an event, get a card by a saga, and are welcomed once that has ended.
import Database from "libsql";
import { contract, event, implement, memory, saga, sqlite, subscriber } from "skald-sagas";
import { defineCheck, explore, faultScenario } from "skald-sagas/testing";
import { expect, test } from "vitest";
import { z } from "zod";
import { failureOf } from "../core/shop.js";

const Member = z.object({ name: z.string() });
const Joined = event("Joined", Member);
const Paid = event("Paid", Member);
const Printed = event("Printed", Member);
const press = contract("press", { print: { input: Member, output: z.object({}), rejects: { jammed: z.object({}) } } });
const card = saga("card", { version: 1, input: Member })
  .pivot("print", press.print, ({ input }) => input)
  .returns();

/** `change` gets the world's parts, and returns the handlers that replace sound ones. */
function club(change = () => ({}), spec = { name: "club" }) {
  function setUp() {
    const db = new Database(":memory:");
    db.exec("CREATE TABLE members (name TEXT PRIMARY KEY, paid INTEGER DEFAULT 0); CREATE TABLE cards (name TEXT)");
    const store = sqlite(db);
    const mails = new Map();
    const names = [];
    const handlers = {
      joined: {
        starts: [card],
        run({ data, tx, start }) {
          tx.prepare("INSERT OR IGNORE INTO members (name) VALUES (?)").run(data.name);
          start(card, { id: data.name, input: data });
        },
      },
      paid: { run: ({ data, tx }) => tx.prepare("REPLACE INTO members VALUES (?, 1)").run(data.name) },
      printed: { run: ({ data, tx }) => tx.prepare("INSERT INTO cards VALUES (?)").run(data.name) },
      ended: {
        outside: true,
        from: "oldest",
        keyLifetime: "1d",
        status: "completed",
        run: ({ key, input }) => mails.set(key, input.name),
      },
      ...change({ mails }),
    };
    const desk = subscriber("desk", store);
    const outbox = desk.outbox({ publishes: [Joined, Paid] });
    const office = subscriber("office", store)
      .on(Joined, handlers.joined)
      .on(Paid, handlers.paid)
      .on(Printed, handlers.printed)
      .onEnded(card, handlers.ended);
    const print = { publishes: [Printed], run: ({ input, publish }) => publish(Printed, input) ?? {} };
    const count = (from) => db.prepare(`SELECT * FROM ${from}`).all().length;
    const begin = ({ id }) =>
      outbox.transaction(({ publish }) => {
        names.push(id);
        for (const type of [Joined, Paid]) publish(type, { name: id }, { correlationId: id });
      });
    return {
      participants: [desk, office, implement(press, store, { print })],
      begin: spec.saga ? undefined : (handlers.begin?.(outbox, db, names) ?? begin),
      invariants(outcomes) {
        const done = outcomes.filter(({ status }) => status === "completed").length;
        return [
          !spec.saga && outcomes.length !== names.length && `${outcomes.length} sagas for ${names.length} members`,
          count("members WHERE paid") !== names.length && "a payment is lost",
          count("cards") !== done && `heard ${count("cards")} of ${done}`,
          mails.size !== done && `${mails.size} mails for ${done} cards`,
        ].filter(Boolean);
      },
      close: () => db.close(),
    };
  }
  return defineCheck({ cases: { one: { input: { name: "a" }, rival: false } }, setUp, ...spec });
}

const outside = { outside: true, from: "oldest", keyLifetime: "1d", status: "completed" };
const update = ({ data, tx }) => tx.prepare("UPDATE members SET paid = 1 WHERE name = ?").run(data.name);

test.each([
  {
    bug: "a subscriber that always throws",
    change: () => ({ paid: { run: ({ tx }) => tx.exec("UPDATE members SET payed = 1") } }),
    problem: /Paid to office .*no such column: payed\n.*events\.test/s,
  },
  {
    bug: "a subscriber to a saga's end that always throws",
    change: () => ({ ended: { run: () => JSON.parse("{") } }),
    problem: /ended\.card to office fails, although nothing has gone wrong: SyntaxError/,
  },
  {
    bug: "a subscriber that relies on the order of events",
    change: () => ({ paid: { run: update } }),
    faults: ["reorder at Joined to office"],
    problem: /a payment is lost/,
  },
  {
    bug: "a mail without its key",
    change: ({ mails }) => ({ ended: { ...outside, run: ({ input }) => mails.set(mails.size, input.name) } }),
    faults: ["freeze at card's ended.card to office, beforeCall"],
    problem: /2 mails for 1 cards/,
  },
  {
    bug: "a mail from inside a SQL subscriber",
    change: ({ mails }) => ({ ended: { status: "completed", run: ({ input }) => mails.set(mails.size, input.name) } }),
    faults: ["crashParticipant at card's ended.card to office, beforeCommit"],
    problem: /2 mails for 1 cards/,
  },
  {
    bug: "a welcome for a saga that failed",
    change: ({ mails }) => ({ ended: { ...outside, status: undefined, run: ({ key }) => mails.set(key, "") } }),
    faults: ["lateRequest at card's run print"],
    problem: /1 mails for 0 cards/,
  },
  {
    bug: "one saga id for two inputs",
    change: () => ({
      paid: { starts: [card], run: ({ data, start }) => start(card, { id: data.name, input: { name: "other" } }) },
    }),
    problem: /start card from office is refused: .*another input/,
  },
  {
    bug: "a loop of events",
    change: () => ({ paid: { publishes: [Paid], run: ({ data, publish }) => publish(Paid, data) } }),
    problem: /Paid is in a loop: 17 events/,
  },
  {
    bug: "a loop through a saga",
    change: () => ({
      ended: { starts: [card], run: ({ key, input, start }) => start(card, { id: key, input }) },
    }),
    problem: /100 sagas have been started/,
  },
])("the search finds $bug", async ({ change, faults = [], problem }) => {
  const { violation } = (await failureOf(explore(club(change), { faults: 1, samples: 0 }))).report;
  expect(violation.problems.join("\n")).toMatch(problem);
  expect(violation.schedule.faults).toEqual(faults);
  await expect(faultScenario(club(change), violation.schedule)).rejects.toThrow(problem);
});

test("the sound club passes alone and with a rival, and all of it is reached", async () => {
  const report = await explore(club(undefined, { name: "club", cases: { two: { input: {} } } }), {
    faults: 1,
    samples: 30,
  });
  expect(report.saga).toBe("club");
  expect(report.notCovered).toHaveLength(3);
});

test("a subscriber may throw until an earlier event has come", async () => {
  const run = (context) => update(context).changes === 1 || JSON.parse("not yet a member");
  const check = club(() => ({ paid: { run } }));
  expect((await explore(check, { faults: 1, samples: 0 })).violations).toBe(0);
  const story = await faultScenario(check, { case: "one", faults: ["lateRequest at Joined to office"] });
  expect(story).toMatch(/Paid to office becomes a dead letter.*operator retries Paid to office.*is acknowledged/s);
});

test("a saga's check hears its events and its end, and names the subscribers that it never ran", async () => {
  const { notCovered } = await explore(club(undefined, { saga: card }), { faults: 1, samples: 0 });
  expect(notCovered.filter((line) => line.includes("subscriber"))).toEqual([
    "the subscriber office on Joined, which no schedule gave an event",
    "the subscriber office on Paid, which no schedule gave an event",
  ]);
});

test("what is sent in the service's own transaction is found too", async () => {
  const begin =
    (outbox, db, names) =>
    async ({ id }) => {
      names.push(id);
      await outbox.transaction(() => {});
      db.exec("BEGIN");
      await outbox.join(db, ({ publish }) => [Joined, Paid].map((type) => publish(type, { name: id })));
      db.exec("COMMIT");
    };
  expect(
    await faultScenario(
      club(() => ({ begin })),
      { case: "one", faults: [] },
    ),
  ).toContain("completed");
});

test.each([
  ["loseRequest at Paid to office", /Paid to office is lost.*10s .*Paid to office is acknowledged/s],
  ["loseReply at start card from office", /the acknowledgement of start card from office is lost.*completed/s],
  ["lateRequest at start card from office", /is delayed until nothing else is left.*started/s],
  ["repeat at card's ended.card to office", /is acknowledged.*is copied.*ended\.card to office is acknowledged/s],
  ["crashParticipant at Joined to office, beforeCommit", /office crashes in Joined to office.*10s.*completed/s],
])("%s is survived", async (fault, story) => {
  expect(await faultScenario(club(), { case: "one", faults: [fault] })).toMatch(story);
});

test.each([
  ["onEnded", /ended\.\* to watcher/],
  ["onStuck", /stuck\.\* to watcher/],
])("a check finds a bug in a subscriber with %s for every saga", async (method, problem) => {
  const post = contract("post", { send: { input: Member, output: z.object({}) } });
  const letter = saga("letter", { version: 1, input: Member })
    .retryable("send", post.send, ({ input }) => input, { retryFor: 1 })
    .returns();
  const checkWith = (run) =>
    defineCheck({
      saga: letter,
      cases: { one: { input: { name: "a" }, rival: false } },
      setUp: () => ({
        participants: [
          implement(post, memory(), { send: { run: () => ({}) } }),
          subscriber("watcher", memory())[method]("*", { run }),
        ],
        invariants: () => [],
      }),
    });
  await explore(checkWith(() => {}));
  await expect(explore(checkWith(() => JSON.parse("{")))).rejects.toThrow(problem);
});
