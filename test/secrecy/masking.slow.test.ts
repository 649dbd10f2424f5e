import { contract, event, implement, memory, saga, startEngine, subscriber } from "skald-sagas";
import { defineCheck, explore } from "skald-sagas/testing";
import { expect, test } from "vitest";
import { z } from "zod";
import { readEventTimeline } from "../../src/operator/events.js";
import { encode } from "../../src/transport/codec.js";
import { api } from "../../src/transport/jetstream/api.js";
import { skald, startBroker, tempDir, until } from "../support/index.js";
import { card, input, namespaceOn, openTill, sale } from "./till.js";

const showsCard = (text) => text.replace(/\D/g, "").includes(card.slice(0, 10));

test("the command line hides sensitive fields and their copies unless it is asked, with or without an engine", async () => {
  const broker = await startBroker();
  const world = namespaceOn(broker);
  const launch = (...args) => skald([...args, "--server", broker.url, "--namespace", world.namespace]);
  const printed = async (...args) => {
    const { code, stdout, stderr } = await launch(...args).finished();
    expect(code, stderr).toBe(0);
    return stdout + stderr;
  };
  const expectHidden = async (...args) => {
    const text = await printed(...args);
    expect(text, args.join(" ")).toContain("***");
    expect(showsCard(text), args.join(" ")).toBe(false);
    return text;
  };
  const { till, books, heard } = openTill(memory());
  const engine = await world.engine();
  await world.serve(undefined, [till, books]);
  const client = await world.client();
  const watch = launch("watch", "--json");
  await watch.printed("Watching");
  expect((await client.run(sale, { id: "sold", input })).output).toEqual({ paidWith: card, brand: "visa" });
  await client.run(sale, { id: "declined", input });
  await client.run(sale, { id: "stuck", input });
  await client.run(sale, { id: "waiting", input, until: "hold" });
  await client.signal(sale, "waiting", { name: "approval", signalId: "1", data: { pin: "90210777" } });
  await until("the archive", () => heard.ended.length === 3);
  await watch.printed("signalled");
  expect(showsCard(watch.output)).toBe(false);

  expect(await expectHidden("show", "sale", "sold")).toContain('{"paidWith":"***","brand":"visa"}');
  await expectHidden("show", "sale", "stuck", "--json");
  await expectHidden("cancel", "sale", "declined", "--json");
  await engine.stop();
  expect(await expectHidden("history", "sale", "waiting", "--json")).not.toContain("90210777");
  await expectHidden("history", "sale", "declined");
  await expectHidden("show", "sold");
  for (const args of [
    ["history", "sale", "waiting"],
    ["show", "sale", "sold"],
    ["show", "sold"],
  ]) {
    expect(await printed(...args, "--reveal")).toContain(card);
  }

  await api(await world.open(), `STREAM.DELETE.${world.namespace}_catalog`);
  expect(await expectHidden("history", "sale", "sold")).not.toContain("visa");
  // The catalog is made again, with a later version that marks nothing.
  const later = saga("sale", { version: 2, input: z.any() }).sleep("nap", 1).returns();
  await startEngine(await world.open(), { sagas: [later], dataDir: tempDir() }).then((next) => next.stop());
  expect(await expectHidden("history", "sale", "sold")).not.toContain("visa");
});

test("a hidden queue key still leads to its holder, and watch hides what a foreign participant's error quotes", async () => {
  const broker = await startBroker();
  const world = namespaceOn(broker);
  const launch = (...args) => skald([...args, "--server", broker.url, "--namespace", world.namespace]);
  const Holder = z.object({ name: z.string(), card: z.string() });
  const bank = contract("bank", { debit: { input: Holder, output: z.object({}) } });
  const payout = saga("payout", {
    version: 1,
    input: Holder,
    sensitive: ["name", "card"],
    queue: { key: ({ input }) => input.card },
  })
    .pivot("debit", bank.debit, ({ input }) => input)
    .returns();
  const bus = await world.open();
  bus.subscribe(bus.subjects.command("bank", "debit"), (message) =>
    message.respond(encode({ outcome: "retry", message: `card ${card} is locked` })),
  );
  await world.engine(undefined, { sagas: [payout] });
  const watch = launch("watch", "--problems");
  await watch.printed("Watching");
  const client = await world.client();
  await client.start(payout, { id: "first", input: { name: "Ada", card } });
  await watch.printed("is locked");
  expect(watch.output).toContain("card *** is locked");

  await client.start(payout, { id: "second", input: { name: "Ada", card } });
  const { stdout } = await launch("show", "payout", "second", "--json").finished();
  const heldBy = [{ saga: "payout", id: "first" }];
  expect(JSON.parse(stdout).queued).toEqual({ name: "payout", key: "***", concurrency: 1, heldBy });
});

test("a value that only its saga marks is hidden in the events that handlers make of it", async () => {
  const world = namespaceOn(await startBroker());
  const Note = z.object({ note: z.string(), shop: z.string() });
  const Noted = event("Noted", Note);
  const desk = contract("desk", { file: { input: Note, output: z.object({}) } });
  const filing = saga("filing", { version: 1, input: z.object({ card: z.string() }), sensitive: ["card"] })
    .pivot("file", desk.file, ({ input }) => ({ note: input.card, shop: "north" }))
    .returns();
  const clerk = implement(desk, memory(), {
    file: {
      publishes: [Noted],
      run({ input, publish }) {
        publish(Noted, input);
        publish(Noted, input, { correlationId: "elsewhere" });
        return {};
      },
    },
  });
  const books = subscriber("books", memory()).onEnded(filing, {
    from: "oldest",
    publishes: [Noted],
    run: ({ input, publish }) => publish(Noted, { note: `paid with ${input.card}`, shop: "south" }),
  });
  await world.engine(undefined, { sagas: [filing] });
  await world.serve(undefined, [clerk, books]);
  const [bus, client] = await Promise.all([world.open(), world.client()]);
  await client.run(filing, { id: "f", input: { card } });
  const shown = async (id, options = {}) => (await readEventTimeline(bus, id, options)).events.map(({ data }) => data);
  await until("both events", async () => (await shown("f")).length === 2);

  expect(await shown("f")).toEqual(["north", "south"].map((shop) => ({ note: "***", shop })));
  expect(await shown("elsewhere")).toEqual(["***"]);
  expect(await shown("elsewhere", { reveal: true })).toEqual([{ note: card, shop: "north" }]);
  // The saga's end is in no stream of events, and is no gap.
  expect((await readEventTimeline(bus, "f")).orphans).toBeUndefined();
  await client.erase("filing", "f", { by: "ops", reason: "asked" });
  expect((await readEventTimeline(bus, "f", { reveal: true })).orphans).toBeUndefined();
  expect(await shown("f")).toEqual(["***", "***"]);
  await api(bus, `STREAM.DELETE.${world.namespace}_catalog`);
  expect(showsCard(JSON.stringify(await shown("f")))).toBe(false);
});

test("a check's report hides them too", async () => {
  const check = defineCheck({
    saga: sale,
    cases: { sold: { input, rival: false } },
    setUp: () => ({
      participants: [openTill(memory()).till],
      invariants() {
        throw new Error(`${card} was charged`);
      },
    }),
  });
  const { message } = await explore(check, { faults: 0 }).catch((error) => error);
  expect(message).toContain("*** was charged");
  expect(message).toContain('{"cards":[{"number":"***","brand":"visa"}]}');
  expect(showsCard(message)).toBe(false);
  await expect(explore(check, { faults: 0, reveal: true })).rejects.toThrow(`${card} was charged`);
});
