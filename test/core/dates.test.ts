// Delayed starts, and sleeps until a date. A scenario's clock begins on 1 January 2030.
import { implement, memory, saga } from "skald-sagas";
import { defineCheck, explore, scenario } from "skald-sagas/testing";
import { describe, expect, test } from "vitest";
import { Any, begin, failureOf, none, play, shop } from "./shop.js";

describe("a sleep until a date", () => {
  const until = (date) => begin().sleepUntil("nap", date).retryable("ship", shop.tell, none).returns();
  const given = until(({ input }) => input.at);

  test.each(["2030-01-03T01:00:00+01:00", new Date("2030-01-03T00:00Z")])("ends at %s, through a restart", (at) =>
    play(given, { at })
      .restart({ downFor: "1d" })
      .advance("23h 59m")
      .expectWaiting("nap")
      .advance("1m")
      .expectRun("ship"),
  );

  test("that has passed ends at once", () => play(until("2001-01-01T00:00Z")).advance(0).expectRun("ship"));

  test("with no zone is refused when it is declared, and makes the saga stuck when it is computed", async () => {
    expect(() => until("2030-01-03")).toThrow("the date of sleep nap needs a time of day and a zone");
    await play(given, { at: "2030-01-03T09:00" })
      .expectDeadLetter({ step: "nap" })
      .expectStuck("nap", /needs a time of day and a zone/);
  });

  test("replays from its history, unless the code now gives another date", async () => {
    const { history } = await play(until("2030-01-03T00:00Z")).advance("2d").expectRun("ship");
    await scenario.fromHistory(until("2030-01-03T01:00+01:00"), history).expectRun("ship");
    const error = await failureOf(scenario.fromHistory(until("2030-01-04T00:00Z"), history));
    expect(error.message).toContain("sleeps until 2030-01-04T00:00:00Z");
  });
});

describe("a delayed start", () => {
  const later = (definition, time = { delay: "1d" }) => scenario(definition, { input: {}, ...time });
  const holding = (options) => begin(options).compensable("a", shop.hold, none, { timeout: "1d" }).returns();

  test.each([{ delay: "1d" }, { startAt: "2030-01-02T00:00Z" }])("with %j begins when it is due", (time) =>
    later(holding(), time).advance("23h 59m").expectWaiting("(start)").advance("1m").expectRun("a"),
  );

  test("has its whole deadline, even if it was held while it waited and begins late", () =>
    later(holding({ deadline: "1h" }))
      .restart({ sagas: [] })
      .expectDeadLetter()
      .restart({ downFor: "2d", sagas: [holding({ deadline: "1h" })] })
      .advance(0)
      .expectRun("a")
      .advance("59m")
      .expectWaiting("a")
      .advance("1m")
      .expectDeadLetter({ cause: "timedOut" })
      .expectUndo("a"));

  test("that is cancelled runs its undo-only steps alone", () =>
    later(
      begin({ queue: { key: () => "k" } })
        .undoOnly("sorry", shop.tell, none)
        .check("a", shop.ask, none)
        .returns(),
    )
      .cancel()
      .expectRun("sorry")
      .done()
      .expectCompensated({ step: "(start)", code: "cancelled" }));

  test("is put through faults by a check, in a case and from an outbox", async () => {
    const times = new Set();
    const check = defineCheck({
      saga: begin().retryable("tell", shop.tell, none).returns(),
      cases: { only: { input: {}, delay: "1d", rival: false } },
      setUp({ now }) {
        const began = now();
        const child = saga("child", { version: 1, input: Any }).check("ask", shop.ask, none).returns();
        const note = (step) =>
          times.add(`${step} ${Math.min(Math.floor((now() - began) / 86_400_000), step === "tell" ? 1 : 8)}`) && {};
        const handlers = {
          tell: {
            starts: [child],
            run({ start }) {
              start(child, { id: "c", input: {}, delay: "7d" });
              return note("tell");
            },
          },
          ask: { run: () => note("ask") },
        };
        return { participants: [implement({ ask: shop.ask, tell: shop.tell }, memory(), handlers)], invariants() {} };
      },
    });
    expect((await explore(check, { samples: 0 })).violations).toBe(0);
    expect([...times]).toEqual(["tell 1", "ask 8"]);
  });
});
