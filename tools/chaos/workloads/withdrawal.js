// Flow control as a workload: one withdrawal at a time for an account, through a command with a limit.
import { z } from "zod";
import { query } from "../../../dist/bookstore/sql.js";
import { contract, implement, saga } from "../../../dist/index.js";
import { groupBy } from "../audit.js";
import { agencyDatabase, enter } from "./trip-services.js";

const Account = z.object({ account: z.string() });
const Nothing = z.object({});
/** A stuck saga keeps its account until the run ends, so each account is used by a few withdrawals only. */
const withdrawalsPerAccount = 4;

const vault = contract("vault", {
  open: { input: Account, output: Nothing, undoable: true },
  pay: {
    input: Account,
    output: Nothing,
    limit: { concurrency: 20, rate: { calls: 50, per: "1s" }, maxCallTime: "2s" },
  },
});

const withdrawal = saga("withdrawal", { version: 1, input: Account, queue: { key: ({ input }) => input.account } })
  .compensable("open", vault.open, ({ input }) => input)
  .sleep("count", 200)
  .pivot("pay", vault.pay, ({ input }) => input)
  .returns();

const vaultDatabase = { ...agencyDatabase, name: "vault" };
const noting =
  (kind) =>
  ({ id, input, tx }) =>
    enter(tx, id, kind, { item: input.account }).then(() => ({}));

let made = 0;

export const withdrawalWorkload = {
  saga: withdrawal,
  share: 0.3,
  participants: async ({ databases }) => [
    implement(vault, await databases.store(vaultDatabase), {
      open: { run: noting("open"), undo: noting("close") },
      pay: { run: noting("pay") },
    }),
  ],
  outsideSystems: () => ({}),
  read: ({ databases }) =>
    databases.transaction(vaultDatabase, (tx) => query(tx, "SELECT * FROM ledger ORDER BY number")),
  prepare() {},
  input: () => ({ account: `account-${Math.floor(made++ / withdrawalsPerAccount)}` }),
  delay: (number) => (number % 4 === 0 ? 700 : undefined),
  meddler: () => undefined,

  audit(ledger, visits) {
    const violations = [];
    const outcomes = new Map();
    for (const [id, entries] of groupBy(ledger, ({ trip }) => trip)) {
      const story = String(entries.map(({ kind }) => kind));
      if (story !== "open,pay" && story !== "open,close") {
        violations.push(story === "open" ? `${id} was left open` : `${id} has the entries of kind ${story}`);
      }
      const { beganAt = 0, delay = 0 } = visits.get(id) ?? {};
      if (Number(entries[0].at) < beganAt + delay) violations.push(`${id} began before it was due`);
      outcomes.set(id, { status: story.includes("pay") ? "completed" : "compensated" });
    }
    for (const [account, entries] of groupBy(ledger, ({ item }) => item)) {
      let holder;
      for (const { trip: id, kind } of entries) {
        if (holder && holder !== id) violations.push(`${holder} had ${account} open when ${id} used it`);
        holder = kind === "open" ? id : undefined;
      }
    }
    return { violations, outcomes };
  },
};
