import { type App, type AppContext, implement, type Participant, sqlite } from "skald-sagas";
import { type Db, openDatabase, sql } from "../database.js";
import { accounts, billing, cards, debits, monthly, renewalV1, renewalV2 } from "./sagas.js";

/** It declines everyone but its own customers. */
function provider(dataDir: string, contract: typeof cards, customers: string[]): Participant {
  const schema = "CREATE TABLE IF NOT EXISTS charges (customer TEXT, month TEXT, cents INTEGER)";
  return implement(contract, sqlite(openDatabase(dataDir, contract.charge.participant, schema)), {
    charge: {
      run({ input: { customer, month, cents }, tx, reject }) {
        if (!customers.includes(customer)) return reject("declined", {});
        sql(tx, "INSERT INTO charges VALUES (?, ?, ?)", customer, month, cents);
        return {};
      },
    },
  });
}

function note(tx: Db, { customer, month }: { customer: string; month: string }, what: string): Record<string, never> {
  sql(tx, "INSERT INTO entries VALUES (?, ?, ?)", customer, month, what);
  return {};
}

function office(db: Db): Participant {
  return implement(accounts, sqlite(db), {
    renewAll: {
      starts: [renewalV1],
      // The starts commit with this command's verdict. Their ids make a second billing of the month harmless.
      run({ input: { month }, tx, start }) {
        const due = sql<{ customer: string; cents: number }>(tx, "SELECT customer, cents FROM subscriptions");
        for (const { customer, cents } of due) {
          start(renewalV1, { id: `${customer}-${month}`, ref: customer, input: { customer, cents, month } });
        }
        return { count: due.length };
      },
    },
    invoice: {
      run: ({ input, tx }) => note(tx, input, "invoiced"),
      undo: ({ input, tx }) => note(tx, input, "unpaid"),
    },
    extend: { run: ({ input, tx }) => note(tx, input, "extended") },
    askForReview: { run: ({ input, tx }) => note(tx, input, "asked") },
  });
}

const officeSchema = `
  CREATE TABLE IF NOT EXISTS subscriptions (customer TEXT PRIMARY KEY, cents INTEGER);
  INSERT OR IGNORE INTO subscriptions VALUES ('c1', 900), ('c2', 1500), ('c3', 900);
  CREATE TABLE IF NOT EXISTS entries (customer TEXT, month TEXT, what TEXT)`;

export default function open({ dataDir, role }: Pick<AppContext, "dataDir" | "role">): App {
  // The variable stands for a later deploy, which adds version 2.
  const renewals = process.env.RENEWAL_VERSION === "2" ? [renewalV1, renewalV2] : [renewalV1];
  const engine = { sagas: [billing, ...renewals], schedules: [monthly] };
  if (role === "engine") return engine;
  const participants = [
    office(openDatabase(dataDir, "accounts", officeSchema)),
    provider(dataDir, cards, ["c1"]),
    provider(dataDir, debits, ["c1", "c2"]),
  ];
  return { ...engine, participants };
}
