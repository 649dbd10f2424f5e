import { setImmediate as nextTurn } from "node:timers/promises";
import { expect, onTestFinished, test } from "vitest";
import { z } from "zod";
import * as mini from "zod/mini";
import { z as z3 } from "zod/v3";
import { parse } from "../../src/core/schema.js";

const lookUp = () => Promise.reject(new Error("lookup failed"));
const Tree = z.lazy(() => z.union([z.string().refine(lookUp), z.array(Tree)]));

test.each([
  ["a refinement", z.object({ id: z.string().refine(lookUp) }), { id: "a" }],
  ["two refinements", z.string().refine(lookUp).superRefine(lookUp), "a"],
  ["a transform", z.array(z.string().transform(lookUp).optional()), ["a", "b"]],
  [
    "a codec",
    z.object({ id: z.codec(z.string(), z.string(), { decode: lookUp, encode: String }).nullable() }),
    { id: "a" },
  ],
  ["a custom type", z.record(z.string(), z.custom(lookUp)), { id: "a" }],
  ["a recursive schema", Tree, [["a"]]],
  ["zod/mini", mini.object({ id: mini.string().check(mini.refine(lookUp)) }), { id: "a" }],
  ["zod 3's refinement", z3.object({ id: z3.string().refine(lookUp) }), { id: "a" }],
  ["zod 3's transform", z3.array(z3.string().transform(lookUp)), ["a"]],
])("a schema that rejects tells its caller, and leaves no unhandled rejection: %s", async (_, schema, value) => {
  const unhandled = [];
  const note = (error) => unhandled.push(error);
  process.on("unhandledRejection", note);
  onTestFinished(() => void process.off("unhandledRejection", note));
  await expect(parse(schema, value, "input")).rejects.toThrow("lookup failed");
  await nextTurn();
  expect(unhandled).toEqual([]);
});
