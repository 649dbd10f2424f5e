import { contract, saga, schedule } from "skald-sagas";
import { z } from "zod";

const Nothing = z.object({});
const Month = z.object({ month: z.string().regex(/^\d{4}-\d\d$/) });
const Renewal = Month.extend({ customer: z.string(), cents: z.int() });

export const accounts = contract("accounts", {
  renewAll: { input: Month, output: z.object({ count: z.int() }) },
  invoice: { input: Renewal, output: Nothing, undoable: true },
  extend: { input: Renewal, output: Nothing },
  askForReview: { input: Renewal, output: Nothing },
});

/** The two payment providers take the same command. */
const provider = { charge: { input: Renewal, output: Nothing, rejects: { declined: Nothing } } } as const;
export const cards = contract("cards", provider);
export const debits = contract("debits", provider);

/** One customer's month. Its versions share these steps. */
const month = (version: number) =>
  saga("renewal", { version, input: Renewal })
    .compensable("invoice", accounts.invoice, ({ input }) => input)
    .firstOf("payment", (first) =>
      first
        .pivot("card", cards.charge, ({ input }) => input, { timeout: "30s" })
        .pivot("debit", debits.charge, ({ input }) => input),
    )
    .retryable("access", accounts.extend, ({ input }) => input)
    .sleepUntil("lateInMonth", ({ input }) => `${input.month}-25T09:00:00Z`);

export const renewalV1 = month(1).returns(({ results }) => ({ paidBy: results.payment.by }));

/** It gains a last step. `skald migrate` gives that to the renewals that are asleep. */
export const renewalV2 = month(2)
  .retryable("review", accounts.askForReview, ({ input }) => input)
  .returns(({ results }) => ({ paidBy: results.payment.by }));

export const billing = saga("billing", { version: 1, input: Month })
  .retryable("renewals", accounts.renewAll, ({ input }) => input)
  .returns(({ results }) => results.renewals);

/** Each month has work of its own, so no later tick may take the place of one that is late. */
export const monthly = schedule("monthly", {
  saga: billing,
  cron: "0 0 1 * *",
  timeZone: "Europe/Berlin",
  missed: "all",
  input: ({ date }) => ({ month: date.slice(0, 7) }),
});
