import { beforeAll, expect, test } from "vitest";
import { choreographed } from "../../src/bookstore/choreography/open.js";
import { openBookstore } from "../../src/bookstore/index.js";
import { storeEventLetter } from "../../src/choreography/streams/letters.js";
import { memory, subscriber } from "../../src/index.js";
import { encode } from "../../src/transport/codec.js";
import { Echoed, envelope, Rang, worldOn } from "../choreography/fixtures.js";
import { type Broker, cleanUp, projectRoot, skald, startBroker, until } from "../support/index.js";

let broker: Broker;
beforeAll(async () => {
  broker = await startBroker();
});

async function operated() {
  const world = await worldOn(broker);
  const run = (...args) =>
    skald([...args, "--server", broker.url, "--namespace", world.bus.subjects.namespace]).finished();
  return { ...world, run, json: async (...args) => JSON.parse((await run(...args, "--json")).stdout) };
}

test("show rebuilds an order's timeline and says who is behind, with no engine", async () => {
  const { run, json, serve, state } = await operated();
  const shop = await openBookstore({ inMemory: true, only: [] });
  cleanUp(shop.close);
  const { participants, placeOrder } = await choreographed(shop);
  await serve(participants);
  await shop.carrier.setOutage(true);
  for (const id of ["sipariş 1", "sipariş 10"]) await placeOrder(id, { books: [{ title: "Dune", quantity: 1 }] });
  await until("both shipments to fail", async () => (await state("eventretries")).messages >= 2);
  expect((await run("show", "sipariş 1")).stdout).toMatch(
    /4 events\n\n.* OrderPlaced +ordering.*\n.* StockReserved.*\n.* PaymentDue.*\n.* PaymentCaptured.*\n\nRetrying +shipping on PaymentCaptured\n/,
  );
  // The payment is due once payments has heard of both the order and the stock, and the later of the two is its cause.
  expect((await json("show", "sipariş 1")).events.map(({ depth }) => depth).join()).toBeOneOf(["0,1,2,3", "0,1,1,2"]);
  expect(await run("show", "checkout")).toMatchObject({
    code: 3,
    stderr: expect.stringContaining("give its name and its id"),
  });

  const module = `${projectRoot}dist/bookstore/choreography/open.js`;
  const [stored, loaded] = [await json("graph", "--events"), await json("graph", "--events", "--module", module)];
  expect(stored.edges).toContainEqual(["inventory on OrderPlaced", "OutOfStock"]);
  expect([stored.edges.sort(), stored.cycles]).toEqual([loaded.edges.sort(), []]);
});

test("dead letters of events are listed, retried and discarded, and graph names a cycle", async () => {
  const { run, json, serve, send, letters } = await operated();
  const heard = [];
  let mended = false;
  const ear = subscriber("ear", memory())
    .on(Rang, {
      retryFor: 0,
      publishes: [Echoed],
      run({ data }) {
        if (!mended) throw new Error("deaf \u001b[2J");
        heard.push(data.n);
      },
    })
    .on(Echoed, { publishes: [Rang], run() {} });
  await serve([ear]);
  for (const n of [1, 2, 3, 4]) await send(envelope(n));
  await letters(4);
  const listed = await json("dead-letters");
  const idOf = (n) => listed.find(({ eventId }) => eventId === `e${n}`).letterId;
  expect((await run("dead-letters", "ear")).stdout).toMatch(/ear +\w+ +Rang +c1 +failed .* deaf \\u001b/);
  expect((await run("show", "c1")).stdout).toContain(`skald retry ear ${idOf(1)} --events`);

  mended = true;
  expect((await run("retry", "--events", "ear")).code).toBe(2);
  expect((await run("retry", "--events", "--all")).stderr).toContain("add --yes to retry 4 dead letters");
  expect((await run("retry", "--events", "ear", "nothing")).code).toBe(3);
  await run("retry", "--events", "ear", idOf(1));
  const discard = (reason) => run("retry", "--events", "--discard", "ear", idOf(2), "--by", "ops", "--reason", reason);
  expect(await discard("x".repeat(1001))).toMatchObject({ code: 2, stderr: expect.stringContaining("at most 1000") });
  await discard("a test \u001b[2J");
  await letters(2);
  expect((await run("retry", "--events", "ear", "--all", "--yes")).stdout).toBe(
    "2 dead letters queued for another attempt\n",
  );
  await until("the retries", () => heard.length === 3);
  expect([heard.sort(), await json("dead-letters")]).toEqual([[1, 3, 4], []]);
  const retried = { state: "closed", action: "retry", by: expect.stringContaining("@") };
  const discarded = { state: "closed", action: "discard", by: "ops", reason: "a test \u001b[2J", eventId: "e2" };
  expect(await json("dead-letters", "--all")).toMatchObject([retried, retried, discarded, retried]);
  expect((await run("dead-letters", "ear", "--all")).stdout).toMatch(
    /discard +ear +\w+ +Rang +c2 .* ops +a test \\u001b/,
  );
  expect((await run("show", "c2")).stdout).toContain("Discarded    ear on Rang, by ops: a test \\u001b");

  const { stdout, stderr } = await run("graph", "--events");
  expect([stdout, stderr]).toEqual([
    expect.stringMatching(/^flowchart TD.*\["Rang"\]/s),
    "Cycle: ear -> Echoed -> ear -> Rang -> ear\n",
  ]);
});

test("a retry in bulk runs no event that may have been handled already, and a mistyped name is no empty list", async () => {
  const { bus, run, serve, letters } = await operated();
  const heard = [];
  await serve([subscriber("ear", memory()).on(Rang, { run: ({ data }) => heard.push(data.n) })]);
  for (const [n, cause] of ["failed", "tooOld", "missed"].entries()) {
    const letter = { letterId: `l${n}`, participant: "ear", topic: "Rang", cause, message: "", attempts: 1, at: 1 };
    await storeEventLetter(bus, letter, cause === "missed" ? undefined : encode(envelope(n)));
  }
  expect(await run("retry", "--events", "--all", "--yes")).toMatchObject({
    stdout: "1 dead letter queued for another attempt\n",
    stderr: expect.stringMatching(/Left alone: 1 tooOld letter.*\nLeft alone: 1 missed letter/),
  });
  expect((await letters(2)).map(({ letter }) => letter.cause)).toEqual(["tooOld", "missed"]);
  await run("retry", "--events", "ear", "l1");
  await until("both events", () => heard.length === 2);

  await run("retry", "--events", "--discard", "--all", "--yes");
  await until("its flow", async () => (await run("dead-letters", "ear")).stderr === "There are no dead letters.\n");
  for (const args of [
    ["dead-letters", "eat"],
    ["retry", "--events", "eat", "--all"],
  ]) {
    expect(await run(...args)).toMatchObject({ code: 3, stderr: expect.stringContaining("named eat; there are ear") });
  }
});

test("a timeline that lacks its beginning says so", async () => {
  const { run, serve, send } = await operated();
  await serve([subscriber("ear", memory()).on(Rang, { run() {} })]);
  await send(envelope(1, { hops: 1, causationId: "trimmed" }));
  await send(envelope(2));
  expect((await run("show", "c1")).stdout).toContain("Incomplete   what led to Rang is no longer stored");
  expect((await run("show", "c2")).stdout).not.toContain("Incomplete");
});
