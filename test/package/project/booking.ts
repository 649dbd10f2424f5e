// A saga and its participant, for every kind of project that scripts/check-package.sh tries.
import { implement, memory, saga } from "skald-sagas";
import { contract } from "skald-sagas/contract";
import { z } from "zod";

export const Order = z.object({ seats: z.int() });
export const till = contract("till", {
  charge: { input: Order, output: z.object({ cents: z.int() }), rejects: { declined: z.object({}) } },
});

export const booking = saga("booking", { version: 1, input: Order, deadline: "1m" })
  .pivot("payment", till.charge, ({ input }) => input)
  .returns(({ results }) => results.payment);

export function cashier(priceOf: (seats: number) => number) {
  return implement(till, memory(), {
    charge: { run: ({ input: { seats }, reject }) => (seats > 4 ? reject("declined", {}) : { cents: priceOf(seats) }) },
  });
}
