// The bookstore with one handler at a time replaced by a faulty copy.
import { implement } from "skald-sagas";
import { defineCheck, explore, faultScenario } from "skald-sagas/testing";
import { expect, test } from "vitest";
import { checkoutCheck, freshBookstore, worldOf } from "../../src/bookstore/check.js";
import { StockReserved } from "../../src/bookstore/choreography/events.js";
import { choreographed } from "../../src/bookstore/choreography/open.js";
import { violations } from "../../src/bookstore/invariants.js";
import { openBookstore } from "../../src/bookstore/open.js";
import { inventoryHandlers } from "../../src/bookstore/services/inventory.js";
import { orderingHandlers } from "../../src/bookstore/services/ordering.js";
import { paymentsDatabase, paymentsHandlers } from "../../src/bookstore/services/payments.js";
import { shippingHandlers } from "../../src/bookstore/services/shipping.js";
import { query } from "../../src/bookstore/sql.js";
import { failureOf } from "../core/shop.js";

/** `change` gets the sound handler and the bookstore, and returns the faulty handler. */
function planted(target, change) {
  const [name, command] = target.split(".");
  const setUp = async () => {
    const shop = await freshBookstore();
    const handlers = {
      inventory: inventoryHandlers,
      ordering: orderingHandlers,
      payments: paymentsHandlers(shop.provider),
      shipping: shippingHandlers(shop.carrier),
    }[name];
    const faulty = { ...handlers, [command]: change(handlers[command], shop) };
    const participants = shop.participants.map((sound) =>
      sound.name === name ? implement(sound.contract, sound.store, faulty) : sound,
    );
    return { ...worldOf(shop), participants };
  };
  return { ...checkoutCheck, setUp };
}

let keyCount = 0;
const newKey = () => `key-${++keyCount}`;

const bugs = [
  {
    bug: "an undo that writes back the old stock",
    check: planted("inventory.reserve", (sound) => {
      const before = new Map();
      return {
        async run(context) {
          before.set(context.key, await query(context.tx, "SELECT title, available FROM stock"));
          return sound.run(context);
        },
        async undo({ key, tx }) {
          for (const { title, available } of before.get(key)) {
            await query(tx, "UPDATE stock SET available = ? WHERE title = ?", available, title);
          }
          await query(tx, "DELETE FROM reservations WHERE key = ?", key);
        },
      };
    }),
    rival: true,
    problem: /has \d available and \d reserved/,
  },
  {
    bug: "an undo that forgets a line",
    check: planted("inventory.reserve", (sound) => ({
      ...sound,
      undo: (context) =>
        sound.undo({ ...context, input: { ...context.input, books: context.input.books.slice(0, 1) } }),
    })),
    problem: /"Middlemarch" has 4 available and 0 reserved/,
  },
  {
    bug: "a charge without its key",
    check: planted("payments.capture", (sound) => ({
      ...sound,
      run: (context) => sound.run({ ...context, key: newKey() }),
    })),
    problem: /cost its customer \d+ cents, and should have cost/,
  },
  {
    bug: "a provider call inside a SQL handler",
    check: planted("payments.capture", (sound) => ({
      async run(context) {
        const output = await sound.run(context);
        if (output.paymentId) await sound.record({ ...context, verdict: { outcome: "done", output } });
        return output;
      },
      undo: sound.undo,
    })),
    faults: 2,
    problem: /cost its customer 7500 cents, and should have cost 0/,
  },
  {
    bug: "a reconcile hook that looks, but does not stop a call on its way",
    check: planted("payments.capture", (sound, shop) => ({
      ...sound,
      async reconcile({ input, fenced }) {
        const charge = (await shop.provider.ledger()).find(({ orderId }) => orderId === input.orderId);
        return charge ? { paymentId: charge.id } : fenced();
      },
    })),
    problem: /cost its customer 7500 cents, and should have cost 0/,
  },
  {
    bug: "an undo that knows only rejections",
    check: planted("ordering.place", (sound) => ({
      ...sound,
      undo: (context) => (context.failure.code === "timedOut" ? undefined : sound.undo(context)),
    })),
    problem: /was left unfinished/,
  },
  {
    bug: "an undo that throws on a failure without data",
    check: planted("ordering.lock", (sound) => ({
      ...sound,
      undo: (context) => Object.keys(context.failure.data) && sound.undo(context),
    })),
    problem: /stays stuck at lock after every fault has healed/,
  },
  {
    bug: "an undo that releases every order's reservation",
    check: planted("inventory.reserve", (sound) => ({
      ...sound,
      async undo(context) {
        await sound.undo(context);
        await query(context.tx, "DELETE FROM reservations");
      },
    })),
    rival: true,
    problem: /holds no books, and should hold/,
  },
  {
    bug: "a shipment under a new key each time",
    check: planted("shipping.create", (sound) => ({
      ...sound,
      run: (context) => sound.run({ ...context, key: newKey() }),
    })),
    problem: /has 2 shipments/,
  },
  {
    bug: "a payment that is booked apart from its verdict",
    check: planted("payments.capture", ({ record, ...sound }, shop) => ({
      ...sound,
      async run(context) {
        const output = await sound.run(context);
        const verdict = { outcome: output.paymentId ? "done" : "rejected", output };
        await shop.databases.transaction(paymentsDatabase, (tx) => record({ ...context, verdict, tx }));
        return output;
      },
    })),
    problem: /has 15000 cents in the shop's book, and 7500 in the provider's/,
  },
];

test.each(bugs)("the search finds $bug", async ({ check, faults = 1, rival, problem }) => {
  // Pairs of faults are many, so a bug that needs two is sought in one case only. So is one that needs a rival, which
  // another case shows with no fault at all.
  const { sold } = check.cases;
  const cases = faults > 1 ? { sold: { ...sold, rival: false } } : rival ? { sold } : check.cases;
  const { violation } = (await failureOf(explore({ ...check, cases }, { faults, samples: 0 }))).report;
  expect(violation.problems.join("\n")).toMatch(problem);
  expect(violation.schedule.faults).toHaveLength(faults);
  expect(violation.schedule.rival).toBe(rival);
  await expect(faultScenario(check, violation.schedule)).rejects.toThrow(problem);
});

test("the sound bookstore passes every schedule of one fault, and a sample of longer ones", async () => {
  const report = await explore(checkoutCheck, { faults: 1, samples: 100 });
  expect(report).toMatchObject({ violations: 0, sampled: 100, interrupted: false });
  expect(report.exhausted[1]).toBeGreaterThan(200);
  expect(report.notCovered).toHaveLength(3);
});

test("a bookstore that is used again starts as a new one does", async () => {
  const schedule = { case: "sold", rival: true, faults: [] };
  expect(await faultScenario(checkoutCheck, schedule)).toBe(await faultScenario(checkoutCheck, schedule));
  const [used, unused] = [await freshBookstore(), await openBookstore({ inMemory: true })];
  expect(await used.state()).toEqual(await unused.state());
});

function choreography(options) {
  const dune = (quantity) => ({ input: { books: [{ title: "Dune", quantity }] }, rival: false });
  return defineCheck({
    name: "choreography",
    cases: {
      sold: { ...dune(1), rival: { input: dune(2).input } },
      declined: { input: { books: [{ title: "Middlemarch", quantity: 3 }] }, rival: false },
      "out of stock": dune(4),
    },
    async setUp() {
      const shop = await openBookstore({ inMemory: true, only: [] });
      const { participants, placeOrder } = await choreographed(shop, options);
      return {
        participants,
        begin: ({ id, input }) => placeOrder(id, input),
        invariants: async () => violations(await shop.state()),
        close: shop.close,
      };
    },
  });
}

test("the search finds the subscription that the bookstore's choreography forgot", async () => {
  const { report, message } = await failureOf(explore(choreography({ cues: { go: StockReserved, stop: [] } })));
  expect(report.violation.problems).toEqual(['payments is still waiting on order "flow-1"']);
  expect(report.violation.schedule).toEqual({ case: "out of stock", faults: [] });
  expect(message).toContain("inventory publishes OutOfStock");
});

test("the sound choreography passes every schedule of one fault, and runs every subscriber", async () => {
  const report = await explore(choreography(), { faults: 1, samples: 30 });
  expect(report.exhausted[1]).toBeGreaterThan(200);
  expect(report.notCovered).toHaveLength(3);
});

test("attempts that throw because a settle has stopped their call are no bug", async () => {
  const faults = [
    "repeat at run payment",
    "freeze at run payment, beforeCall",
    "crashParticipant at settle payment, afterCall",
  ];
  expect(await faultScenario(checkoutCheck, { case: "sold", faults })).toContain("payment never ran, and never will");
});
