import { pino } from "pino";
import { z } from "zod";
import { connect, contract, implement } from "../../src/index.js";
import { cleanUp } from "../support/index.js";

export const shop = contract("shop", {
  take: {
    input: z.object({ count: z.number().default(1) }),
    output: z.object({ receipt: z.string() }),
    rejects: { short: z.object({ left: z.number() }) },
    undoable: true,
  },
});

export const done = { outcome: "done", output: { receipt: "r1" } };
export const short = { outcome: "rejected", code: "short", data: { left: 0 } };
export const fenced = { outcome: "fenced" };
export const undone = { outcome: "done" };

export function message(op, key = "k", more = {}) {
  return { op, key, saga: "order", id: `id-${key}`, step: "stock", attempt: 1, input: { count: 1 }, ...more };
}

/** A participant whose handlers note their effects in the database. It rejects a count above 5. */
export function shopOn(database, handler = {}, store = database.store) {
  const participant = implement(shop, store, {
    take: {
      async run({ input, key, tx, reject }) {
        if (input.count > 5) return reject("short", { left: 0 });
        await database.write(tx, `take ${key}`);
        return { receipt: "r1" };
      },
      undo: ({ key, tx }) => database.write(tx, `return ${key}`),
      ...handler,
    },
  });
  const send = (op, key, more, options) => participant.handle("take", message(op, key, more), options);
  return Object.assign(participant, { send });
}

/** Holds a handler until the test opens it. */
export function gate() {
  let arrive = () => {};
  let open = () => {};
  const reached = new Promise((resolve) => {
    arrive = resolve;
  });
  const opened = new Promise((resolve) => {
    open = resolve;
  });
  const pass = () => {
    arrive();
    return opened;
  };
  return { reached, open, pass };
}

export function crashAt(point) {
  return {
    checkpoint(reached) {
      if (reached === point) throw new Error("crashed");
    },
  };
}

export function capturedLogger() {
  const lines = [];
  return { lines, logger: pino({ level: "debug" }, { write: (line) => lines.push(JSON.parse(line)) }) };
}

export async function busOn(broker, options = {}) {
  const bus = await connect({ server: broker.url, namespace: "skald", logger: pino({ level: "silent" }), ...options });
  cleanUp(() => bus.close());
  return bus;
}

export function position(epoch, seq, partition = 0, namespaceId = "first") {
  return { namespaceId, partition, epoch, seq };
}
