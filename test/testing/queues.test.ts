import { implement, memory } from "skald-sagas";
import { defineCheck, explore, scenario } from "skald-sagas/testing";
import { expect, test } from "vitest";
import { begin, failureOf, none, play, shop } from "../core/shop.js";

const queue = { key: () => "acme" };

/** Two sagas that each read a balance and write it back one higher, and tell someone if they are undone. */
function incrementing(options) {
  return defineCheck({
    saga: begin(options)
      .undoOnly("sorry", shop.tell, none)
      .check("read", shop.ask, none)
      .retryable("write", shop.tell, ({ results }) => ({ balance: results.read.balance + 1 }))
      .returns(),
    cases: { only: { input: {} } },
    setUp() {
      let balance = 0;
      const handlers = {
        ask: { run: () => ({ balance }) },
        tell: {
          run({ input }) {
            balance = input.balance ?? balance;
            return {};
          },
        },
      };
      return {
        participants: [implement({ ask: shop.ask, tell: shop.tell }, memory(), handlers)],
        invariants: (outcomes) => expect(balance).toBe(outcomes.filter(({ status }) => status === "completed").length),
      };
    },
  });
}

test("a check finds a lost update, and finds none once the sagas queue by key", async () => {
  expect((await failureOf(explore(incrementing({})))).report.violation.schedule.rival).toBe(true);
  expect((await explore(incrementing({ queue }), { samples: 50 })).violations).toBe(0);
});

test("in a scenario the turn comes at once, and the history replays", async () => {
  const queued = begin({ queue }).retryable("tell", shop.tell, none).returns();
  const { history } = await play(queued).expectRun("tell").done().expectCompleted();
  expect((await scenario.fromHistory(queued, history)).answer.status).toBe("completed");
});

test.each([
  [{}, "needs a function that gives the key"],
  [{ ...queue, concurrency: 101 }, "from 1 to 100"],
  [{ ...queue, limit: 2 }, "has no option limit"],
])("the queue %j is refused", (queue, message) => expect(() => begin({ queue })).toThrow(message));
