// The saga that every engine runs: five steps in sequence, with the third as its pivot.
import { isDeepStrictEqual } from "node:util";
import { runLoad } from "../../dist/cli/load/loop.js";
import { mapValues } from "./support/figures.js";

export const inputFor = (number) => ({ number, title: "Dune", quantity: 1 });

export const isDeclined = ({ number }) => number % 10 === 9;

export const services = ["order", "stock", "payment", "shipment", "confirmation"];

/** Each handler: whose database it writes to, with which statement, and what it returns. */
export const steps = {
  order: { service: "order", update: "run", output: { totalCents: 3000 } },
  stock: { service: "stock", update: "run", output: {} },
  payment: { service: "payment", update: "run", output: { paymentId: "p" } },
  shipment: { service: "shipment", update: "run", output: { trackingId: "t" } },
  confirmation: { service: "confirmation", update: "run", output: {} },
  undoStock: { service: "stock", update: "undo", output: {} },
  undoOrder: { service: "order", update: "undo", output: {} },
};

/** A step that changed nothing was declined, and returns null. */
export const outputOf = (name, changed) => (changed ? steps[name].output : null);

/** Handlers that only count. */
export function countingHandlers() {
  const counts = countsFor(0, 0);
  const handlers = mapValues(steps, (_, name) => (input) => {
    const declined = name === "payment" && isDeclined(input);
    counts[declined ? "declined" : name]++;
    return outputOf(name, !declined);
  });
  return { counts, ...handlers };
}

/** The saga as straight-line code, for engines that journal a function. `step(name)` runs one handler. */
export async function checkout(step) {
  await step("order");
  await step("stock");
  if (!(await step("payment"))) {
    await step("undoStock");
    await step("undoOrder");
    return { status: "compensated" };
  }
  const { trackingId } = await step("shipment");
  await step("confirmation");
  return { status: "completed", trackingId };
}

/** Runs `plan` through `run(id, input)`, numbering the sagas from `first`. Any outcome but the right one is an error. */
export function measure(run, plan, first, options) {
  const send = async (index) => {
    const input = inputFor(first + index);
    const { status } = await run(`order-${input.number}`, input);
    const right = isDeclined(input) ? "compensated" : "completed";
    if (status !== right) throw new Error(`saga ${input.number} should be ${right} but is ${status}`);
    return { kind: status, finished: true };
  };
  return runLoad(plan, send, options);
}

/** Throws unless each handler ran exactly as often as the sagas numbered 0 to `sagas - 1` call for. */
export function checkCounts(counts, sagas, waiting = 0) {
  const declined = Math.floor(sagas / 10);
  const right = countsFor(sagas - declined, declined);
  right.order += waiting;
  if (!isDeepStrictEqual(counts, right)) {
    throw new Error(`the handlers counted ${JSON.stringify(counts)}, but the outcomes need ${JSON.stringify(right)}`);
  }
  return counts;
}

function countsFor(completed, declined) {
  return {
    order: completed + declined,
    stock: completed + declined,
    payment: completed,
    declined,
    shipment: completed,
    confirmation: completed,
    undoStock: declined,
    undoOrder: declined,
  };
}
