import { defineCheck } from "skald-sagas/testing";
import { openBank } from "./bank.js";
import { transfer } from "./transfer.js";

// `skald check` plays each case through every combination of two faults, alone and beside a second transfer.
export const transferCheck = defineCheck({
  saga: transfer,
  cases: { "to savings": { input: { from: "checking", to: "savings", cents: 2500 } } },
  rejections: { insufficientFunds: { balanceCents: 0 } },
  setUp() {
    const { participant, balances, close } = openBank(":memory:");
    return {
      participants: [participant],
      invariants(outcomes) {
        const movedCents = 2500 * outcomes.filter(({ status }) => status === "completed").length;
        const { checking, savings } = balances();
        if (checking === 10000 - movedCents && savings === movedCents) return [];
        return [`checking has ${checking} and savings ${savings}, after ${movedCents} were moved`];
      },
      close,
    };
  },
});
