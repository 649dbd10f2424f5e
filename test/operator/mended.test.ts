import { expect, test } from "vitest";
import { afterRepeat, isAchieved, mendedFrom, mendedWords } from "../../src/operator/mended.js";

const fared = (result) => ({ saga: "order", id: "a", result, why: result });

test("a request that may have been recorded stays so until a repeat of it is answered", () => {
  const after = (earlier, repeat) => afterRepeat(fared(earlier), fared(repeat)).result;
  expect([after("unconfirmed", "unsent"), after("partial", "unsent")]).toEqual(["unconfirmed", "partial"]);
  expect([after("unconfirmed", "applied"), after("refused", "unsent")]).toEqual(["applied", "unsent"]);
});

test("an answer without a receipt, as from an engine of 0.2.0, is neither a success nor a refusal", () => {
  const mended = mendedFrom({ saga: "order", id: "a", status: "running" });
  expect([isAchieved(mended), mendedWords("cancel", mended)]).toEqual([false, expect.stringMatching(/^perhaps/)]);
});
