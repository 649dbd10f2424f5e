import { beforeAll, expect, test, vi } from "vitest";
import { z } from "zod";
import { Reads } from "../../src/actors/saga/reads.js";
import { envelopeIn, readRetries } from "../../src/choreography/streams/letters.js";
import { contract, createClient, event, implement, memory, saga, startEngine, subscriber } from "../../src/index.js";
import { listEventLetters } from "../../src/operator/events.js";
import { checkHealth } from "../../src/operator/health.js";
import { readJournal } from "../../src/operator/journal.js";
import { listSagas } from "../../src/operator/list.js";
import { findStored } from "../../src/operator/stored.js";
import { Eraser } from "../../src/persistence/archive/eraser.js";
import { ArchiveWindow } from "../../src/persistence/archive/retention.js";
import { PartitionStore } from "../../src/persistence/partition-store.js";
import { api, fetchFromLeader, manage, store, streamInfo } from "../../src/transport/jetstream/api.js";
import { updateStream } from "../../src/transport/jetstream/streams.js";
import { answerSurvey } from "../../src/transport/survey.js";
import { ask } from "../../src/transport/wire.js";
import { worldOn } from "../choreography/fixtures.js";
import { describeSqlStores, sql } from "../participants/backends.js";
import { capturedLogger, message } from "../participants/fixtures.js";
import { type Broker, cleanUp, skald, startBroker, until } from "../support/index.js";
import { onOnePage } from "./one-page.js";

const card = "4111111111111111";
const why = { by: "ann", reason: "request 881" };
const Card = z.object({ card: z.string(), waits: z.boolean().optional() });
const till = contract("till", {
  hold: { input: Card, output: Card, undoable: true },
  charge: { input: Card, output: Card, rejects: { declined: Card } },
});
const sale = saga("sale", { version: 1, input: Card })
  .compensable("hold", till.hold, ({ input }) => input, { expose: (held) => held })
  .waitFor("go", Card, { timeout: "1h", when: ({ input }) => !!input.waits })
  .pivot("charge", till.charge, ({ input }) => input)
  .returns(({ results }) => results.charge);

const tillOn = (store, more = {}) =>
  implement(till, store, {
    hold: { run: ({ input }) => input, undo() {}, ...more },
    charge: { run: ({ input, id, reject }) => (id.startsWith("declined") ? reject("declined", input) : input) },
  });

let broker: Broker;
beforeAll(async () => {
  broker = await startBroker();
});

async function shop({ on = broker, participants = [tillOn(memory())], keys, ...options } = {}) {
  const { lines, logger } = capturedLogger();
  const world = await worldOn(on, { logger, keys });
  const { bus } = world;
  bus.timings = { ...bus.timings, maintainEveryMs: 100 };
  const serving = await world.serve(participants);
  const client = createClient(bus);
  const startAnother = async () => {
    const engine = await startEngine(bus, { sagas: [sale], partitions: 1, ...options });
    cleanUp(() => engine.stop());
    return engine;
  };
  let engine = await startAnother();
  const sell = (id, number = `other-${id}`, more = {}) => client.run(sale, { id, input: { card: number }, ...more });
  async function messages() {
    const found = [];
    for (const name of await manage(bus, ({ streams }) => streams.names().next())) {
      if (!name.startsWith(`${bus.subjects.namespace}_`)) continue;
      const next = (seq) => fetchFromLeader(bus, name, { seq, next_by_subj: ">" });
      for (let each = await next(1); each; each = await next(each.seq + 1))
        found.push({ ...each, role: name.split("_")[1] });
    }
    return found;
  }
  return {
    ...world,
    lines,
    serving,
    client,
    sell,
    messages,
    holding: async (text = card) =>
      [...new Set((await messages()).filter(({ data }) => data.includes(text)).map(({ role }) => role))].sort(),
    archived: (id) =>
      until(`${id} to be archived`, async () =>
        (await messages()).some(({ role, data }) => role === "archive" && data.includes(`sale/${id}`)),
      ),
    cli: (...args) => skald([...args, "--server", on.url, "--namespace", bus.subjects.namespace]).finished(),
    async restart(meanwhile = async () => {}) {
      await engine.stop();
      await meanwhile();
      engine = await startAnother();
    },
  };
}

const hearing = (name, heard, options = {}) =>
  subscriber(name, memory()).onEnded(sale, { ...options, run: ({ answer }) => void heard.push(answer.id) });

describeSqlStores((open) => {
  test("a planted card number is in the streams and the tables before an erasure, and in none after it", async () => {
    const database = await open();
    const fail = () => {
      throw new Error("deaf");
    };
    const deaf = subscriber("deaf", database.store).onEnded(sale, { retryFor: 0, run: fail });
    const slow = subscriber("slow", database.store).onEnded("*", { run: fail });
    const s = await shop({ participants: [tillOn(database.store), deaf, slow] });
    const tablesHolding = async () => {
      const holding = [];
      for (const table of ["skald_barrier", "skald_notes", "skald_outbox", "skald_sent"]) {
        const text = JSON.stringify(await database.store.transaction((tx) => sql(tx, `SELECT * FROM ${table}`)));
        const decoded = text.match(/[\w+/]{40,}/g)?.map((word) => Buffer.from(word, "base64").toString("latin1"));
        if (`${text}${decoded}`.includes(card)) holding.push(table);
      }
      return holding;
    };
    // It keeps the log from being trimmed.
    await s.client.start(sale, { id: "waiting", input: { card: "other-waiting", waits: true } });
    await onOnePage(
      () => s.sell("a", card, { ref: "ann" }),
      () => s.sell("declined", card, { ref: "ann" }),
      () => s.sell("b"),
    );
    await s.letters(3);
    // A retry is queued at least once, so the stream may hold a copy of one.
    await until("three retries", async () => {
      const waiting = new Set();
      for await (const { participant, body } of readRetries(s.bus))
        waiting.add(`${participant} ${envelopeIn(body).correlationId}`);
      return [...waiting].sort().join() === "slow a,slow b,slow declined";
    });
    expect(await s.holding()).toEqual(["archive", "eventletters", "eventretries", "log"]);
    expect(await tablesHolding()).toEqual(["skald_barrier", "skald_notes"]);

    const erase = () => s.client.erase({ ref: "ann" }, why);
    const report = await until("a complete erasure", () => erase().then((each) => each.complete && each));
    expect(report.erased).toMatchObject([
      { id: "a", ...why },
      { id: "declined", ...why },
    ]);
    expect([await s.holding(), await tablesHolding()]).toEqual([[], []]);
    expect(JSON.stringify(s.lines)).not.toContain(card);
    const causes = (await listEventLetters(s.bus)).map(({ letter }) => `${letter.correlationId} ${letter.cause}`);
    expect(causes.sort()).toEqual(["a missed", "a missed", "b failed", "declined missed", "declined missed"]);

    await s.restart();
    expect((await s.client.get(sale, "b")).output).toEqual({ card: "other-b" });
    await s.client.signal(sale, "waiting", { name: "go", signalId: 1, data: { card: "" } });
    expect((await s.client.outcome(sale, "waiting")).output).toMatchObject({ card: "other-waiting" });
    expect(await s.holding()).toEqual([]);
  });
});

test("an erased saga keeps its id and its steps, and the commands say what became of it", async () => {
  const s = await shop();
  await s.client.start(sale, { id: "live", input: { card, waits: true }, ref: "ann" });
  await s.sell("a", card, { ref: "ann" });
  await expect(s.client.erase(sale, "live", why)).rejects.toMatchObject({ code: "conflict" });
  await expect(s.client.erase(sale, "none", why)).rejects.toMatchObject({ code: "notFound" });
  await expect(s.client.erase({ ref: "nobody" }, why)).rejects.toMatchObject({ code: "notFound" });
  await expect(s.client.erase(sale, "a", { reason: " " })).rejects.toThrow("reason is required");

  const byRef = await s.cli("erase", "--ref", "ann", "--reason", why.reason, "--by", why.by);
  expect(byRef.stdout).toMatch(/Erased +sale\/a at .*, by ann: request 881\nNot reached +sale\/live: it is running/);
  expect(byRef.code).toBe(1);
  const again = await s.cli("erase", "sale", "a", "--reason", "again", "--json");
  expect([again.code, JSON.parse(again.stdout)]).toMatchObject([0, { erased: [why], remnants: [], complete: true }]);

  const answer = await s.client.get(sale, "a");
  expect(answer).toMatchObject({
    status: "completed",
    ref: "ann",
    erasedAt: expect.any(Number),
    omitted: expect.arrayContaining(["output"]),
  });
  expect(JSON.stringify(answer)).not.toContain(card);
  await expect(s.sell("a", card)).rejects.toMatchObject({
    code: "conflict",
    message: expect.stringContaining("erased"),
  });
  expect((await listSagas(s.bus, { statuses: ["completed"] }, 9)).rows).toMatchObject([{ id: "a" }]);
  const [show, audit] = await Promise.all([s.cli("show", "sale", "a"), s.cli("audit")]);
  expect(show.stdout).toMatch(/completed .*erased .* by ann: request 881/);
  expect(show.stdout).not.toContain(card);
  expect(audit.code).toBe(0);
  expect((await readJournal(s.bus, "sale", "live")).events[0].input.card).toBe(card);
});

test("an inspection that began before an erasure shows no payload on its later pages", async () => {
  const s = await shop();
  await s.sell("a", card);
  // The engine keeps a journal only weakly. The spy's results keep it from being collected.
  const inspected = vi.spyOn(Reads.prototype, "inspected");
  cleanUp(() => inspected.mockRestore());
  const page = (from) => ask(s.bus, s.bus.subjects.request("admin.inspect", "sale"), { id: "a", from }, 20_000);
  await page(0);
  expect(JSON.stringify(await page(1))).toContain(card);
  // Only the partition's share, since a whole erasure goes on to read the journal anew, which replaces what was kept.
  const request = { erase: { saga: "sale", id: "a" }, ...why };
  await until("the erasure", async () => !(await ask(s.bus, s.bus.subjects.forward(0), request, 20_000)).pending);
  const { events } = await page(1);
  expect(events).toContainEqual(expect.objectContaining({ type: "ended" }));
  expect(JSON.stringify(events)).not.toContain(card);
});

test("with a key, a rewritten page is encrypted too", async () => {
  const s = await shop({ keys: (await skald(["keygen"]).finished()).stdout.trim() });
  await onOnePage(
    () => s.sell("a", card),
    () => s.sell("b"),
  );
  expect((await s.client.erase(sale, "a", why)).complete).toBe(true);
  expect(await s.holding("other-b")).toEqual([]);
  await s.restart();
  expect((await s.client.get(sale, "b")).output).toEqual({ card: "other-b" });
  expect((await s.client.get(sale, "a")).output).toBeUndefined();
});

test("it names the participants that are away, and the events that handlers may have published", async () => {
  const store = memory();
  const s = await shop({ participants: [tillOn(store)] });
  await s.sell("a", card);
  await s.serving.stop();
  expect(await s.client.erase(sale, "a", why)).toMatchObject({
    complete: false,
    remnants: [{ where: "participant", participant: "till" }],
  });
  await s.serve([tillOn(store, { publishes: [event("Held", Card)] })]);
  const { remnants } = await s.client.erase(sale, "a", why);
  expect(remnants).toMatchObject([{ where: "events", message: "till.hold may have passed its data on in Held" }]);
});

test("it names what a subscriber that is away may have passed on", async () => {
  const s = await shop();
  const mailer = subscriber("mailer", memory()).onEnded(sale, { run() {}, publishes: [event("Mailed", Card)] });
  const serving = await s.serve([mailer]);
  await s.sell("a", card);
  const passedOn = { complete: false, remnants: [{ where: "events", participant: "mailer" }] };
  expect(await s.client.erase(sale, "a", why)).toMatchObject(passedOn);
  await serving.stop();
  expect(await s.client.erase(sale, "a", why)).toMatchObject(passedOn);
});

test("it names a participant that is divided between databases, if one of them fails", async () => {
  const [holds, charges] = [memory(), memory()];
  const run = ({ input }) => input;
  const s = await shop({ participants: [implement({ hold: till.hold }, holds, { hold: { run, undo() {} } })] });
  await s.serve([implement({ charge: till.charge }, charges, { charge: { run } })]);
  s.bus.timings = { ...s.bus.timings, surveyParticipantsMs: 1000 };
  await s.sell("a", card);
  const away = vi.spyOn(charges.ledger, "find").mockRejectedValue(new Error("the database is away"));
  expect(await s.client.erase(sale, "a", why)).toMatchObject({
    complete: false,
    remnants: [{ participant: "till", message: expect.stringContaining("failed to empty its rows") }],
  });
  away.mockRestore();
  expect((await s.client.erase(sale, "a", why)).complete).toBe(true);
});

test("it names a command whose process is away, though another process of its participant answers", async () => {
  const run = ({ input }) => input;
  const charging = implement({ charge: till.charge }, memory(), { charge: { run } });
  const s = await shop({ participants: [charging] });
  await s.serve([implement({ hold: till.hold }, memory(), { hold: { run, undo() {} } })]);
  s.bus.timings = { ...s.bus.timings, surveyParticipantsMs: 1000 };
  await s.sell("a", card);
  await s.serving.stop();
  const remnants = [{ participant: "till", message: expect.stringContaining("did not answer for till.charge,") }];
  expect(await s.client.erase(sale, "a", why)).toMatchObject({ complete: false, remnants });
  // As an earlier release answers.
  const unsaid = (body) => (body.process ? body.process === "old" && { remnants: [] } : { id: "old", names: ["till"] });
  cleanUp(answerSurvey(s.bus, "erase", (body) => unsaid(body) || undefined));
  expect(await s.client.erase(sale, "a", why)).toMatchObject({ complete: false, remnants });
  await s.serve([charging]);
  expect((await s.client.erase(sale, "a", why)).complete).toBe(true);
});

test("a command that is no longer served is erased by the process that has its rows", async () => {
  const store = memory();
  const s = await shop({ participants: [tillOn(store)] });
  s.bus.timings = { ...s.bus.timings, surveyParticipantsMs: 1000 };
  await s.sell("a", card);
  await s.serving.stop();
  await s.serve([implement({ charge: till.charge }, store, { charge: { run: ({ input }) => input } })]);
  for (const _ of ["first", "repeat"]) expect((await s.client.erase(sale, "a", why)).complete).toBe(true);
});

test("it names the dead letter of a start that came after it", async () => {
  const desk = subscriber("desk", memory());
  const outbox = desk.outbox({ starts: [sale] });
  const s = await shop({ participants: [tillOn(memory()), desk] });
  await s.sell("a", card);
  await s.client.erase(sale, "a", why);
  await outbox.transaction(({ start }) => start(sale, { id: "a", input: { card } }));
  await s.letters(1);
  expect((await s.client.erase(sale, "a", why)).remnants).toMatchObject([{ where: "retries", participant: "desk" }]);
});

test("the rows of a saga whose journal is lost are found and emptied", async () => {
  const store = memory();
  const s = await shop({ participants: [tillOn(store)] });
  await s.client.run(sale, { id: "a", input: { card, waits: true }, until: "hold" });
  await s.restart(() => manage(s.bus, ({ streams }) => streams.purge(s.stream("log_0"))));
  await until("the release", async () =>
    (await s.cli("release", "--all", "--yes", "--reason", "lost")).stdout.includes("eleased"),
  );
  await until("it to be abandoned", () => s.client.abandon(sale, "a", { reason: "lost" }).catch(() => false));
  expect((await s.client.erase(sale, "a", why)).complete).toBe(true);
  const [{ key }] = await store.ledger.page({ command: "till.hold", namespace: s.bus.subjects.namespace }, "", 1);
  expect(await tillOn(store).handle("hold", message("settle", key))).toMatchObject({ code: "noRow" });
});

test("subscribers hear a rewritten page's other sagas once, whether they were there, away or new", async () => {
  const s = await shop();
  const [there, away, fresh, late] = [[], [], [], []];
  const absentee = hearing("away", away);
  await s.serve([hearing("there", there)]);
  const first = await s.serve([absentee]);
  await until("its position", () =>
    absentee.store.events.witness
      .notesAfter({ source: "away", namespace: s.bus.subjects.namespace, kind: "position" }, "", 1)
      .then(({ length }) => length),
  );
  await first.stop();
  await onOnePage(
    () => s.sell("a", card),
    () => s.sell("b"),
    () => s.sell("c"),
  );
  // At once, so that the erasure has to wait for the subscriber that is there.
  for (const id of ["a", "b"]) await s.client.erase(sale, id, why);
  await s.serve([absentee, hearing("fresh", fresh), hearing("late", late, { from: "now" })]);
  await s.sell("d");
  await until(
    "the other ends",
    () => there.includes("d") && away.length === 2 && fresh.length === 2 && late.length === 1,
  );
  const letters = (await s.letters(2)).map(
    ({ letter }) => `${letter.participant} ${letter.correlationId} ${letter.cause}`,
  );
  expect(letters.sort()).toEqual(["away a missed", "away b missed"]);
  expect([there, away, fresh, late].map((ids) => ids.sort().join(""))).toEqual(["abcd", "cd", "cd", "d"]);
});

test("a page that the index lacks is erased too, and the index is rebuilt across rewritten pages", async () => {
  const s = await shop();
  for (const [id, number] of [["first"], ["a", card], ["b"], ["last", card]]) {
    await s.sell(id, number);
    await s.archived(id);
  }
  const page = (await s.messages()).find(({ role, data }) => role === "archive" && data.includes("sale/a"));
  await store(s.bus, page.subject, page.data);
  for (const id of ["a", "last"]) expect((await s.client.erase(sale, id, why)).complete).toBe(true);
  expect(await s.holding()).toEqual([]);
  await s.restart(() => manage(s.bus, ({ streams }) => streams.delete(s.stream("index"))));
  for (const id of ["first", "b"]) expect((await s.sell(id)).created).toBe(false);
  for (const id of ["a", "last"]) expect((await s.client.get(sale, id)).erasedAt).toBeDefined();
  expect((await checkHealth(s.bus)).problems).toEqual([]);
});

test.each(["copies", "amended"])("the loss of a rewritten page's %s message is noticed", async (word) => {
  const s = await shop();
  await onOnePage(
    () => s.sell("a", card),
    () => s.sell("b"),
  );
  await s.client.erase(sale, "a", why);
  await s.sell("later");
  await s.archived("later");
  await s.restart(async () => {
    const { seq } = (await s.messages()).find(({ subject }) => subject.includes(word));
    await manage(s.bus, ({ streams }) => streams.deleteMessage(s.stream("archive"), seq, false));
  });
  const once = createClient(s.bus, { retryFor: 0, timeout: "10s" });
  await expect(once.run(sale, { id: "a", input: { card } })).rejects.toThrow("has lost page");
  await expect(findStored(s.bus, "sale/a")).rejects.toThrow("has lost page");
});

test("an erasure by ref does not take a lost page for one without that ref", async () => {
  const s = await shop();
  for (const id of ["first", "a", "b"]) {
    await s.sell(id, card, { ref: "ann" });
    await s.archived(id);
  }
  const { seq } = (await s.messages()).find(({ role, data }) => role === "archive" && data.includes("sale/a"));
  await s.restart();
  await s.client.get(sale, "b");
  await manage(s.bus, ({ streams }) => streams.deleteMessage(s.stream("archive"), seq, false));
  expect(await s.client.erase({ ref: "ann" }, why)).toMatchObject({
    complete: false,
    erased: [{ id: "b" }, { id: "first" }],
    remnants: [{ id: "*", where: "archive", message: expect.stringContaining(`has lost page ${seq}`) }],
  });
});

const minutes = 60_000;

/** Stops the archive's clock at a time, and waits until the owner has acted on it. The stream itself drops nothing. */
async function moveClockTo(time) {
  const clock = vi.spyOn(ArchiveWindow.prototype, "now", "get").mockReturnValue(time);
  const upkeep = vi.spyOn(PartitionStore.prototype, "maintain").mockClear();
  cleanUp(() => [clock.mockRestore(), upkeep.mockRestore()]);
  await until("a whole round of upkeep", () => upkeep.mock.settledResults.some(({ type }) => type === "fulfilled"));
}

test("a page's other sagas expire when they would have without the erasure", async () => {
  const s = await shop({ retention: "60m" });
  await onOnePage(
    () => s.sell("a", card),
    () => s.sell("b"),
  );
  await s.archived("b");
  const { at } = (await s.messages()).find(({ role }) => role === "archive");
  await s.client.erase(sale, "a", why);
  await moveClockTo(at + 60 * minutes - 1);
  expect(await s.holding("other-b")).toContain("archive");
  await moveClockTo(at + 60 * minutes);
  await until("b to expire", async () => !(await s.holding("other-b")).includes("archive"));
  // The amendment is younger than the copy, so the stream has not dropped the copy by its own age.
  expect((await s.messages()).some(({ subject }) => subject.endsWith("amended-1"))).toBe(true);
  await until("its id to be free", async () => (await s.sell("b")).created);
});

test("the ids on a rewritten page stay taken to the end of the retention, though the stream begins behind it", async () => {
  const s = await shop({ retention: "60m" });
  await s.sell("a", card);
  await s.archived("a");
  const { at } = (await s.messages()).find(({ role }) => role === "archive");
  await s.client.erase(sale, "a", why);
  await moveClockTo(at + 60 * minutes - 1);
  await expect(s.sell("a")).rejects.toMatchObject({ code: "conflict" });
  await moveClockTo(at + 60 * minutes);
  await until("the id to be free", () => s.sell("a").catch(() => false));
});

test("a rebuilt index does not take a lost page for expired because an older one is", async () => {
  const s = await shop({ retention: "60m" });
  const pageOf = async (id) => {
    await s.sell(id);
    await s.archived(id);
    return (await s.messages()).find(({ role, data }) => role === "archive" && data.includes(`sale/${id}`));
  };
  const old = await pageOf("old");
  await moveClockTo(old.at + 30 * minutes);
  const { seq } = await pageOf("young");
  await s.restart(() => manage(s.bus, ({ streams }) => streams.delete(s.stream("index"))));
  await s.client.get(sale, "old");
  await moveClockTo(old.at + 55 * minutes);
  await manage(s.bus, ({ streams }) => streams.deleteMessage(s.stream("archive"), seq, false));
  const once = createClient(s.bus, { retryFor: 0, timeout: "10s" });
  await expect(once.run(sale, { id: "young", input: { card } })).rejects.toThrow("has lost page");
});

test("a saga that ends during an erasure of its ref, and is reported as erased, is gone from the log too", async () => {
  const s = await shop();
  await s.client.start(sale, { id: "waiting", input: { card: "other-waiting", waits: true } });
  await s.sell("a", card, { ref: "ann" });
  const { erase } = Eraser.prototype;
  const spy = vi.spyOn(Eraser.prototype, "erase").mockImplementationOnce(async function (...args) {
    await s.sell("late", card, { ref: "ann" });
    await s.archived("late");
    return erase.apply(this, args);
  });
  cleanUp(() => spy.mockRestore());
  const report = await s.client.erase({ ref: "ann" }, why);
  expect(report).toMatchObject({ complete: true, erased: [{ id: "a" }, { id: "late" }] });
  expect(await s.holding()).toEqual([]);
});

test("an archive that denies deletes keeps the bytes until they expire, and the erasure says so", async () => {
  const s = await shop();
  await updateStream(s.bus, { name: s.stream("archive"), deny_delete: true });
  await onOnePage(
    () => s.sell("a", card),
    () => s.sell("b"),
  );
  const report = await s.client.erase(sale, "a", why);
  const { at } = (await s.messages()).find(({ data }) => data.includes(card));
  const { max_age } = (await streamInfo(s.bus, s.stream("archive"))).config;
  expect(report).toMatchObject({
    complete: false,
    erased: [why],
    remnants: [{ where: "archive", until: at + max_age / 1e6 }],
  });
  expect(await s.client.erase(sale, "a", { reason: "again" })).toEqual(report);
  expect(await s.holding()).toEqual(["archive"]);
  expect((await findStored(s.bus, "sale/a")).journal).not.toContain(card);

  await s.restart(() => restoreAllowingDeletes(s.bus, s.stream("archive")));
  expect(await s.client.erase(sale, "a", { reason: "again" })).toMatchObject({ complete: true, erased: [why] });
  expect(await s.holding()).toEqual([]);
  expect((await s.client.get(sale, "b")).output).toEqual({ card: "other-b" });
});

/** What `nats stream backup`, `rm` and `restore` do, with one setting changed in between. */
async function restoreAllowingDeletes(bus, stream) {
  const inbox = bus.newInbox();
  const chunks = [];
  bus.subscribe(inbox, ({ data, reply }) => {
    chunks.push(Buffer.from(data));
    if (reply) bus.publish(reply, new Uint8Array());
  });
  const { config, state } = await api(bus, `STREAM.SNAPSHOT.${stream}`, { deliver_subject: inbox });
  await until("the whole backup", () => chunks.at(-1)?.length === 0);
  await api(bus, `STREAM.DELETE.${stream}`);
  const restore = await api(bus, `STREAM.RESTORE.${stream}`, { config: { ...config, deny_delete: false }, state });
  for (const chunk of chunks) await bus.request(restore.deliver_subject, chunk, 10_000);
}

test("an engine that is cut off after any write of an erasure leaves all whole, and a repeat finishes it", async () => {
  const s = await shop({ on: await startBroker({ config: "max_payload: 4096" }) });
  const { request } = s.bus;
  const isWrite = (subject) => /\.archive\.(copies|amended)|MSG\.DELETE|PURGE/.test(subject);
  for (let writes = 0, finished = false; !finished; writes++) {
    const [id, other] = [`a${writes}`, `b${writes}`];
    // Together they fill a page of several parts.
    await onOnePage(
      () => s.sell(id, card),
      () => s.sell(other, "x".repeat(700)),
    );
    await s.archived(id);
    let left = writes;
    s.bus.request = (subject, ...rest) =>
      isWrite(subject) && left-- <= 0 ? Promise.reject(new Error("cut off")) : request.call(s.bus, subject, ...rest);
    finished = await createClient(s.bus, { retryFor: 0 })
      .erase(sale, id, why)
      .then(
        () => true,
        () => false,
      );
    s.bus.request = request;
    await s.restart();
    expect((await s.client.get(sale, other)).output.card).toHaveLength(700);
    expect((await s.client.get(sale, id)).status).toBe("completed");
    expect(await s.client.erase(sale, id, why)).toMatchObject({ complete: true });
    expect(await s.holding()).toEqual([]);
    if (finished) expect(writes).toBeGreaterThan(4);
  }
}, 120_000);
