import { contract, implement, memory } from "skald-sagas";
import { defineCheck, explore, faultScenario } from "skald-sagas/testing";
import { expect, test } from "vitest";
import { Any, begin, failureOf, none, play } from "../core/shop.js";

const limited = (limit) => contract("post", { send: { input: Any, output: Any, undoable: true, limit } });

function three(post, options) {
  return begin()
    .parallel((group) =>
      group
        .compensable("a", post.send, none, options)
        .compensable("b", post.send, none, options)
        .compensable("c", post.send, none, options),
    )
    .returns();
}

test("in a scenario, a command beyond the concurrency leaves when another is answered", () =>
  play(three(limited({ concurrency: 2 })))
    .expectRun("a")
    .expectRun("b")
    .expectNoCommand()
    .done({})
    .expectRun("c")
    .done({})
    .replyTo("a")
    .done({})
    .expectCompleted());

test("in a scenario, a command beyond the rate leaves a whole period after an answer", () =>
  play(three(limited({ rate: { calls: 2, per: "30s" } })))
    .expectRun("a")
    .done({})
    .expectRun("b")
    .done({})
    .advance("29s")
    .expectNoCommand()
    .advance("1s")
    .expectRun("c")
    .done({})
    .expectCompleted());

test("a dead engine's permit comes back only after maxCallTime", () =>
  play(three(limited({ concurrency: 1, maxCallTime: "20s" })))
    .expectRun("a")
    .restart()
    .done({})
    .advance("20s")
    .expectNoCommand()
    .advance("1s")
    .expectRun("b"));

test("a step's time runs while it waits for a permit, and its undo needs one too", () =>
  play(three(limited({ rate: { calls: 2, per: "1h" } })))
    .expectRun("a")
    .done({})
    .expectRun("b")
    .done({})
    .advance("2m")
    .expectDeadLetter({
      step: "c",
      message: "post.send gave no verdict on run within 2m: its turn to be sent never came",
    })
    .expectNoCommand()
    .advance("58m")
    .expectUndo("c"));

/** A provider that allows one call in 10 s, and a saga with its rival. */
function mailing(limit, options) {
  const post = limited(limit);
  return defineCheck({
    saga: begin().compensable("a", post.send, none, options).returns(),
    cases: { only: { input: {} } },
    setUp({ now }) {
      const times = [];
      const call = () => times.push(now()) && {};
      return {
        participants: [implement(post, memory(), { send: { run: call, undo: call } })],
        invariants: () => (times.some((at, index) => at - times[index - 1] < 10_000) ? ["called too often"] : []),
      };
    },
  });
}

test("a check holds a saga and its rival to one limit", async () => {
  const loose = await failureOf(explore(mailing({ rate: { calls: 2, per: "10s" } }), { faults: 0, samples: 0 }));
  expect(loose.report.violation.problems).toEqual(["called too often"]);
  const kept = mailing({ rate: { calls: 1, per: "10s" } });
  expect(await faultScenario(kept, { case: "only", rival: true, faults: [] })).toMatch(/10s {2}saga-2 {2}a is done/);
  await faultScenario(kept, { case: "only", rival: true, faults: ["cancel at run a"] });
});

test("a check finds a limit that leaves the rival no time", async () => {
  const rate = { calls: 1, per: "5m" };
  const { message } = await failureOf(explore(mailing({ rate }), { faults: 0, samples: 0 }));
  expect(message).toMatch(/saga-2 .* it times out at a\. Its command's limit left it no turn/);
  await explore(mailing({ rate }, { timeout: "10m" }), { faults: 0, samples: 0 });
});
