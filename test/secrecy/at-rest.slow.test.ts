import { dirname } from "node:path";
import { subscriber } from "skald-sagas";
import { expect, test } from "vitest";
import { mendEventLetter } from "../../src/choreography/streams/letter-actions.js";
import { readRetries } from "../../src/choreography/streams/letters.js";
import { listEventLetters } from "../../src/operator/events.js";
import { generateKey } from "../../src/transport/key-settings.js";
import { describeSqlStores, sql } from "../participants/backends.js";
import { startBroker, until } from "../support/index.js";
import { Charged, card, filesWithCard, holdsCard, input, namespaceOn, openTill, sale } from "./till.js";

describeSqlStores((open, _, { dialect }) => {
  /** Takes the card through every kind of storage, and says where its number can then be read. */
  async function placesWithCard(keys?) {
    const broker = await startBroker();
    const world = namespaceOn(broker);
    const { store, place } = await open();
    const query = (text) => store.transaction((tx) => sql(tx, text));
    const { till, books, heard, outbox } = openTill(store);
    const places = new Set();
    const look = async () => {
      for (const file of filesWithCard(broker.dataDir)) places.add(/n\d+_([a-z]+)/.exec(file)?.[1] ?? file);
      for (const table of ["barrier", "outbox", "sent", "notes"]) {
        const rows = await query(`SELECT * FROM skald_${table}`);
        if (holdsCard(rows.flatMap(Object.values).join())) places.add(`skald_${table}`);
      }
    };
    const engine = await world.engine(keys);
    const client = await world.client();
    // Without its subscriber, the till keeps the copies of its events.
    await (await world.serve(keys, [books])).stop();
    const serving = await world.serve(keys, [till]);
    expect((await client.run(sale, { id: "sold", input })).output.paidWith).toBe(card);
    expect((await client.run(sale, { id: "declined", input })).failure.data).toEqual({ note: card });
    expect(heard.undone).toEqual([[card, card]]);
    expect((await client.run(sale, { id: "stuck", input })).status).toBe("stuck");
    await client.run(sale, { id: "waiting", input, until: "hold" });
    await until("the copies", async () => (await query("SELECT id FROM skald_sent")).length === 2);
    await serving.stop();
    await outbox.transaction(({ publish, start }) => {
      publish(Charged, { cards: [{ number: card, brand: "visa" }] });
      start(sale, { id: "later", input });
    });
    await look();

    const retrying = subscriber("retrying", store).on(Charged, { from: "oldest", run: () => Promise.reject("down") });
    await world.serve(keys, [till, books, retrying]);
    const operator = await world.open(keys);
    const [letter] = await until("a dead letter", () => listEventLetters(operator).then((all) => all[0] && all));
    await until("the subscriber", () => heard.charged.length === 3 && heard.ended.length === 3);
    await until("a retry", async () => !(await readRetries(operator).next()).done);
    expect(heard.charged).toEqual([card, card, card]);
    await look();
    await mendEventLetter(operator, letter, { action: "discard", by: "test", reason: `${card} has paid` });
    // An erasure writes the rest of a page again.
    await Promise.all(["kept", "gone"].map((id) => client.run(sale, { id, input })));
    await until("their ends", () => heard.ended.length === 5);
    await client.erase(sale, "gone", { by: "test", reason: "asked" });
    expect((await client.get(sale, "kept")).output.paidWith).toBe(card);
    await engine.stop();
    await broker.kill();
    await look();

    if (dialect === "postgres") await query("CHECKPOINT");
    const [folder] = dialect === "postgres" ? Object.values((await query("SHOW data_directory"))[0]) : [dirname(place)];
    if (filesWithCard(folder).length > 0) places.add("the database's files");
    expect(world.logs.join()).toContain("an event became a dead letter");
    if (holdsCard(world.logs.join() + broker.child.stderr)) places.add("the logs");
    return [...places].sort();
  }

  test("with a key, a card's number is in no file, table or log", async () => {
    expect(await placesWithCard(generateKey())).toEqual([]);
  });

  // PostgreSQL's files still hold this one's after it, so it comes second.
  test("without a key, the same search finds it wherever payloads are kept", async () => {
    const streams = ["archive", "eventactions", "eventletters", "eventretries", "events", "log"];
    const tables = ["skald_barrier", "skald_notes", "skald_outbox", "skald_sent", "the database's files"];
    expect(await placesWithCard()).toEqual([...streams, ...tables]);
  });
});
