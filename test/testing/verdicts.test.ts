import { expect, test } from "vitest";
import { memory, subscriber } from "../../src/index.js";
import { defineCheck, explore } from "../../src/testing/index.js";
import { search } from "../../src/testing/search.js";

const noFault = { faults: 0, samples: 0 };
const judgedBy = (invariants) =>
  defineCheck({
    name: "till",
    cases: { one: { input: {}, rival: false } },
    setUp: () => ({ participants: [subscriber("till", memory())], begin() {}, invariants }),
  });

test.each([
  ["an error", () => new Error("a cent is lost")],
  ["a set", () => new Set(["a cent is lost"])],
  ["an iterator", () => ["a cent is lost"].values()],
])("invariants that return %s of problems fail the check", async (_, invariants) => {
  await expect(explore(judgedBy(invariants), noFault)).rejects.toThrow("a cent is lost");
});

test.each([{ ok: false }, {}, null, false, true, 0, "a cent is lost", new Map([["cents", 1]]), new Date(0)])(
  "invariants that return %o are refused",
  async (answer) => {
    const check = judgedBy(async () => answer);
    await expect(explore(check, noFault)).rejects.toMatchObject({
      code: "invalid",
      message: expect.stringContaining("must throw, return a list of problems, or return nothing"),
    });
  },
);

test("a violation that does not come again without the workers is named in the report", async () => {
  let worlds = 0;
  const check = judgedBy(() => (worlds++ === 0 ? ["a cent is lost"] : []));
  const start = () => ({ ready: Promise.reject(new Error("cannot start")), stop: async () => {} });
  const { violations, notCovered } = await search(check, noFault, { count: 1, afterMs: 0, start });
  expect(violations).toBe(0);
  expect(notCovered[0]).toMatch(/^a violation in case "one" .* by chance: a cent is lost$/);
});
