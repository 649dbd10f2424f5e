import { checkout, openBookstore, violations } from "../../../dist/bookstore/index.js";
import { runLoad } from "../../../dist/cli/load/loop.js";
import { ampleStock, bookstoreOrders } from "../../../dist/cli/load/orders.js";
import { interleave } from "../rounds.js";
import { Skald } from "../skald.js";
import { startPostgres } from "../support/postgres.js";

export const databases = ["sqlite", "postgres"];

export function bookstore({ databases: chosen, ...settings }) {
  const all = {
    sqlite: { label: "The bookstore on SQLite", start: (scope) => start(scope) },
    postgres: {
      label: "The bookstore on PostgreSQL",
      start: async (scope) => start(scope, await startPostgres(scope)),
    },
  };
  return interleave(Object.fromEntries(chosen.map((name) => [name, all[name]])), settings);
}

async function start(scope, postgres) {
  if (postgres) process.env.BOOKSTORE_POSTGRES_URL = postgres.url;
  scope.defer(() => delete process.env.BOOKSTORE_POSTGRES_URL);
  const shop = await openBookstore({ dataDir: scope.dir, only: [] });
  scope.defer(() => shop.close());
  await shop.restock(ampleStock);
  const skald = await Skald.start(scope, { module: "bookstore", dataDir: scope.dir });
  const sagas = new Map();

  const order = async (number) => {
    const id = `order-${number}`;
    const { value: input } = bookstoreOrders[number % bookstoreOrders.length];
    const { status, failure } = await skald.client.run(checkout, { id, input });
    if (status !== "completed" && failure?.code !== "declined") throw new Error(`${id} is ${status}: ${failure?.code}`);
    sagas.set(id, status);
    return { kind: status, finished: true };
  };
  return {
    versions: { ...skald.versions, ...(postgres && { postgres: postgres.version }) },
    pids: () => ({ ...skald.pids(), ...(postgres && { postgres: postgres.pids() }) }),
    measure: (plan, first) => runLoad(plan, (index) => order(first + index)),
    async check() {
      const found = violations(await shop.state(), { sagas });
      if (found.length > 0) throw new Error(`the audit found ${found.length} faults, such as: ${found[0]}`);
    },
  };
}
