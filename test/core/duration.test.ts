import { expect, test } from "vitest";
import { toMs } from "../../src/core/duration.js";

test.each(["6M", "6 M", "1y 6M", "1H30M", "0.5M 2d"])("%s is refused, as it could mean months or minutes", (text) => {
  expect(() => toMs(text, "retention")).toThrow('retention has the unit "M": write "m" for minutes or "mo" for months');
});

test("the units that it advises mean what it says", () => {
  expect(["6m", "6MIN", "6MS"].map((text) => toMs(text, "it"))).toEqual([360_000, 360_000, 6]);
  expect(Math.round(toMs("6mo", "it") / 86_400_000)).toBe(183);
});
