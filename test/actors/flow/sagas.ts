// The sagas of the tests of flow control. `skald serve` loads this file too.
import { contract, saga } from "skald-sagas";
import { z } from "zod";

const open = { input: z.any(), output: z.any() };

export const provider = contract("provider", {
  rated: { ...open, limit: { rate: { calls: 5, per: "1s" } } },
  narrow: { ...open, limit: { concurrency: 2, maxCallTime: "3s" } },
  free: { ...open, undoable: true },
});

const input = z.object({ customer: z.string().optional() });
const byCustomer = { key: ({ input }: { input: z.infer<typeof input> }) => input.customer as string };
const pass = ({ input }: { input: unknown }) => input;

export const rated = saga("rated", { version: 1, input }).retryable("call", provider.rated, pass).returns();
export const narrow = saga("narrow", { version: 1, input }).retryable("call", provider.narrow, pass).returns();

export const keyed = saga("keyed", { version: 1, input, queue: byCustomer })
  .compensable("first", provider.free, pass)
  .retryable("last", provider.rated, pass)
  .returns();

/** Holds its key until it is signalled. */
export const gated = saga("gated", { version: 1, input, queue: byCustomer })
  .compensable("first", provider.free, pass)
  .waitFor("go", z.any(), { timeout: "1h" })
  .returns();
