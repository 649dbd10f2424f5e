// The application whose data the sample holds. It takes the library, so that any release can run it.
// The sample only grows older, so nothing in it may run out: every limit that is not meant to pass is a century.
import { join } from "node:path";
import Database from "libsql";
import { z } from "zod";

export const century = "36500d";
export const engineOptions = { partitions: 2, retention: century, stepTimeout: century, retryFor: century };
export const participantOptions = { keepRowsFor: century, keepEventsFor: century };

/** The sample has two namespaces. `keyed` began in the clear, and was then given this key, which protects nothing else. */
export const keysOf = { clear: undefined, keyed: "5a".repeat(32) };

export const inputOf = (id) => ({ note: `note of ${id}`, at: new Date(0), cents: 12n });
export const retryRequest = { requestId: "ticket-7", by: "ann", reason: "a van has come" };
export const erasure = { by: "bob", reason: "request 881" };
export const migration = { by: "cat", reason: "gifts for all" };

/** While `broken`, some sagas' commands and some events fail. Each effect adds a row to `effects` in its service's database. */
export function openApp({ contract, event, implement, saga, sqlite, subscriber }, folder, broken) {
  const Nothing = z.object({});
  const Note = z.object({ note: z.string(), at: z.date(), cents: z.bigint() });
  const databases = ["shop", "mail"].map((name) => new Database(join(folder, `${name}.db`)));
  for (const db of databases) db.exec("CREATE TABLE IF NOT EXISTS effects (what TEXT NOT NULL)");
  const [shopStore, mailStore] = databases.map((db) => sqlite(db));
  const effect = (tx, what) => {
    tx.prepare("INSERT INTO effects VALUES (?)").run(what);
    return {};
  };
  const breakIf = (condition) => {
    if (broken && condition) throw new Error("out of order");
  };
  const verdictOn = (id, ...payloads) => {
    const { note, at, cents } = inputOf(id);
    return payloads.every((each) => each.note === note && +each.at === +at && each.cents === cents) ? id : "garbled";
  };

  const plain = { input: Nothing, output: Nothing };
  const commands = contract("shop", {
    hold: { input: Note, output: Note, undoable: true },
    debit: { ...plain, rejects: { empty: Nothing } },
    charge: plain,
    gift: plain,
    ship: plain,
  });
  const paid = (version) =>
    saga("order", { version, input: Note })
      .compensable("hold", commands.hold, ({ input }) => input)
      .failIf("screening", ({ id }) => id.startsWith("fraud"), { code: "fraud", data: () => ({ score: 95 }) })
      .waitFor("approval", Nothing, { timeout: century, when: ({ id }) => id.startsWith("waiting") })
      .firstOf("payment", (first) =>
        first.pivot("wallet", commands.debit, () => ({})).pivot("card", commands.charge, () => ({})),
      );
  const shipped = (steps) =>
    steps
      .retryable("ship", commands.ship, () => ({}), { retryFor: "5s" })
      .returns(({ results }) => ({ ...results.hold, by: results.payment.by }));
  const orders = [shipped(paid(1)), shipped(paid(2).retryable("gift", commands.gift, () => ({})))];

  const shop = implement(commands, shopStore, {
    hold: {
      run: ({ tx, id, input }) => effect(tx, `hold ${verdictOn(id, input)}`) && input,
      undo({ tx, id, input, output }) {
        breakIf(id === "fraud-undoing");
        effect(tx, `release ${verdictOn(id, input, output)}`);
      },
    },
    debit: {
      run: ({ tx, id, reject }) => (id.startsWith("fallback") ? reject("empty", {}) : effect(tx, `debit ${id}`)),
    },
    charge: { run: ({ tx, id }) => breakIf(id === "fallback-paying") ?? effect(tx, `charge ${id}`) },
    gift: { run: ({ tx, id }) => effect(tx, `gift ${id}`) },
    ship: { run: ({ tx, id }) => breakIf(id === "stuck") ?? effect(tx, `ship ${id}`) },
  });
  const [Placed, Praised] = [event("Placed", Note), event("Praised", Note)];
  const outbox = shop.outbox({ publishes: [Placed, Praised] });

  const send = ({ tx, data, event: { correlationId } }) => {
    breakIf(correlationId.startsWith("failing"));
    effect(tx, `mail ${verdictOn(correlationId, data)}`);
  };
  const mail = subscriber("mail", mailStore)
    .on(Placed, { from: "oldest", retryFor: 500, run: send })
    .on(Praised, { from: "oldest", retryFor: century, run: send })
    .onEnded("*", { from: "oldest", run: ({ tx, answer }) => void effect(tx, `ended ${answer.id} ${answer.status}`) })
    .onStuck("*", { from: "oldest", run: ({ tx, letter }) => void effect(tx, `alarm ${letter.id}`) });

  const publish = (type, correlationId) =>
    outbox.transaction(({ publish }) => publish(type, inputOf(correlationId), { correlationId }));
  const effects = () => databases.flatMap((db) => db.prepare("SELECT what FROM effects").all()).map(({ what }) => what);
  return { orders, shop, mail, Placed, Praised, publish, effects, databases };
}
