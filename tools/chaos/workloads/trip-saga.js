// A saga of every shape that the checkout lacks: every kind of step, and every option that changes the way through it.
import { z } from "zod";
import { contract, saga } from "../../../dist/index.js";

const Nothing = z.object({});
const Item = z.object({ item: z.string() });
const Approval = z.object({ code: z.string() });

export const agency = contract("agency", {
  hold: {
    input: Item.extend({ pool: z.string() }),
    output: z.object({ holdId: z.number() }),
    rejects: { soldOut: Nothing },
    undoable: true,
  },
  vet: { input: z.object({ cents: z.number() }), output: Nothing, rejects: { suspect: Nothing } },
  issue: { input: Item, output: Nothing },
});

export const treasury = contract("treasury", {
  debit: {
    input: Approval.extend({ cents: z.number() }),
    output: z.object({ debitId: z.string() }),
    rejects: { bounced: Nothing },
  },
});

export const restMs = 150;

export const isSuspect = ({ cents }) => cents % 47 === 0;
export const isInsured = ({ cents }) => cents % 2 === 0;
export const findsLounge = ({ cents }) => cents % 3 === 0;

const stay = saga("stay", { version: 1, input: z.object({ hotel: z.string() }) })
  .compensable("room", agency.hold, ({ input }) => ({ item: "room", pool: input.hotel }))
  .sleep("rest", restMs)
  .compensable("table", agency.hold, () => ({ item: "table", pool: "roomy" }))
  .returns(({ results }) => results.room.holdId);

const Trip = z.object({ car: z.string(), hotel: z.string(), legs: z.array(z.string()), cents: z.number() });

export const trip = saga("trip", { version: 1, input: Trip, deadline: "15s" })
  .undoOnly("apology", agency.issue, () => ({ item: "apology" }))
  .check("vetting", agency.vet, ({ input }) => ({ cents: input.cents }))
  .compensable("file", agency.hold, () => ({ item: "file", pool: "roomy" }), { expose: ({ holdId }) => holdId })
  .parallel((group) =>
    group
      .compensable("car", agency.hold, ({ input }) => ({ item: "car", pool: input.car }))
      .saga("stay", stay, ({ input }) => ({ hotel: input.hotel })),
  )
  .each(
    "legs",
    ({ input }) => input.legs.map((pool, leg) => ({ item: `seat${leg}`, pool })),
    (leg) => leg.compensable("seat", agency.hold, ({ item }) => item),
    { concurrency: 2 },
  )
  .compensable("insurance", agency.hold, () => ({ item: "insurance", pool: "roomy" }), {
    when: ({ input }) => isInsured(input),
  })
  .compensable(
    "lounge",
    agency.hold,
    ({ input }) => ({ item: "lounge", pool: findsLounge(input) ? "roomy" : "none" }),
    { accept: ["soldOut"] },
  )
  .waitFor("approval", Approval, { timeout: "3s" })
  .pivot("payment", treasury.debit, ({ input, results }) => ({ cents: input.cents, code: results.approval.code }))
  .parallel((group) =>
    group
      .retryable("ticket", agency.issue, () => ({ item: "ticket" }))
      .retryable("invoice", agency.issue, () => ({ item: "invoice" })),
  )
  .returns(({ results }) => ({
    holdIds: [results.car.holdId, results.stay, ...results.legs.map(({ seat }) => seat.holdId)],
    debitId: results.payment.debitId,
  }));
