// States of a system that several of the console's tests look at.
import { z } from "zod";
import { memory, saga, schedule, subscriber } from "../../../src/index.js";
import { findHeld } from "../../../src/operator/held.js";
import { Echoed, envelope, Rang } from "../../choreography/fixtures.js";
import { startBroker, until } from "../../support/index.js";
import { openShop, serveShop } from "../audit/bank.js";
import { order } from "../market.js";

export const stocktaking = schedule("stocktaking", {
  saga: order,
  cron: "0 3 29 2 *",
  timeZone: "Europe/Oslo",
  input: () => ({}),
});

/** A subscriber that has given up on `count` events, and handles them once it is `mended`. */
export async function deafEar({ serve, send, letters }, count) {
  const ear = { mended: false, heard: [] };
  const run = async ({ data, publish }) => {
    if (!ear.mended) throw new Error("the ledger has no account for this customer, so the entry cannot be booked");
    ear.heard.push(data.n);
    await publish(Echoed, data);
  };
  const running = await serve([subscriber("ear", memory()).on(Rang, { retryFor: 0, publishes: [Echoed], run })]);
  for (let n = 0; n < count; n++) await send(envelope(n));
  await letters(count);
  return Object.assign(ear, { running });
}

/** A shop that has sold three orders, on a broker that has since been wiped. */
export async function forgetfulShop() {
  const shop = openShop();
  const before = await serveShop(shop, (await startBroker()).url);
  for (const id of ["sold-0", "sold-1", "sold-2"]) await before.buy(id);
  await before.stop();
  const after = await serveShop(shop, (await startBroker()).url);
  await until("both partitions to be held", async () => (await findHeld(after.bus)).length === 2);
  return after;
}

const trialWith = (version) => saga("trial", { version, input: z.any() }).waitFor("paid", z.any(), { timeout: "30d" });
const renewing = (steps) => steps.waitFor("renewed", z.any(), { timeout: "30d" }).returns();
export const trialOne = renewing(trialWith(1));
export const trialTwo = renewing(trialWith(2).sleep("grace", "1d"));

/** Sagas of version 1 under an engine that has only `loaded`. Those in `paid` are past the step that version 2 adds. */
export async function outdatedTrials(market, { waiting, paid, loaded = [trialOne, trialTwo] }) {
  const world = await market({ sagas: [trialOne] });
  for (const id of [...waiting, ...paid]) await world.client.start("trial", { id, input: {} });
  for (const id of paid) await world.client.signal("trial", id, { name: "paid", signalId: "1", data: {} });
  await world.engine.stop();
  return { ...world, engine: await world.startEngine({ sagas: loaded }) };
}
