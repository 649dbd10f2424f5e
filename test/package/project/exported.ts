// With `declaration`, as NestJS sets it, the compiler must be able to name the type of all that a module exports.
import {
  type Client,
  connect,
  createClient,
  implement,
  memory,
  saga,
  startEngine,
  startMonitor,
  startParticipants,
  subscriber,
} from "skald-sagas";
import { contract, event } from "skald-sagas/contract";
import { defineCheck, explore, scenario } from "skald-sagas/testing";
import { booking, Order, till } from "./booking.js";

export const Booked = event("Booked", Order);
export const hall = contract("hall", { note: { input: Order, output: Order } });
export const begun = saga("wait", { version: 1, input: Order }).waitFor("go", Order, { timeout: "1h" });
export const waiting = begun.returns();
export const store = memory();
export const usher = implement(hall, store, { note: { run: ({ input }) => input } });
export const listener = subscriber("listener", store).on(Booked, { run() {} });
export const outbox = usher.outbox({ publishes: [Booked] });
export const check = defineCheck({
  saga: booking,
  cases: { one: { input: { seats: 1 } } },
  setUp: () => ({ participants: [], invariants() {} }),
});

export async function everything(client: Client) {
  const bus = await connect();
  const start = { id: 1, input: { seats: 1 } };
  const answer = await client.run(booking, start);
  return {
    bus,
    client: createClient(bus),
    engine: await startEngine(bus, { sagas: [booking] }),
    serving: await startParticipants(bus, [usher]),
    monitor: await startMonitor(),
    handle: await client.start(booking, start),
    answer,
    completed: answer.status === "completed" && answer,
    failure: answer.failure,
    exposed: answer.exposed,
    history: answer.history,
    byName: client.get("booking", 1),
    reply: await usher.handle("note", {} as never),
    charge: till.charge,
    scenario: scenario(booking, { input: start.input }),
    played: await scenario(booking, { input: start.input }),
    report: await explore(check),
  };
}
