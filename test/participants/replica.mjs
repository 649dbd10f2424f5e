// One replica of a warehouse, as a process of its own. It puts each message from its parent through the barrier.
import BetterSqlite from "better-sqlite3";
import pg from "pg";
import { contract, implement, postgres, sqlite } from "skald-sagas";
import { z } from "zod";

const [address, mode] = process.argv.slice(2);
const shareTransactions = mode === "sharing";
// On a busy machine, a SQLite store would take quick work for slow.
if (shareTransactions) performance.now = () => 0;
const onPostgres = address.startsWith("postgres:");
const store = onPostgres
  ? postgres(new pg.Pool({ connectionString: address }), { shareTransactions })
  : sqlite(new BetterSqlite(address));
const write = (tx, what) => tx[onPostgres ? "query" : "exec"](`INSERT INTO effects VALUES ('${what}')`);

const warehouse = implement(contract("shop", { take: { input: z.any(), output: z.any(), undoable: true } }), store, {
  take: {
    async run({ input, key, tx }) {
      await write(tx, `take ${key}`);
      if (input.die) process.kill(process.pid, "SIGKILL");
      await new Promise((resolve) => (input.hang ? process.send({ hanging: true }) : setImmediate(resolve)));
      return { by: process.pid };
    },
    undo: ({ key, tx }) => write(tx, `return ${key}`),
  },
});

process.on("message", async (messages) => {
  process.send(await Promise.all(messages.map((message) => warehouse.handle("take", message))));
});
process.on("disconnect", () => process.exit());
process.send({ ready: true });
