import { join } from "node:path";
import { checkout, openBookstore, violations } from "../../../dist/bookstore/index.js";
import { runLoad } from "../../../dist/cli/load/loop.js";
import { ampleStock, bookstoreOrders } from "../../../dist/cli/load/orders.js";
import { interleave } from "../rounds.js";
import { Skald } from "../skald.js";
import { startPostgres } from "../support/postgres.js";

export const usualDatabases = ["sqlite", "postgres"];
export const databases = [...usualDatabases, "postgres-shared"];

export const services = ["ordering", "inventory", "payments", "shipping", "notification"];

export function bookstore({ databases: chosen, processes = 1, cpuProfile, profileOf, ...settings }) {
  const groups = Array.from({ length: processes }, () => []);
  for (const [index, name] of services.entries())
    groups[Math.floor(((index + 0.5) * processes) / services.length)].push(name);
  const module = cpuProfile ? join(import.meta.dirname, "../profiled-bookstore.js") : "bookstore";
  const options = { module, groups, profilePath: cpuProfile, profileOf };
  const apart = processes > 1 ? `, in ${processes} processes` : "";
  const all = {
    sqlite: { label: `The bookstore on SQLite${apart}`, start: (scope) => start(scope, options) },
    postgres: {
      label: `The bookstore on PostgreSQL${apart}`,
      start: async (scope) => start(scope, options, await startPostgres(scope)),
    },
    "postgres-shared": {
      label: `The bookstore on PostgreSQL with shared transactions${apart}`,
      start: async (scope) => start(scope, options, await startPostgres(scope), true),
    },
  };
  return interleave(Object.fromEntries(chosen.map((name) => [name, all[name]])), settings);
}

async function start(scope, options, postgres, shared) {
  if (postgres) process.env.BOOKSTORE_POSTGRES_URL = postgres.url;
  if (shared) process.env.BOOKSTORE_SHARE_TRANSACTIONS = "1";
  scope.defer(() => {
    delete process.env.BOOKSTORE_POSTGRES_URL;
    delete process.env.BOOKSTORE_SHARE_TRANSACTIONS;
  });
  const shop = await openBookstore({ dataDir: scope.dir, only: [] });
  scope.defer(() => shop.close());
  await shop.restock(ampleStock);
  const skald = await Skald.start(scope, { ...options, dataDir: scope.dir });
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
    profile: skald.profile,
    measure: (plan, first) => runLoad(plan, (index) => order(first + index)),
    async check() {
      const found = violations(await shop.state(), { sagas });
      if (found.length > 0) throw new Error(`the audit found ${found.length} faults, such as: ${found[0]}`);
    },
  };
}
