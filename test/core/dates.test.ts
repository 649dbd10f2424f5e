// Sleeps until a date. A scenario's clock begins on 1 January 2030.
import { scenario } from "skald-sagas/testing";
import { describe, expect, test } from "vitest";
import { begin, failureOf, none, play, shop } from "./shop.js";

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
