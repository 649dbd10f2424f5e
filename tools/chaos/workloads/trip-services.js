// The trip's participants and its bank. No handler guards against a repeat, so each one that gets through is on record.
import { setTimeout as sleep } from "node:timers/promises";
import { OutsideSystem, systemDatabase } from "../../../dist/bookstore/outside/system.js";
import { isPostgres, query } from "../../../dist/bookstore/sql.js";
import { implement } from "../../../dist/index.js";
import { agency, isSuspect, treasury } from "./trip-saga.js";

export const pools = { roomy: 1_000_000_000, scarce: 10 };
const bounceAboveCents = 900;

const bankDatabase = systemDatabase("bank");

export const agencyDatabase = {
  name: "agency",
  format: 1,
  async create(tx) {
    await query(tx, "CREATE TABLE pools (name TEXT PRIMARY KEY, free BIGINT NOT NULL)");
    for (const pool of Object.entries(pools)) await query(tx, "INSERT INTO pools VALUES (?, ?)", ...pool);
    await query(
      tx,
      `CREATE TABLE ledger (number ${isPostgres(tx) ? "BIGSERIAL" : "INTEGER"} PRIMARY KEY,
        trip TEXT NOT NULL, kind TEXT NOT NULL, item TEXT NOT NULL, pool TEXT, at BIGINT NOT NULL)`,
    );
  },
};

const treasuryDatabase = {
  name: "treasury",
  format: 1,
  create: (tx) => query(tx, "CREATE TABLE debits (trip TEXT NOT NULL, debit_id TEXT NOT NULL)"),
};

/** It takes an order at once, and clears it later unless it has been stopped. */
export class Bank extends OutsideSystem {
  constructor(databases) {
    super(databases, bankDatabase, "bank");
  }

  order(key, trip, { cents, code }) {
    return this.once(key, (tx) => this.record(tx, "order", trip, cents, code));
  }

  clear(key, trip, { cents, code }) {
    return this.once(`${key} verdict`, async (tx) =>
      cents > bounceAboveCents ? { bounced: true } : { debitId: await this.record(tx, "debit", trip, cents, code) },
    );
  }

  stop(key) {
    return this.once(`${key} verdict`, async () => ({ stopped: true }));
  }
}

export async function enter(tx, trip, kind, { item, pool = null }) {
  const insert = "INSERT INTO ledger (trip, kind, item, pool, at) VALUES (?, ?, ?, ?, ?) RETURNING number";
  return (await query(tx, insert, trip, kind, item, pool, Date.now()))[0].number;
}

const agencyHandlers = {
  hold: {
    async run({ id, input, tx, reject }) {
      const take = "UPDATE pools SET free = free - 1 WHERE name = ? AND free > 0 RETURNING name";
      const [taken] = await query(tx, take, input.pool);
      return taken ? { holdId: await enter(tx, id, "hold", input) } : reject("soldOut", {});
    },
    async undo({ id, input, tx }) {
      await query(tx, "UPDATE pools SET free = free + 1 WHERE name = ?", input.pool);
      await enter(tx, id, "release", input);
    },
  },
  vet: { run: ({ input, reject }) => (isSuspect(input) ? reject("suspect", {}) : {}) },
  issue: { run: ({ id, input, tx }) => enter(tx, id, "issue", input).then(() => ({})) },
};

export async function tripParticipants({ databases }) {
  const bank = new Bank(databases);
  const ruling = ({ debitId, bounced }, { reject, fenced }) => {
    if (debitId) return { debitId };
    if (bounced) return reject("bounced", {});
    if (fenced) return fenced();
    throw new Error("the debit was stopped");
  };
  /** The bank's call back. It dies with this process, and then only asking finds the verdict. */
  const webhook = async ({ key, id, input }) => {
    await sleep(input.cents % 200);
    const { debitId, bounced } = await bank.clear(key, id, input);
    if (debitId) await treasurer.complete("debit", key, { outcome: "done", output: { debitId } });
    if (bounced) await treasurer.complete("debit", key, { outcome: "rejected", code: "bounced", data: {} });
  };
  const treasurer = implement(treasury, await databases.store(treasuryDatabase), {
    debit: {
      outside: true,
      keyLifetime: "100y",
      async run(context) {
        await bank.order(context.key, context.id, context.input);
        if (context.input.cents % 10 !== 0) webhook(context).catch(() => {});
        return context.pending();
      },
      status: async (context) => ruling(await bank.clear(context.key, context.id, context.input), context),
      reconcile: async (context) => ruling(await bank.stop(context.key), context),
      record: ({ id, verdict, tx }) =>
        verdict.outcome === "done" && query(tx, "INSERT INTO debits VALUES (?, ?)", id, verdict.output.debitId),
    },
  });
  return [implement(agency, await databases.store(agencyDatabase), agencyHandlers), treasurer];
}

export async function readTripBooks({ databases }) {
  const read = (database, sql) => databases.transaction(database, (tx) => query(tx, sql));
  return {
    pools: await read(agencyDatabase, "SELECT name, free FROM pools"),
    ledger: await read(agencyDatabase, "SELECT * FROM ledger ORDER BY number"),
    debits: await read(treasuryDatabase, `SELECT trip, debit_id AS "debitId" FROM debits`),
    bank: await new Bank(databases).ledger(),
  };
}
