// An outbox is relayed by whoever serves its participant, and cannot stall unseen.
import BetterSqlite from "better-sqlite3";
import { beforeAll, expect, test } from "vitest";
import { z } from "zod";
import { mendEventLetter } from "../../src/choreography/streams/letter-actions.js";
import {
  event,
  memory,
  saga,
  sqlite,
  startEngine,
  startMonitor,
  startParticipants,
  subscriber,
} from "../../src/index.js";
import { checkEvents, surveyEvents } from "../../src/operator/event-health.js";
import { checkHealth } from "../../src/operator/health.js";
import { api, streamInfo } from "../../src/transport/jetstream/api.js";
import { describeStores } from "../participants/backends.js";
import { type Broker, cleanUp, skald, startBroker, until } from "../support/index.js";
import { Echoed, envelope, Rang, worldOn } from "./fixtures.js";

let broker: Broker;
beforeAll(async () => {
  broker = await startBroker();
});

const Wrote = event("Wrote", z.string());

describeStores((open) => {
  test("a participant that declares no outbox relays what another process puts there, with its values", async () => {
    const database = await open();
    const world = await worldOn(broker);
    const Paid = event("Paid", z.object({ cents: z.bigint(), on: z.date() }));
    const data = { cents: 2n ** 70n, on: new Date(5) };
    const heard = [];
    await world.serve([
      subscriber("till", database.store),
      subscriber("ear", memory()).on(Paid, { run: (got) => heard.push(got.data) }),
    ]);
    await subscriber("till", database.replica())
      .outbox({ publishes: [Paid] })
      .transaction(({ publish }) => publish(Paid, data));
    await until("the event", () => heard.length);
    expect(heard).toEqual([data]);
  });
});

test("an event that can never leave is a dead letter, holds up no other, and leaves on a retry once it fits", async () => {
  const own = await startBroker({ config: "max_payload: 64KB" });
  const world = await worldOn(own);
  const db = new BetterSqlite(":memory:");
  const heard = [];
  const billing = subscriber("billing", sqlite(db)).on(Wrote, { run: ({ data }) => heard.push(data.length) });
  const outbox = billing.outbox({ publishes: [Wrote] });
  await outbox.transaction(({ publish }) =>
    [100_000, 1].map((length) => publish(Wrote, "x".repeat(length), { correlationId: `c${length}` })),
  );
  db.exec("INSERT INTO skald_outbox VALUES ('torn', 'billing', '', 'event', 'Wrote', '{\"secret', 1, 0)");
  await world.serve([billing]);
  const letters = await world.letters(2);
  const large = letters.find(({ letter }) => letter.correlationId === "c100000");
  expect(letters.map(({ letter }) => [letter.cause, letter.message]).sort()).toEqual([
    ["unsendable", expect.stringMatching(/it has 100\d+ bytes, and the NATS server's max_payload is 65536$/)],
    ["unsendable", "the event cannot leave the outbox: its body is not JSON"],
  ]);
  await until("an empty outbox", () => heard.length && db.prepare("SELECT 1 FROM skald_outbox").all().length === 0);
  await own.restart({ config: "" });
  await until("the larger limit", () => world.bus.maxPayload > 100_000);
  await mendEventLetter(world.bus, large, { action: "retry", by: "ops" });
  await until("the large event", () => heard.length === 2);
  expect(heard).toEqual([1, 100_000]);
  await world.letters(1);
});

test("a verdict that the engine refuses for good is a dead letter", async () => {
  const world = await worldOn(broker);
  const nap = saga("nap", { version: 1, input: z.any() }).sleep("nap", 1).returns();
  const engine = await startEngine(world.bus, { sagas: [nap], partitions: 1 });
  cleanUp(() => engine.stop());
  const db = new BetterSqlite(":memory:");
  const billing = subscriber("billing", sqlite(db));
  await billing.outbox({}).transaction(() => {});
  db.exec(`INSERT INTO skald_outbox VALUES ('v', 'billing', '', 'verdict', 'nap', '{"id":"n1"}', 1, 0)`);
  await world.serve([billing]);
  const [{ letter }] = await world.letters(1);
  expect(letter).toMatchObject({
    cause: "unsendable",
    correlationId: "n1",
    message: expect.stringContaining("the engine refused it"),
  });
  await until("an empty outbox", () => db.prepare("SELECT 1 FROM skald_outbox").all().length === 0);
});

test("status and the metrics have an outbox's depth and age, also for rows that nobody relays", async () => {
  const world = await worldOn(broker);
  const db = new BetterSqlite(":memory:");
  const monitor = await startMonitor();
  const bell = subscriber("bell", sqlite(db)).on(Rang, {
    retryFor: 0,
    publishes: [Echoed],
    run: ({ data, publish }) => publish(Echoed, data),
  });
  const running = await world.serve([bell], { monitor });
  await Promise.all([envelope(1), envelope(2, { data: {} })].map((body) => world.send(body)));
  await until("both", () => running.counted("published") + running.counted("deadLetters") === 2);
  await mendEventLetter(world.bus, (await world.letters(1))[0], { action: "discard", by: "ops" });
  const at = Date.now() - 3_600_000;
  // No engine takes the start, and the other row is of a participant that has been renamed.
  db.exec(
    `INSERT INTO skald_outbox VALUES ('a', 'bell', '', 'start', 'permit', '{}', ${at}, 0), ('b', 'gong', '', 'event', 'Rang', '{}', ${at}, 0)`,
  );
  await until("the look", async () => (await monitor.metrics()).includes('skald_outbox_rows{participant="bell"} 1'));
  const { stdout, code } = await skald([
    "status",
    "--server",
    broker.url,
    "--namespace",
    world.bus.subjects.namespace,
  ]).finished();
  expect(code).toBe(1);
  for (const name of ["bell", "gong"])
    expect(stdout).toContain(`the outbox of ${name} has 1 unsent message, the oldest for 1h`);
  expect(stdout).toMatch(/Outboxes +bell: 1 unsent, the oldest for 1h/);
  const text = await monitor.metrics();
  expect(text).toMatch(/skald_outbox_oldest_seconds\{participant="bell"\} 36\d\d/);
  for (const line of [
    'skald_participant_events_published_total{participant="bell",event="Echoed"} 1',
    'skald_participant_events_total{participant="bell",event="Rang",outcome="handled"} 1',
    'skald_participant_events_total{participant="bell",event="Rang",outcome="failed"} 1',
    'skald_participant_dead_letters_total{participant="bell",event="Rang",cause="invalid"} 1',
    'skald_participant_event_duration_seconds_count{participant="bell",event="Rang"} 2',
    'skald_subscription_up{participant="bell",event="Rang"} 1',
  ]) {
    expect(text).toContain(line);
  }
  const { problems } = await checkEvents(world.bus, await surveyEvents(world.bus), 0);
  expect(problems).toContainEqual(expect.stringContaining("bell fails at starting sagas from the outbox"));
  await running.stop();
  expect((await checkHealth(world.bus)).outboxes).toEqual([{ participant: "bell" }]);
});

test("a publisher that has no copies left makes its deleted stream again", async () => {
  const world = await worldOn(broker);
  const bell = subscriber("bell", memory());
  const outbox = bell.outbox({ publishes: [Rang] });
  await world.serve([bell]);
  await api(world.bus, `STREAM.DELETE.${world.stream("events")}`);
  await outbox.transaction(({ publish }) => publish(Rang, { n: 1 }));
  await until("the event", async () => (await world.events()).length);
});

test("the stream of events fits a small broker, and a size that was asked for and does not is refused", async () => {
  const { bus, stream } = await worldOn(await startBroker({ jetstream: "max_file_store: 1G" }));
  const ear = subscriber("ear", memory()).on(Rang, { run() {} });
  await expect(startParticipants(bus, [ear], { maxEventBytes: 2 ** 30 })).rejects.toThrow(
    /cannot reserve 1073741824 bytes.*--max-event-bytes/,
  );
  cleanUp((await startParticipants(bus, [ear])).stop);
  expect((await streamInfo(bus, stream("events"))).config.max_bytes).toBe(2 ** 28);
});
