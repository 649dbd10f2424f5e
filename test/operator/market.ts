// An application with every kind of step, whose participants do as the test says.

import { pino } from "pino";
import { connect, contract, createClient, implement, memory, saga, startEngine, startParticipants } from "skald-sagas";
import { z } from "zod";
import { cleanUp, skald, startBroker, until } from "../support/index.js";

const Any = z.looseObject({});
const depot = contract("depot", {
  hold: { input: Any, output: Any, rejects: { no: Any }, undoable: true },
  ask: { input: Any, output: Any, rejects: { no: Any } },
  tell: { input: Any, output: Any },
});
const bank = contract("bank", { pay: { input: Any, output: Any, rejects: { declined: Any } } });
const carrier = contract("carrier", { ship: { input: Any, output: Any } });

const pass = ({ input }) => input;
const briefly = { retryFor: "150ms" };

/** An attempt gets a quarter of `retryFor`, and on a busy machine NATS needs that long to say that nobody listens. */
export const orderWith = (retryFor) =>
  saga("order", { version: 1, input: Any })
    .compensable("stock", depot.hold, pass)
    .pivot("payment", bank.pay, pass)
    .retryable("shipment", carrier.ship, pass, { retryFor })
    .retryable("mail", depot.tell, pass)
    .returns(() => ({ sent: true }));

export const order = orderWith("150ms");

export const chargeWith = (limit) =>
  saga("charge", { version: 1, input: Any })
    .compensable("stock", depot.hold, pass)
    .pivot("payment", bank.pay, pass, { timeout: limit, retryFor: limit })
    .returns();

/** Its pivot gets stuck at once when the bank is away. On a busy machine it may also do so when the bank is there. */
export const charge = chargeWith("150ms");

const insure = saga("insure", { version: 1, input: Any }).compensable("policy", depot.hold, pass).returns();

export const market = saga("market", { version: 1, input: Any, deadline: "2h" })
  .undoOnly("draft", depot.tell, pass)
  .check("coupon", depot.ask, () => ({ reject: true }), { accept: ["no"] })
  .compensable("gift", depot.hold, pass, { when: () => false })
  .parallel((group) => group.compensable("stock", depot.hold, pass).saga("cover", insure, pass))
  .waitFor("approval", Any, { timeout: "3h" })
  .sleep("cooling", ({ input }) => input.sleep ?? 0)
  .pivot("payment", bank.pay, pass)
  .each(
    "sellers",
    ({ input }) => input.sellers ?? ["acme", "bolt"],
    (item) => item.retryable("pack", depot.tell, pass).retryable("post", carrier.ship, pass, briefly),
    { key: (seller) => seller },
  )
  .returns();

/** Both of its steps get stuck at once when the carrier is away. */
export const twin = saga("twin", { version: 1, input: Any })
  .parallel((group) =>
    group.retryable("left", carrier.ship, pass, briefly).retryable("right", carrier.ship, pass, briefly),
  )
  .returns();

const done = { run: () => ({}) };
const participants = {
  depot: () =>
    implement(depot, memory(), {
      hold: { run: ({ input, reject }) => (input.reject ? reject("no", {}) : {}), undo: () => {} },
      ask: { run: ({ input, reject }) => (input.reject ? reject("no", {}) : {}) },
      tell: done,
    }),
  bank: () =>
    implement(bank, memory(), { pay: { run: ({ input, reject }) => (input.decline ? reject("declined", {}) : {}) } }),
  carrier: () => implement(carrier, memory(), { ship: done }),
};

let namespaces = 0;

/**
 * A broker, an engine, and the participants that are named. The carrier is away unless it is.
 * With `server`, it has a namespace of its own on that broker or cluster.
 */
export async function openMarket({
  serve = ["depot", "bank"],
  broker: brokerOptions = {},
  server = undefined,
  ...options
} = {}) {
  const broker = server ?? (await startBroker(brokerOptions));
  const namespace = server ? `market${++namespaces}` : "skald";
  const join = async () => {
    const bus = await connect({ server: broker.url, namespace, logger: pino({ level: "silent" }) });
    cleanUp(() => bus.close());
    return bus;
  };
  const bus = await join();
  const client = createClient(bus);
  const world = {
    broker,
    bus,
    client,
    join,
    async startEngine(more = {}) {
      const engine = await startEngine(await join(), { sagas: [order, charge, market, twin], ...options, ...more });
      cleanUp(() => engine.stop());
      return engine;
    },
    async serve(...names) {
      const running = await startParticipants(
        await join(),
        names.map((name) => participants[name]()),
      );
      cleanUp(() => running.stop());
      return running;
    },
    /** Starts sagas, and waits until each has ended or is stuck. */
    run: (name, ids, input = {}, ref = undefined) => Promise.all(ids.map((id) => client.run(name, { id, input, ref }))),
    /** Retries a saga until it has completed, since on a busy machine a brief step gets stuck with its participant there. */
    complete: (name, id) =>
      until(`${id} to complete`, async () => {
        const { status } = await client.get(name, id);
        if (status === "stuck") await client.retry(name, id);
        return status === "completed";
      }),
    reach: (name, id, step) => until(`${id} to reach ${step}`, async () => (await client.get(name, id)).step === step),
    spawn: (...args) => skald(args, { env: { NATS_URL: broker.url, SKALD_NAMESPACE: namespace } }),
    cli: (...args) => world.spawn(...args).finished(),
    json: async (...args) => JSON.parse((await world.cli(...args, "--json")).stdout),
  };
  if (serve.length > 0) await world.serve(...serve);
  return { ...world, engine: await world.startEngine() };
}

export const ids = (count, prefix = "o") =>
  Array.from({ length: count }, (_, index) => `${prefix}-${String(index).padStart(4, "0")}`);
