import { expect, test } from "vitest";
import { z } from "zod";
import { jsonSchemaOf } from "../../src/core/schema.js";
import { shapeOf } from "../../src/operator/shapes.js";

const Money = z.object({ cents: z.int() }).meta({ id: "ShapedMoney" });
const Tree = z.object({
  get parts() {
    return z.array(Tree);
  },
});

test.each([
  ['{ "at": [number, number] }', z.object({ at: z.tuple([z.number(), z.number()]) })],
  ["[string, number, …]", z.tuple([z.string()], z.number())],
  ['{ "cents": integer }', Money],
  ['{ "net": { "cents": integer }, "tax"?: { "cents": integer } }', z.object({ net: Money, tax: Money.optional() })],
  ['{ "tree": { "parts": […, …] } }', z.object({ tree: Tree })],
  ["{ [key]: number }", z.record(z.string(), z.number())],
  ["{}", z.looseObject({})],
  ["{}", z.strictObject({})],
  ['"a" | "b" | null', z.enum(["a", "b"]).nullable()],
])("an operator is told that an output must be %s", (shape, schema) => {
  expect(shapeOf(jsonSchemaOf(schema))).toBe(shape);
});
