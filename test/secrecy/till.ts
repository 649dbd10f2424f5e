// An application that puts a card's number wherever Skald can store it.
import { readdirSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { pino } from "pino";
import {
  connect,
  contract,
  createClient,
  event,
  implement,
  saga,
  startEngine,
  startParticipants,
  subscriber,
} from "skald-sagas";
import { z } from "zod";
import { cleanUp } from "../support/index.js";

export const card = "4000056655665556";

const Card = z.object({ number: z.string().trim(), brand: z.string() });
const Paying = z.object({ card: Card });
const Note = z.object({ note: z.string() });

const commands = contract("till", {
  hold: { input: Paying, output: Note, undoable: true, sensitive: ["card.number"] },
  charge: { input: Note, output: Note, rejects: { declined: Note } },
  mail: { input: Note, output: Note },
});
export const Charged = event("Charged", z.object({ cards: z.array(Card) }), { sensitive: ["cards.number"] });

/** Its id says what happens to it: `waiting…`, `declined…`, `stuck…`, or else it completes. */
export const sale = saga("sale", { version: 1, input: Paying })
  .compensable("hold", commands.hold, ({ input }) => input)
  .waitFor("approval", z.object({ pin: z.string() }), {
    timeout: "1h",
    when: ({ id }) => id.startsWith("waiting"),
    sensitive: ["pin"],
  })
  .pivot("charge", commands.charge, ({ input }) => ({ note: `card ${input.card.number.replace(/\d{4}/g, "$& ")}` }))
  .retryable("mail", commands.mail, ({ input }) => ({ note: input.card.number }), { retryFor: "2s" })
  .returns(({ input }) => ({ paidWith: input.card.number, brand: input.card.brand }));

/** The schema trims it, so the journal and the rows hold it both as sent and as parsed. */
export const input = { card: { number: ` ${card}`, brand: "visa" } };

export function openTill(store) {
  const heard = { charged: [], ended: [], undone: [] };
  const till = implement(commands, store, {
    hold: {
      run: ({ input }) => ({ note: input.card.number }),
      undo: ({ input, output }) => void heard.undone.push([input.card.number, output.note]),
    },
    charge: {
      publishes: [Charged],
      run({ id, publish, reject }) {
        if (id.startsWith("declined")) return reject("declined", { note: card });
        publish(Charged, { cards: [{ number: card, brand: "visa" }] });
        return { note: card };
      },
    },
    mail: {
      run({ id, input }) {
        if (id.startsWith("stuck")) throw new Error(`no stamp for ${input.note}`);
        return input;
      },
    },
  });
  const books = subscriber("books", store)
    .on(Charged, {
      from: "oldest",
      retryFor: 150,
      run({ data, event: { correlationId } }) {
        if (correlationId.startsWith("stuck")) throw new Error(`no page for ${data.cards[0].number}`);
        heard.charged.push(data.cards[0].number);
      },
    })
    .onEnded(sale, { from: "oldest", run: ({ answer }) => void heard.ended.push(answer.id) });
  return { till, books, heard, outbox: till.outbox({ publishes: [Charged], starts: [sale] }) };
}

let count = 0;

/** A namespace of its own, in which each part is started with the keys that it is given, and with no others. */
export function namespaceOn(broker) {
  const namespace = `n${++count}`;
  const logs: string[] = [];
  const logger = pino({ level: "trace" }, { write: (line) => logs.push(line) });
  const open = async (keys?) => {
    const bus = await connect({ server: broker.url, namespace, env: {}, keys, logger });
    const timings = { maintainEveryMs: 100, verifyEventsEveryMs: 100, surveyParticipantsMs: 300 };
    bus.timings = { ...bus.timings, ...timings };
    cleanUp(() => bus.close());
    return bus;
  };
  const stopping = (running) => {
    cleanUp(() => running.stop());
    return running;
  };
  return {
    namespace,
    logs,
    open,
    client: async () => createClient(await open(), { retryFor: "30s" }),
    engine: async (keys?, options = {}) =>
      stopping(await startEngine(await open(keys), { sagas: [sale], partitions: 2, ...options })),
    serve: async (keys, participants, options = {}) =>
      stopping(await startParticipants(await open(keys), participants, { maxEventBytes: 2 ** 22, ...options })),
  };
}

/** The number as it is, and as base64 spells it at each of the three offsets. */
const spellings = [card, ...[0, 1, 2].map((skip) => Buffer.from(card.slice(skip, skip + 12)).toString("base64"))];

export const holdsCard = (bytes: Buffer | string): boolean => spellings.some((spelling) => bytes.includes(spelling));

/** The files under a folder that hold the card's number. */
export function filesWithCard(folder: string): string[] {
  return readdirSync(folder, { recursive: true, encoding: "utf8" }).filter((name) => {
    const path = join(folder, name);
    try {
      return statSync(path).isFile() && holdsCard(readFileSync(path));
    } catch (error) {
      // A running server renames its temporary files.
      if (error.code === "ENOENT") return false;
      throw error;
    }
  });
}
