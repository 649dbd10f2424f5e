// The bookstore as it ships, with orders that sell, are declined, find no stock or name no known book.
import { setTimeout as sleep } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import { checkout, violations } from "../../../dist/bookstore/index.js";

const plenty = 1_000_000_000;
/** Emma sells out early in a run, so that orders fight over the last copies. */
const shelves = {
  Dune: { cents: 3000, copies: plenty },
  Middlemarch: { cents: 4500, copies: plenty },
  Emma: { cents: 900, copies: 40 },
};

/** The failures behind an order's reason for being cancelled. A request may be the saga's or the customer's own. */
const codes = { PaymentFailed: "declined", OutOfStock: "outOfStock", TimedOut: "timedOut" };

export const checkoutWorkload = {
  saga: checkout,
  share: 5,
  participants: (shop) => shop.participants,
  outsideSystems: ({ provider, carrier }) => ({ provider, carrier }),
  read: (shop) => shop.state(),

  async prepare(shop) {
    for (const [title, { cents, copies }] of Object.entries(shelves)) {
      await shop.setPrice(title, cents);
      await shop.restock({ [title]: copies });
    }
  },

  input(random) {
    const books = [{ title: random.pick(["Dune", "Middlemarch"]), quantity: random.pick([1, 1, 1, 2, 2, 3]) }];
    if (random.chance(0.1)) books.push({ title: "Emma", quantity: 1 });
    if (random.chance(0.02)) books.push({ title: "Unwritten", quantity: 1 });
    return { books };
  },

  /** Some customers cancel at the ordering service, behind the saga's back. */
  meddler(random, visit) {
    if (!random.chance(0.02)) return undefined;
    const afterMs = random.between(0, 400);
    return async ({ shop }) => {
      await sleep(afterMs);
      // The database may be away, and then the customer is promised nothing.
      visit.promised = await shop.cancelOrder(visit.id).catch(() => undefined);
    };
  },

  audit(state, visits) {
    const found = violations(state);
    const trackingIds = new Map(state.shipments.map(({ orderId, id }) => [orderId, id]));
    const outcomes = new Map();
    for (const { id, books, status, reason, totalCents } of state.orders) {
      const paid = { status: "completed", output: { totalCents, trackingId: trackingIds.get(id) } };
      outcomes.set(id, status === "Paid" ? paid : { status: "compensated", code: codes[reason] });
      const { input, promised } = visits.get(id) ?? { input: { books } };
      const price = input.books.reduce((sum, { title, quantity }) => sum + shelves[title]?.cents * quantity, 0);
      if (!isDeepStrictEqual(books, input.books) || totalCents !== price) found.push(`${id} is not what was ordered`);
      if (promised === "Cancelled" && status !== promised) found.push(`${id} was cancelled, and is ${status}`);
    }
    return { violations: found, outcomes };
  },
};
