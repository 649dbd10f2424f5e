import { contract, saga } from "skald-sagas";
import { z } from "zod";

export const Order = z.object({
  id: z.string().regex(/^[\w-]{1,64}$/),
  title: z.string().max(200),
  quantity: z.int().min(1).max(1000),
});
const Nothing = z.object({});

export const shop = contract("shop", {
  refuse: { input: Order, output: Nothing },
  reserve: { input: Order, output: Nothing, rejects: { outOfStock: Nothing } },
  confirm: { input: Order, output: Nothing },
});

/** The order's row is written with the saga's start, so all that its first step has to do is refuse it on a failure. */
export const fulfilment = saga("fulfilment", { version: 1, input: Order })
  .undoOnly("order", shop.refuse, ({ input }) => input)
  .pivot("stock", shop.reserve, ({ input }) => input)
  .retryable("confirmation", shop.confirm, ({ input }) => input)
  .returns();
