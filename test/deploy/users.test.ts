import { pino } from "pino";
import { beforeAll, describe, expect, test } from "vitest";
import { z } from "zod";
import { mendEventLetter } from "../../src/choreography/streams/letter-actions.js";
import {
  connect,
  contract,
  createClient,
  type Engine,
  event,
  implement,
  memory,
  saga,
  startEngine,
  startParticipants,
  subscriber,
} from "../../src/index.js";
import { listEventLetters, readEventTimeline } from "../../src/operator/events.js";
import { checkHealth } from "../../src/operator/health.js";
import { prune } from "../../src/participants/barrier/pruning.js";
import { readCatalog } from "../../src/persistence/catalog.js";
import { deleteLettersOf, readLetters } from "../../src/persistence/dead-letters.js";
import { applyRetention, provision } from "../../src/persistence/provision.js";
import { encode } from "../../src/transport/codec.js";
import { fetchFromLeader, manage, store, streamInfo } from "../../src/transport/jetstream/api.js";
import { ask } from "../../src/transport/wire.js";
import { peekLog } from "../persistence/peek-log.js";
import { cleanUp, until } from "../support/index.js";
import { NativeCompose } from "./native.js";

const Nothing = z.object({});
const desk = contract("desk", {
  file: { input: Nothing, output: Nothing, undoable: true },
  stamp: { input: Nothing, output: Nothing },
});
const permit = saga("permit", { version: 1, input: Nothing })
  .compensable("file", desk.file, () => ({}))
  .waitFor("approval", Nothing, { timeout: "1h" })
  .retryable("stamp", desk.stamp, () => ({}), { retryFor: 200 })
  .returns();
const approval = { name: "approval", signalId: 1, data: {} };

const keys = new Map();
let stampWorks = true;
const clerk = implement(desk, memory(), {
  file: {
    outside: true,
    keyLifetime: "12h",
    run({ id, key, pending }) {
      keys.set(id, key);
      return id === "later" ? pending() : {};
    },
    undo() {},
  },
  stamp: {
    run() {
      if (!stampWorks) throw new Error("out of ink");
      return {};
    },
  },
});

const services = {
  client: "client",
  operator: "operator",
  engine: "engine-1",
  participant: "ordering",
  subscriber: "notification",
};
const buses = {};
/** What the server has refused the connections in `buses`. */
const refusals = [];
let compose: NativeCompose;
let engine: Engine;

async function login(role, onLine = () => {}) {
  const bus = await connect({ env: compose.environment(services[role]), logger: pino({}, { write: onLine }) });
  cleanUp(() => bus.close());
  return bus;
}

beforeAll(async () => {
  compose = await NativeCompose.create("");
  const brokers = ["nats-1", "nats-2", "nats-3"].map((name) => compose.run(name));
  for (const broker of brokers) await broker.until("a broker", () => broker.stderr.includes("Server is ready"));
  for (const role of Object.keys(services)) {
    buses[role] = await login(role, (line) => line.includes("may not") && refusals.push(line));
  }
  await until("the streams of events", async () => (await compose.run("event-streams").exited).code === 0);
  const participants = await startParticipants(buses.participant, [clerk]);
  engine = await startEngine(buses.engine, { sagas: [permit], partitions: 2 });
  const second = await startEngine(buses.engine, { sagas: [permit] });
  cleanUp(() => Promise.all([engine.stop(), second.stop(), participants.stop()]));
});

describe("each user can do its job", () => {
  test("a client starts, signals, reads and cancels, and a participant completes and prunes", async () => {
    const client = createClient(buses.client);
    await client.start(permit, { id: "later", input: {} });
    const key = await until("the command", () => keys.get("later"));
    expect(await clerk.complete("file", key, { outcome: "done", output: {} })).toMatchObject({ told: true });
    await client.signal(permit, "later", approval);
    expect((await client.outcome(permit, "later")).status).toBe("completed");
    await client.run(permit, { id: "cancelled", input: {}, until: "file" });
    await client.cancel(permit, "cancelled");
    expect((await client.outcome(permit, "cancelled")).status).toBe("compensated");

    await prune(buses.participant, clerk, { keepMs: 1000 });
    expect(
      await clerk.store.ledger.marked({ command: "desk.file", namespace: "skald" }, { endedAt: 0, key: "" }, 0, 10),
    ).toEqual([]);
    expect(refusals).toEqual([]);
  });

  test("an operator finds a stuck saga, retries and resolves it, and an engine keeps house", async () => {
    const bus = buses.operator;
    const operator = createClient(bus);
    const heard = [];
    bus.subscribe("skald.deadletter.*", (message) => heard.push(message));
    stampWorks = false;
    await operator.start(permit, { id: "stuck", input: {} });
    await operator.signal(permit, "stuck", approval);
    expect((await operator.outcome(permit, "stuck")).status).toBe("stuck");
    await until("the dead letter", async () => (await readLetters(bus).next()).value?.length && heard.length);
    const logs = await Promise.all([peekLog(bus, 0), peekLog(bus, 1)]);
    expect(logs.flatMap((log) => [...log.keys()])).toContain("permit/stuck");
    expect(await readCatalog(bus, permit.label)).toMatchObject({ saga: "permit" });
    expect(await ask(bus, "skald.admin.inspect.permit", { id: "stuck" }, 30_000)).toHaveProperty("events");
    await operator.retry(permit, "stuck");
    expect((await operator.outcome(permit, "stuck")).status).toBe("stuck");
    expect((await operator.resolve(permit, "stuck", { verdict: "done", output: {} })).status).toBe("completed");

    for (const { store } of engine.ownership.owned.values()) {
      await store.archive.flush();
      await store.maintain();
    }
    await applyRetention(
      buses.engine,
      await provision(buses.engine, { retentionMs: 3_600_000, shortenRetention: true }),
    );
    await deleteLettersOf(buses.engine, new Set(["permit/stuck"]));
    expect((await streamInfo(bus, "skald_deadletters")).state.first_seq).toBeGreaterThan(1);
    await operator.run(permit, { id: "erased", input: {}, until: "file" });
    await operator.cancel(permit, "erased");
    await operator.outcome(permit, "erased");
    expect(await operator.erase(permit, "erased", { reason: "asked" })).toMatchObject({ complete: true });
    expect(refusals).toEqual([]);
  });

  test("a subscriber publishes, reacts, starts sagas and keeps house, and an operator mends its dead letter", async () => {
    const Filed = event("Filed", Nothing);
    const ended = [];
    let works = false;
    const registry = subscriber("registry", memory())
      .on(Filed, {
        retryFor: 100,
        starts: [permit],
        run({ start }) {
          if (!works) throw new Error("closed for lunch");
          start(permit, { id: "by-event", input: {} });
        },
      })
      .onEnded(permit, {
        outside: true,
        from: "oldest",
        keyLifetime: "12h",
        run: ({ answer }) => ended.push(answer.id),
      });
    const outbox = registry.outbox({ publishes: [Filed] });
    const running = await startParticipants(buses.subscriber, [registry], { pruneEvery: 200, keepEventsFor: 0 });
    cleanUp(running.stop);
    await outbox.transaction(({ publish }) => publish(Filed, {}, { correlationId: "case-1" }));
    const letter = await until("the letter", async () => (await listEventLetters(buses.operator))[0]);
    await until("a trim", async () => (await streamInfo(buses.operator, "skald_events")).state.first_seq > 1);
    expect((await readEventTimeline(buses.operator, "case-1")).letters).toHaveLength(1);
    expect((await checkHealth(buses.operator)).problems).toContain("1 dead letter of events: see skald dead-letters");
    works = true;
    await mendEventLetter(buses.operator, letter, { action: "retry", by: "ops" });
    expect((await readEventTimeline(buses.operator, "case-1")).actions).toMatchObject([{ by: "ops" }]);
    await until("the saga", () => createClient(buses.client).cancel(permit, "by-event"));
    await until("its end", () => ended.includes("by-event"));
    const actions = { source: "registry", namespace: "skald", kind: "action" };
    await until(
      "the action's note",
      async () => (await registry.store.events.witness.notesAfter(actions, "", 1)).length,
    );
    expect(refusals).toEqual([]);
  });

  test.each(["engine", "participant", "subscriber"])("the %s can answer an operator's questions", async (role) => {
    const bus = await login(role);
    for (const subject of ["skald.admin.survey.trial", "$SRV.PING.trial"]) {
      bus.subscribe(subject, (message) => bus.respond(message, Buffer.from(role)));
      const answer = await until("an answer", () => buses.operator.request(subject, encode({}), 2000));
      expect(answer.string()).toBe(role);
    }
  });
});

const journal = ["skald.log.0", "skald.archive.0", "skald.index.0", "skald.catalog.made", "skald.deadletter.permit"];
const betweenEngines = ["skald.part.0", "skald.engine.heartbeat"];
const admin = ["skald.admin.retry.permit", "skald.admin.resolve.permit", "skald.admin.inspect.permit"];
const verdicts = ["skald.reply.0.run.key.id", "skald.complete.permit"];
const writes = [...journal, ...betweenEngines, "skald.cmd.desk.file", "$JS.API.STREAM.PURGE.skald_log_0"];
const deletion = "$JS.API.STREAM.DELETE.skald_log_0";
const reads = ["$JS.API.STREAM.MSG.GET.skald_log_0", "$JS.API.CONSUMER.CREATE.skald_log_0.reader"];
const forbidden = {
  client: [...writes, deletion, ...reads, ...admin, ...verdicts, "skald.admin.survey.trial", "_INBOX_engine.a.b"],
  participant: [
    "skald.event.Filed",
    "$JS.API.STREAM.MSG.GET.skald_archive",
    ...writes,
    deletion,
    ...reads,
    ...admin,
    "skald.cancel.permit",
    "_INBOX_client.a.b",
  ],
  subscriber: [
    ...writes,
    deletion,
    ...reads,
    ...admin,
    "skald.cancel.permit",
    "$JS.API.STREAM.PURGE.skald_archive",
    "$JS.API.STREAM.CREATE.skald_events",
    "$JS.API.STREAM.UPDATE.skald_events",
    "$JS.API.STREAM.CREATE.skald_eventflows",
  ],
  operator: ["skald.event.Filed", ...writes, deletion, ...verdicts],
  engine: [deletion, "$JS.API.STREAM.MSG.DELETE.skald_log_0"],
};

describe("no user can do more", () => {
  test.each(Object.keys(forbidden))("the %s cannot publish outside its job", async (role) => {
    const bus = await login(role);
    for (const subject of forbidden[role]) {
      await expect(bus.request(subject, encode({}), 30_000)).rejects.toThrow(`may not publish to ${subject}`);
    }
  });

  test.each(Object.keys(forbidden))("the %s cannot listen to others", async (role) => {
    const lines = [];
    const bus = await login(role, (line) => lines.push(line));
    const inboxes = Object.keys(services).flatMap((other) => (other === role ? [] : `_INBOX_${other}.>`));
    const requests = role === "engine" ? [] : ["skald.start.*", "skald.log.*", "skald.reply.>"];
    for (const subject of [
      ">",
      ...inboxes,
      ...requests,
      ...(role === "participant" || role === "subscriber" ? [] : ["skald.cmd.*.*"]),
    ]) {
      bus.subscribe(subject, () => {});
      await until(`${subject} to be refused`, () => lines.join().includes(`may not subscribe to ${subject}`));
    }
  });

  test("a client cannot have an engine publish for it, by naming a reply subject", async () => {
    // The engine's own rights cover most of these, so only its check of the reply subject stands in the way.
    const published = [];
    const { nats } = buses.engine;
    const publish = nats.publish.bind(nats);
    nats.publish = (subject, data, options) => {
      if (!options?.reply && Buffer.from(data).includes("deputy")) published.push(subject);
      publish(subject, data, options);
    };
    cleanUp(() => Object.assign(nats, { publish }));
    const client = createClient(buses.client);
    await client.start(permit, { id: "deputy", input: {} });
    const replies = forbidden.client.filter((subject) => !subject.startsWith("_INBOX"));
    for (const reply of [...replies, "_INBOX_client.fair"]) {
      for (const id of ["deputy", "no-deputy"]) buses.client.publish("skald.get.permit", encode({ id }), reply);
    }
    await until("the fair answers", () => published.filter((subject) => subject === "_INBOX_client.fair").length === 2);
    expect((await client.cancel(permit, "deputy")).status).toMatch(/^compensat/);
    expect(published.filter((subject) => !subject.startsWith("_INBOX_"))).toEqual([]);
    expect(refusals).toEqual([]);
  });

  test.each(["participant", "subscriber"])("the %s earns no right by sending itself a request", async (role) => {
    const bus = await login(role);
    const heard = new Promise((resolve) => bus.subscribe("skald.replicas.self", resolve));
    bus.publish("skald.replicas.self", encode({}), "skald.log.0");
    await heard;
    await expect(bus.request("skald.log.0", encode({}), 30_000)).rejects.toThrow("may not publish");
  });

  test("a client cannot have a message's trace sent to a journal", async () => {
    const lines = [];
    const bus = await login("client", (line) => lines.push(line));
    bus.publish("skald.get.permit", encode({ id: "x" }), undefined, { "Nats-Trace-Dest": "skald.log.0" });
    await until("the refusal", () => lines.join().includes("may not publish to skald.log.0"));
  });

  test("what a subscriber has the server deliver passes for no request and no journal entry", async () => {
    const bus = await login("subscriber");
    const client = createClient(buses.client);
    await client.run(permit, { id: "target", input: {}, until: "file" });
    const heard = [];
    const overhearing = buses.engine.nats.subscribe("skald.cancel.*", {
      callback: (_, message) => heard.push(message),
    });
    cleanUp(() => overhearing.unsubscribe());
    const seq = await store(bus, "skald.event.permit", encode({ id: "target" }));
    const config = { name: "deputy", ack_policy: "explicit", ack_wait: 1e8, filter_subject: "skald.event.permit" };
    await manage(bus, ({ consumers }) => consumers.add("skald_events", config));
    const deliverTo = (reply) => bus.publish("$JS.API.CONSUMER.MSG.NEXT.skald_events.deputy", Buffer.from("1"), reply);
    deliverTo("skald.cancel.permit");
    await until(`event ${seq} to be delivered as a request`, () => heard.length);

    for (const log of [0, 1]) {
      const { last_seq } = (await streamInfo(buses.engine, `skald_log_${log}`)).state;
      bus.publish("$JS.API.INFO", new Uint8Array(), `skald.log.${log}`);
      deliverTo(`skald.log.${log}`);
      const stray = { seq: last_seq, next_by_subj: "skald.event.permit" };
      await until("the stray message", () => fetchFromLeader(buses.engine, `skald_log_${log}`, stray));
    }
    await client.signal(permit, "target", approval);
    stampWorks = true;
    expect((await client.outcome(permit, "target")).status).toBe("completed");
  });

  test.each([{}, { user: "engine", password: "wrong" }])("the login %o is refused", async (login) => {
    const server = compose.environment("client").NATS_URL;
    await expect(connect({ env: {}, server, ...login })).rejects.toThrow(/authorization/i);
  });
});
