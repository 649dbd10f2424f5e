// The smallest saga that moves money: it is cheap, so many are in flight when a fault strikes.
import { z } from "zod";
import { query } from "../../../dist/bookstore/sql.js";
import { contract, implement, saga } from "../../../dist/index.js";
import { groupBy } from "../audit.js";

const Sum = z.object({ cents: z.int() });
const Nothing = z.object({});
const isClosed = ({ cents }) => cents % 10 === 0;

const payer = contract("payer", { debit: { input: Sum, output: Nothing, undoable: true } });
const payee = contract("payee", { credit: { input: Sum, output: Nothing, rejects: { closed: Nothing } } });

const transfer = saga("transfer", { version: 1, input: Sum })
  .compensable("debit", payer.debit, ({ input }) => input)
  .pivot("credit", payee.credit, ({ input }) => input)
  .returns();

const [payerDatabase, payeeDatabase] = ["payer", "payee"].map((name) => ({
  name,
  format: 1,
  create: (tx) => query(tx, "CREATE TABLE moves (id TEXT NOT NULL, cents INTEGER NOT NULL)"),
}));

const move = (tx, id, cents) => query(tx, "INSERT INTO moves VALUES (?, ?)", id, cents).then(() => ({}));

export const transferWorkload = {
  saga: transfer,
  share: 14,
  participants: async ({ databases }) => [
    implement(payer, await databases.store(payerDatabase), {
      debit: {
        run: ({ id, input, tx }) => move(tx, id, -input.cents),
        undo: ({ id, input, tx }) => move(tx, id, input.cents),
      },
    }),
    implement(payee, await databases.store(payeeDatabase), {
      credit: {
        run: ({ id, input, tx, reject }) => (isClosed(input) ? reject("closed", {}) : move(tx, id, input.cents)),
      },
    }),
  ],
  outsideSystems: () => ({}),
  prepare() {},
  input: (random) => ({ cents: random.between(1, 1000) }),
  meddler: () => undefined,

  async read({ databases }) {
    const read = (database) => databases.transaction(database, (tx) => query(tx, "SELECT id, cents FROM moves"));
    return { paid: await read(payerDatabase), received: await read(payeeDatabase) };
  },

  audit(books, visits) {
    const [paid, received] = [books.paid, books.received].map((moves) => groupBy(moves, ({ id }) => id));
    const violations = [];
    const outcomes = new Map();
    for (const id of new Set([...paid.keys(), ...received.keys()])) {
      const [out, into] = [paid, received].map((moves) =>
        (moves.get(id) ?? []).map(({ cents }) => cents).sort((a, b) => a - b),
      );
      const cents = visits.get(id)?.input.cents;
      const story = `${out} to ${into}`;
      if (story === `${-cents} to `) violations.push(`${id} was left half done`);
      else if (story !== `${-cents} to ${cents}` && story !== `${-cents},${cents} to `) {
        violations.push(`${id} has the entries of kind [${out}] at the payer, and [${into}] at the payee`);
      }
      outcomes.set(id, { status: into.length > 0 ? "completed" : "compensated" });
    }
    return { violations, outcomes };
  },
};
