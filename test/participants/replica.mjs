// One replica of a warehouse, as a process of its own. It puts each message from its parent through the barrier.
import BetterSqlite from "better-sqlite3";
import pg from "pg";
import { contract, implement, postgres, sqlite } from "skald-sagas";
import { z } from "zod";

const address = process.argv[2];
const onPostgres = address.startsWith("postgres:");
const store = onPostgres ? postgres(new pg.Pool({ connectionString: address })) : sqlite(new BetterSqlite(address));
const write = (tx, what) => tx[onPostgres ? "query" : "exec"](`INSERT INTO effects VALUES ('${what}')`);

const warehouse = implement(contract("shop", { take: { input: z.any(), output: z.any(), undoable: true } }), store, {
  take: {
    async run({ input, key, tx }) {
      await write(tx, `take ${key}`);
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
