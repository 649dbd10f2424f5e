import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { z } from "zod";
import { contract, implement } from "../../src/index.js";
import { describeSqlStores, sql } from "./backends.js";
import { message, position } from "./fixtures.js";

const sample = (format) => readFileSync(`${import.meta.dirname}/../persistence/samples/barrier-${format}.sql`, "utf8");
const holding = contract("shop", { hold: { input: z.any(), output: z.any(), undoable: true } });
const held = (n) => ({ outcome: "done", output: { held: n } });

function shopIn(store, undone = []) {
  const shop = implement(holding, store, {
    hold: { run: () => ({ held: 0 }), undo: ({ input, output }) => void undone.push({ input, output }) },
  });
  return (op, key, more) => shop.handle("hold", message(op, key, more));
}

describeSqlStores((open) => {
  async function openSample(format) {
    const database = await open();
    const run = (text) => database.store.transaction((tx) => sql(tx, text));
    for (const statement of sample(format).trim().split(/;$/m).filter(Boolean)) await run(statement);
    return { ...database, run };
  }

  test("three replicas upgrade a barrier of format 1 at once, and its rows answer as they did", async () => {
    const database = await openSample(1);
    const columns = "command, key, namespace, saga, saga_id, step, state, input, reply, started_at, ended_at";
    const rows = () => database.run(`SELECT ${columns} FROM skald_barrier ORDER BY key`);
    const before = await rows();
    const undone = [];
    const replicas = [0, 1, 2].map(() => shopIn(database.replica(), undone));
    expect(await Promise.all(replicas.map((send) => send("run", "done")))).toEqual([held(2), held(2), held(2)]);
    expect(await rows()).toEqual(before);
    expect(await database.run("SELECT version FROM skald_format")).toEqual([{ version: 3 }]);
    await replicas[0]("undo", "done", { ran: true, position: position(3, 9) });
    expect(undone).toEqual([{ input: { n: 2 }, output: { held: 2 } }]);
    expect(await database.store.ledger.positions("skald")).toEqual([position(3, 9)]);
  });

  test("a replica of format 1 that is at work while another upgrades goes on working", async () => {
    const database = await openSample(1);
    const oldRun = (key, meanwhile = () => {}) =>
      database.store.transaction(async (tx) => {
        await sql(
          tx,
          `INSERT INTO skald_barrier (command, key, namespace, saga, saga_id, step, state, input, started_at)
            VALUES ('shop.hold', '${key}', 'skald', 'order', 'o', 'hold', 'claimed', '{}', 1)
            ON CONFLICT (command, key) DO NOTHING`,
        );
        meanwhile();
        await sql(
          tx,
          `UPDATE skald_barrier SET state = 'done', reply = '${JSON.stringify(held(7))}', undo_started_at = NULL
            WHERE command = 'shop.hold' AND key = '${key}' AND state = 'claimed'`,
        );
      });
    const send = shopIn(database.replica());
    const upgrading = [];
    await oldRun("during", () => upgrading.push(send("run", "during")));
    expect(await upgrading[0]).toEqual(held(7));
    await oldRun("after");
    expect(await send("run", "after")).toEqual(held(7));
  });

  test("a barrier of format 2 opens with its rows, its positions and its horizon", async () => {
    const { store } = await openSample(2);
    const send = shopIn(store);
    expect(await send("run", "done", { position: position(5, 1) })).toEqual(held(2));
    expect(await send("run", "pruned", { position: position(4, 19, 1) })).toMatchObject({ outcome: "retry" });
    const positions = await store.ledger.positions("skald");
    expect(positions.sort((a, b) => a.partition - b.partition)).toEqual([position(5, 31), position(4, 20, 1)]);
  });

  test("a barrier of format 3 opens with its rows, also those that have given up their payloads", async () => {
    const undone = [];
    const send = shopIn((await openSample(3)).store, undone);
    expect(await send("run", "done")).toEqual(held(2));
    expect(await send("run", "no-input")).toEqual(held(3));
    expect(await send("run", "undone")).toEqual({ outcome: "fenced" });
    expect(await send("run", "emptied")).toMatchObject({ outcome: "retry", code: "noRow", final: true });
    await send("undo", "no-input", { input: { n: 3 } });
    expect(undone).toEqual([{ input: { n: 3 }, output: { held: 3 } }]);
  });
});
