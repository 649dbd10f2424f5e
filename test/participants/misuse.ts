// Compiled by implement.test.ts, and never run. Each line under a directive must fail to compile, and no other.
import BetterSqlite from "better-sqlite3";
import Libsql from "libsql";
import pg from "pg";
import { z } from "zod";
import { contract, implement, memory, type Participant, postgres, sqlite } from "../../src/index.js";

const Cents = z.string().transform(Number);
const shape = { input: z.object({ price: Cents }), output: z.object({ change: Cents }) };
const till = contract("till", { pay: { ...shape, rejects: { short: z.object({ by: z.number() }) }, undoable: true } });
const plain = contract("till", { pay: shape });
const run = () => ({ change: "1" });
const undo = () => {};

implement(till, sqlite(new BetterSqlite()), {
  pay: {
    run: ({ input, tx, reject }) => (tx.pragma("x") ? { change: input.price.toFixed() } : reject("short", { by: 1 })),
    undo: ({ output, tx, failure }) => tx.prepare("x").run(output.change.toFixed(), failure?.code),
  },
});
implement(plain, sqlite(new Libsql("")), { pay: { run: ({ tx }) => ({ change: String(tx.sync()) }) } });
implement(plain, postgres(new pg.Pool()), { pay: { run: async ({ tx }) => (await tx.query("x")).rows[0] } });
const outside = implement(till, postgres(new pg.Pool()), {
  pay: {
    outside: true,
    keyLifetime: "12h",
    run: async ({ input, pending, reject }) => (input.price ? pending() : reject("short", { by: 1 })),
    reconcile: ({ key, fenced }) => (key ? fenced() : { change: "0" }),
    record: ({ tx, verdict }) => verdict.outcome === "done" && tx.query(verdict.output.change),
    undo: ({ runKey }) => runKey,
  },
});
outside satisfies Participant;
outside.complete("pay", "k", { outcome: "rejected", code: "short", data: { by: 1 } });

// @ts-expect-error a command has no handler
implement(till, memory(), {});
// @ts-expect-error an undoable command has no undo
implement(till, memory(), { pay: { run } });
// @ts-expect-error the command is not undoable
implement(plain, memory(), { pay: { run, undo } });
// @ts-expect-error the output is in the schema's parsed form
implement(plain, memory(), { pay: { run: () => ({ change: 1 }) } });
// @ts-expect-error the code is not declared
implement(till, memory(), { pay: { run: ({ reject }) => reject("other", { by: 1 }), undo } });
// @ts-expect-error the rejection's data is wrong
implement(till, memory(), { pay: { run: ({ reject }) => reject("short", {}), undo } });
// @ts-expect-error the command declares no rejections
implement(plain, memory(), { pay: { run: ({ reject }) => reject("short", { by: 1 }) } });
// @ts-expect-error only an outside handler can be pending
implement(plain, memory(), { pay: { run: ({ pending }) => pending() } });
// @ts-expect-error an outside call has no transaction
implement(plain, memory(), { pay: { outside: true, keyLifetime: "12h", run: ({ tx }) => tx ?? run() } });
// @ts-expect-error only the provider's documents can say how long it remembers a key
implement(plain, memory(), { pay: { outside: true, run } });
// @ts-expect-error reconcile has to be definite
implement(plain, memory(), { pay: { outside: true, keyLifetime: "12h", run, reconcile: ({ pending }) => pending() } });
// @ts-expect-error the verdict's output is wrong
outside.complete("pay", "k", { outcome: "done", output: {} });
// @ts-expect-error the command does not exist
outside.complete("other", "k", { outcome: "done", output: { change: "1" } });
