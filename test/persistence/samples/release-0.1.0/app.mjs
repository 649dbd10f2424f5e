// The application whose data the sample holds. It takes the library, so that both releases can run it.
// The sample only grows older, so nothing in it may run out: every limit that is not meant to pass is a century.
import { join } from "node:path";
import Database from "libsql";
import { z } from "zod";

export const century = "36500d";
export const engineOptions = { partitions: 2, retention: century, stepTimeout: century, retryFor: century };
export const participantOptions = { keepRowsFor: century, keepEventsFor: century, maxEventBytes: 1 << 24 };

/** Plain data that a later release could mistake for its own encoding of a date, a bigint or bytes. */
export const lookalikes = [
  { $date: "2020-01-02T03:04:05.000Z" },
  { $bigint: "12" },
  { $bytes: "AAEC" },
  { $type: "date", value: "2020-01-02T03:04:05.000Z" },
  "2020-01-02T03:04:05.000Z",
];

export const inputOf = (id) => ({ note: id.startsWith("bulk") ? "x".repeat(40_000) : lookalikes });

/** While `broken`, shipping and mailing fail. Each effect adds a row to `effects` in its service's database. */
export function openApp({ contract, event, implement, saga, sqlite, subscriber }, folder, broken) {
  const Nothing = z.object({});
  const Note = z.object({ note: z.any() });
  const databases = ["shop", "mail"].map((name) => new Database(join(folder, `${name}.db`)));
  for (const db of databases) db.exec("CREATE TABLE IF NOT EXISTS effects (what TEXT NOT NULL, data TEXT)");
  const [shopStore, mailStore] = databases.map((db) => sqlite(db));
  const effect = (tx, what, data = null) => {
    tx.prepare("INSERT INTO effects VALUES (?, ?)").run(what, JSON.stringify(data));
    return {};
  };

  const commands = contract("shop", {
    hold: { input: Note, output: Note, undoable: true },
    charge: { input: Nothing, output: Nothing, rejects: { declined: Nothing } },
    confirm: { input: Nothing, output: Nothing },
    ship: { input: Nothing, output: Nothing },
  });
  const order = saga("order", { version: 1, input: Note })
    .compensable("hold", commands.hold, ({ input }) => input)
    .waitFor("approval", Nothing, { timeout: century, when: ({ id }) => id.startsWith("waiting") })
    .sleep("nap", "20s", { when: ({ id }) => id === "sleeping" })
    .pivot("charge", commands.charge, () => ({}))
    .retryable("confirm", commands.confirm, () => ({}), { when: ({ id }) => id === "pending" })
    .retryable("ship", commands.ship, () => ({}), { retryFor: "5s" })
    .returns(({ results }) => results.hold);

  const [Placed, Praised] = [event("Placed", Note), event("Praised", Note)];
  const pendingKeys = [];
  const shop = implement(commands, shopStore, {
    hold: {
      run: ({ tx, id, input }) => effect(tx, `hold ${id}`) && input,
      undo: ({ tx, id, input, output }) => void effect(tx, `release ${id}`, { input, output }),
    },
    charge: {
      run({ tx, id, reject }) {
        if (broken && id === "retrying") throw new Error("the till is closed");
        return id === "declined" ? reject("declined", {}) : effect(tx, `charge ${id}`);
      },
    },
    confirm: { outside: true, keyLifetime: century, run: ({ key, pending }) => pendingKeys.push(key) && pending() },
    ship: {
      run({ tx, id }) {
        if (broken && id === "stuck") throw new Error("no van");
        return effect(tx, `ship ${id}`);
      },
    },
  });
  const outbox = shop.outbox({ publishes: [Placed, Praised], starts: [order] });

  const send = ({ tx, data, event: { correlationId } }) => {
    if (broken && correlationId.startsWith("failing")) throw new Error("no stamps");
    effect(tx, `mail ${correlationId}`, data);
  };
  const mail = subscriber("mail", mailStore)
    .on(Placed, { from: "oldest", retryFor: 500, run: send })
    .on(Praised, { from: "oldest", retryFor: century, run: send })
    .onEnded(order, {
      from: "oldest",
      run: ({ tx, answer }) => void effect(tx, `ended ${answer.id} ${answer.status}`),
    });

  const publish = (type, correlationId) =>
    outbox.transaction(({ publish }) => publish(type, { note: lookalikes }, { correlationId }));
  const effects = () => databases.flatMap((db) => db.prepare("SELECT what, data FROM effects").all());
  return { order, shop, mail, outbox, Placed, Praised, publish, effects, databases, pendingKeys };
}
