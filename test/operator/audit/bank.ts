import Database from "libsql";
import { pino } from "pino";
import { z } from "zod";
import {
  connect,
  contract,
  createClient,
  implement,
  saga,
  sqlite,
  startEngine,
  startParticipants,
} from "../../../src/index.js";
import { cleanUp, tempDir } from "../../support/index.js";

const Any = z.any();
const stock = contract("stock", { hold: { input: Any, output: Any, undoable: true } });
const bank = contract("bank", { pay: { input: Any, output: Any, rejects: { declined: Any } } });

export const order = saga("order", { version: 1, input: Any })
  .compensable("hold", stock.hold, () => ({}))
  .waitFor("go", Any, { timeout: "1h", when: ({ input }) => input.waits === true })
  .pivot("pay", bank.pay, ({ input }) => input, { retryFor: "1m" })
  .returns(() => ({}));

/** Two participants, each with a database, which outlive any broker. */
export function openShop() {
  const effects = new Map();
  const note = (id, what) => void effects.set(id, [...(effects.get(id) ?? []), what]);
  const dbs = { stock: new Database(":memory:"), bank: new Database(":memory:") };
  const participants = {
    stock: implement(stock, sqlite(dbs.stock), {
      hold: { run: ({ id }) => note(id, "hold"), undo: ({ id }) => note(id, "release") },
    }),
    bank: implement(bank, sqlite(dbs.bank), {
      pay: { run: ({ id, input, reject }) => (input.declined ? reject("declined", {}) : note(id, "pay")) },
    }),
  };
  return { effects, dbs, participants };
}

/** The shop at work on a broker. */
export async function serveShop(shop, server, { namespace = "skald", only = ["stock", "bank"], ...options } = {}) {
  const bus = await connect({ server, namespace, logger: pino({ level: "silent" }) });
  bus.timings = { ...bus.timings, surveyParticipantsMs: 200, listenForPeersMs: 20 };
  const running = {};
  const start = async (name) => {
    running[name] = await startParticipants(bus, [shop.participants[name]]);
  };
  for (const name of only) await start(name);
  const engine = await startEngine(bus, { sagas: [order], partitions: 2, dataDir: tempDir(), ...options });
  const stop = async () => {
    await engine.stop();
    await Promise.all(Object.values(running).map((each) => each.stop()));
    await bus.close();
  };
  cleanUp(stop);
  const client = createClient(bus, { retryFor: "30s" });
  const buy = (id, input = {}) => client.run(order, { id, input, until: input.waits ? "hold" : undefined });
  return { bus, client, engine, running, start, stop, buy };
}

export const briefly = ({ findings }) => findings.map(({ kind, id }) => `${kind} ${id}`);
