// A check of a saga with every kind of step: groups, a child, signals, a sleep and a pivot that finishes later.
import { contract, implement, memory, saga } from "skald-sagas";
import { defineCheck } from "skald-sagas/testing";
import { z } from "zod";

const Nothing = z.object({});
const Thing = z.object({ what: z.string() });

const desk = contract("desk", {
  hold: {
    input: Thing,
    output: Nothing,
    rejects: { full: Nothing, closed: z.object({ until: z.string() }) },
    undoable: true,
  },
  note: { input: Thing, output: Nothing },
});
const bank = contract("bank", { pay: { input: Nothing, output: Nothing } });

const thing = (what) => (context) => ({ what: `${context.id} ${what}` });
const insure = saga("insure", { version: 1, input: Nothing })
  .compensable("policy", desk.hold, thing("policy"))
  .returns();

const market = saga("market", { version: 1, input: z.object({ sellers: z.array(z.string()) }), deadline: "3d" })
  .undoOnly("sorry", desk.note, thing("sorry"))
  .parallel((group) => group.saga("insure", insure, () => ({})).sleep("cool", "1h"))
  .each(
    "sellers",
    ({ input }) => input.sellers,
    (seller) =>
      seller
        .compensable("stock", desk.hold, ({ id, item }) => ({ what: `${id} ${item}` }))
        .waitFor("accepted", Nothing, { timeout: "1d" }),
    { key: (item) => item },
  )
  .pivot("pay", bank.pay, () => ({}), { timeout: "30m" })
  .waitFor("delivered", Nothing, { timeout: "30d" })
  .retryable("thanks", desk.note, thing("thanks"), { when: ({ input }) => input.sellers.length > 0 })
  .returns();

/** `reconcile` replaces the sound hook, which cancels the payment at the provider. */
export function marketCheck({ reconcile, ...spec } = {}) {
  function setUp() {
    const held = new Set();
    const notes = [];
    const payments = new Map();
    const decide = (key, status) => {
      if ((payments.get(key) ?? "open") === "open") payments.set(key, status);
      return payments.get(key);
    };
    const till = implement(bank, memory(), {
      pay: {
        outside: true,
        keyLifetime: "12h",
        run: ({ key, pending }) => decide(key, "open") && pending(),
        reconcile: reconcile ?? (({ key, fenced }) => (decide(key, "cancelled") === "paid" ? {} : fenced())),
      },
    });
    const clerk = implement(desk, memory(), {
      hold: { run: ({ input }) => held.add(input.what) && {}, undo: ({ input }) => held.delete(input.what) },
      note: { run: ({ input }) => notes.push(input.what) && {} },
    });
    return {
      participants: [till, clerk],
      finishPending({ key }) {
        const status = decide(key, "paid");
        return () => status === "paid" && till.complete("pay", key, { outcome: "done", output: {} });
      },
      invariants(outcomes) {
        const sold = outcomes.filter(({ status }) => status === "completed");
        const paid = [...payments.values()].filter((status) => status === "paid").length;
        const due = sold.reduce((sum, { input }) => sum + input.sellers.length + 1, 0);
        return [
          paid !== sold.length && `${paid} payments for ${sold.length} sales`,
          held.size !== due && `${held.size} things held`,
          notes.length !== outcomes.length && `${notes.length} notes`,
        ].filter(Boolean);
      },
    };
  }
  const signals = { "sellers.accepted": {}, delivered: {} };
  return defineCheck({
    saga: market,
    cases: { two: { input: { sellers: ["acme", "bolt"] }, signals } },
    setUp,
    ...spec,
  });
}
