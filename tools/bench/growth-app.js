// Sagas that grow in one way each, as an application for `skald serve`.
import { contract, implement, memory, saga } from "skald-sagas";
import { z } from "zod";

const Size = z.object({ size: z.int() });
const Cents = z.object({ cents: z.int() });
const Quote = z.object({ lines: z.array(Cents) });
const seller = contract("seller", {
  quote: { input: z.object({}), output: Quote },
  buy: { input: Cents, output: Cents, undoable: true },
});

const range = (length) => Array.from({ length }, (_, index) => index);
const all = ({ input }) => range(input.size);
const lines = range(20).map(() => ({ cents: 1 }));
const sum = (list) => list.reduce((cents, each) => cents + each.cents, 0);

/** Each item reads its own result of an earlier `each`. */
const items = saga("items", { version: 1, input: Size })
  .each("quotes", all, (item) => item.check("quote", seller.quote, () => ({})))
  .each("buys", all, (item) =>
    item.compensable("buy", seller.buy, ({ results, item }) => results.quotes[item].quote.lines[0]),
  )
  .returns(({ results }) => sum(results.buys.map(({ buy }) => buy)));

/** All items wait at once, each for its own signal. */
const signals = saga("signals", { version: 1, input: Size })
  .each("offers", all, (item) => item.waitFor("offer", Cents, { timeout: "1h" }), { concurrency: 1000 })
  .returns(({ results }) => sum(results.offers.map(({ offer }) => offer)));

/** Each step reads the one before it. */
const steps = (size) =>
  range(size)
    .reduce(
      (chain, index) =>
        chain.compensable(`s${index}`, seller.buy, ({ results }) => ({
          cents: (results[`s${index - 1}`]?.cents ?? 0) + 1,
        })),
      saga(`steps-${size}`, { version: 1, input: Size }),
    )
    .returns(({ results }) => results[`s${size - 1}`].cents);

export const sizes = [100, 1000];

export default {
  sagas: [items, signals, ...sizes.map(steps)],
  participants: [
    implement(seller, memory(), { quote: { run: () => ({ lines }) }, buy: { run: ({ input }) => input, undo() {} } }),
  ],
};
