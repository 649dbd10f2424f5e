// A fare is screened, and charged by one of two providers. Some are migrated on their way, and then get a receipt.
import { setTimeout as sleep } from "node:timers/promises";
import { z } from "zod";
import { query } from "../../../dist/bookstore/sql.js";
import { contract, implement, saga } from "../../../dist/index.js";
import { ask } from "../../../dist/transport/wire.js";
import { groupBy } from "../audit.js";
import { agencyDatabase, enter } from "./trip-services.js";

const moods = ["pays", "pays", "declines", "declines", "silent"];
const Fare = z.object({ risky: z.boolean(), dueAt: z.number(), main: z.enum(moods), spare: z.enum(moods) });
const Mood = z.object({ mood: z.enum(moods) });
const Nothing = z.object({});
const none = () => ({});

const gate = contract("gate", {
  open: { input: Nothing, output: Nothing, undoable: true },
  print: { input: Nothing, output: Nothing },
});
const names = ["main", "spare"];
const providers = names.map((name) =>
  contract(`${name}Provider`, { charge: { input: Mood, output: Nothing, rejects: { declined: Nothing } } }),
);

const charged = (version) =>
  saga("fare", { version, input: Fare })
    .compensable("gate", gate.open, none)
    .failIf("risky", ({ input }) => input.risky)
    .sleep("ride", 300)
    .sleepUntil("due", ({ input }) => input.dueAt)
    .firstOf("payment", (first) =>
      names.reduce(
        (sofar, name, index) =>
          sofar.pivot(name, providers[index].charge, ({ input }) => ({ mood: input[name] }), { timeout: "1s" }),
        first,
      ),
    );

// New sagas start on the highest version, so the one to migrate to has the lower number.
const fare = charged(2).returns(({ results }) => ({ by: results.payment.by, receipt: false }));
const withReceipt = charged(1)
  .retryable("receipt", gate.print, none)
  .returns(({ results }) => ({ by: results.payment.by, receipt: true }));

const databaseOf = (name) => ({ ...agencyDatabase, name: `fare_${name}` });
const noting =
  (kind) =>
  ({ id, tx }) =>
    enter(tx, id, kind, { item: "fare" }).then(none);

export const fareWorkload = {
  saga: fare,
  otherVersions: [withReceipt],
  share: 0.5,
  participants: async ({ databases }) => [
    implement(gate, await databases.store(databaseOf("gate")), {
      open: { run: noting("open"), undo: noting("close") },
      print: { run: noting("receipt") },
    }),
    ...(await Promise.all(
      names.map(async (name, index) =>
        implement(providers[index], await databases.store(databaseOf(name)), {
          charge: {
            run(context) {
              if (context.input.mood === "silent") throw new Error("the provider does not answer");
              return context.input.mood === "declines" ? context.reject("declined", {}) : noting(name)(context);
            },
          },
        }),
      ),
    )),
  ],
  outsideSystems: () => ({}),
  prepare() {},
  input(random) {
    const mood = () => moods[Math.floor(random.next() * moods.length)];
    return { risky: random.chance(0.1), dueAt: Date.now() + 700, main: mood(), spare: mood() };
  },

  meddler(random, { id }) {
    if (random.chance(0.4)) return undefined;
    const afterMs = random.between(0, 600);
    const request = { id, from: 2, to: 1, by: "chaos", reason: "chaos" };
    return async ({ bus, note }) => {
      await sleep(afterMs);
      await note("migrate", ask(bus, bus.subjects.request("admin.migrate", "fare"), request, 2000));
    };
  },

  async read({ databases }) {
    const read = (name) =>
      databases.transaction(databaseOf(name), (tx) => query(tx, "SELECT trip, kind, at FROM ledger ORDER BY number"));
    return (await Promise.all(["gate", ...names].map(read))).flat();
  },

  audit(ledger, visits) {
    const violations = [];
    const outcomes = new Map();
    for (const [id, entries] of groupBy(ledger, ({ trip }) => trip)) {
      const kinds = entries.map(({ kind }) => kind);
      const [by, ...others] = kinds.filter((kind) => names.includes(kind));
      const story = String(kinds);
      if (others.length > 0) violations.push(`${id} has ${others.length + 1} entries of kind charge: ${story}`);
      else if (story === "open") violations.push(`${id} was left open`);
      else if (!/^open,(close|(receipt,)?(main|spare))$/.test(story)) {
        violations.push(`${id} has the entries of kind ${story}`);
      }
      if (by && visits.get(id)?.input.risky) violations.push(`${id} was charged, and should have failed as risky`);
      if (entries.some(({ kind, at }) => kind === by && Number(at) < visits.get(id)?.input.dueAt)) {
        violations.push(`${id} was charged before it was due`);
      }
      const output = { by, receipt: kinds.includes("receipt") };
      outcomes.set(id, by ? { status: "completed", output } : { status: "compensated" });
    }
    return { violations, outcomes };
  },
};
