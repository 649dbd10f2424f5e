import Database from "libsql";
import pg from "pg";
import * as skald from "skald-sagas";
import { defineCheck, explore, faultScenario, scenario } from "skald-sagas/testing";
import { expect, test } from "vitest";
import { z } from "zod";
import { startBroker } from "../support/index.js";

const { connect, contract, createClient, implement, memory, saga } = skald;
const Empty = z.object({});
const ring = { input: Empty, output: Empty };
const bell = contract("bell", { ring });
const begin = () => saga("call", { version: 1, input: Empty });
const call = begin()
  .pivot("ring", bell.ring, () => ({}))
  .returns();
const run = () => ({});
const outside = implement(bell, memory(), { ring: { outside: true, keyLifetime: "1h", run } });
const spec = { saga: call, cases: { one: { input: {} } }, setUp: () => ({ participants: [outside], invariants() {} }) };
const start = { id: 1, input: {} };
const Rang = skald.event("Rang", Empty);
const outbox = skald.subscriber("door", memory()).outbox({ publishes: [Rang], starts: [call] });
// Options are checked before anything is done with the connection.
const bus = {};
const client = createClient(bus);

test.each([
  ["saga", "dedline", "deadline", (wrong) => saga("call", { version: 1, input: Empty, ...wrong })],
  ["a step", "timeoutMs", "timeout", (wrong) => begin().pivot("ring", bell.ring, run, wrong)],
  ["a group", "concurency", "concurrency", (wrong) => begin().parallel((group) => group.sleep("nap", 1), wrong)],
  ["a contract", "encode", "encoding", (wrong) => contract("bell", { ring }, wrong)],
  ["a command", "reject", "rejects", (wrong) => contract("bell", { ring: { ...ring, ...wrong } })],
  ["a handler", "publish", "publishes", (wrong) => implement(bell, memory(), { ring: { run, ...wrong } })],
  [
    "complete",
    "tellfor",
    "tellFor",
    (wrong) => outside.complete("ring", "key", { outcome: "done", output: {} }, wrong),
  ],
  ["publish", "correlation", "correlationId", (wrong) => outbox.transaction(({ publish }) => publish(Rang, {}, wrong))],
  [
    "an outbox's start",
    "reference",
    "ref",
    (wrong) => outbox.transaction((outgoing) => outgoing.start(call, { ...start, ...wrong })),
  ],
  ["an outbox", "start", "starts", (wrong) => outside.outbox(wrong)],
  ["memory", "keepRow", "keepRows", (wrong) => memory(wrong)],
  ["sqlite", "timeOut", "timeout", (wrong) => skald.sqlite(new Database(":memory:"), wrong)],
  ["postgres", "isolationLevel", "isolation", (wrong) => skald.postgres(new pg.Pool(), wrong)],
  ["startEngine", "partition", "partitions", (wrong) => skald.startEngine(bus, { sagas: [call], ...wrong })],
  ["startParticipants", "maxInflight", "maxInFlight", (wrong) => skald.startParticipants(bus, [outside], wrong)],
  ["audit", "limits", "limit", (wrong) => skald.audit(bus, wrong)],
  ["startMonitor", "listenOn", "listen", (wrong) => skald.startMonitor(wrong)],
  ["createClient", "retry", "retryFor", (wrong) => createClient(bus, wrong)],
  ["client.start", "reference", "ref", (wrong) => client.start(call, { ...start, ...wrong })],
  ["client.run", "waitMs", "wait", (wrong) => client.run(call, { ...start, ...wrong })],
  ["client.outcome", "untill", "until", (wrong) => client.outcome(call, 1, wrong)],
  ["client.get", "History", "history", (wrong) => client.get(call, 1, wrong)],
  ["client.cancel", "reson", "reason", (wrong) => client.cancel(call, 1, wrong)],
  ["client.signal", "date", "data", (wrong) => client.signal(call, 1, { name: "a", signalId: 1, ...wrong })],
  ["client.retry", "steps", "step", (wrong) => client.retry(call, 1, wrong)],
  ["client.resolve", "ouput", "output", (wrong) => client.resolve(call, 1, { verdict: "done", ...wrong })],
  ["scenario", "timeout", "stepTimeout", (wrong) => scenario(call, { input: {}, ...wrong })],
  ["fromHistory", "retry", "retryFor", (wrong) => scenario.fromHistory(call, "", wrong)],
  ["restart", "down", "downFor", (wrong) => scenario(call, start).restart(wrong)],
  ["a scenario's resolve", "steps", "step", (wrong) => scenario(call, start).resolve("done", wrong)],
  ["defineCheck", "rejects", "rejections", (wrong) => defineCheck({ ...spec, ...wrong })],
  ["a case", "signal", "signals", (wrong) => defineCheck({ ...spec, cases: { one: { input: {}, ...wrong } } })],
  [
    "a rival",
    "sagas",
    "saga",
    (wrong) => defineCheck({ ...spec, cases: { one: { input: {}, rival: { input: {}, ...wrong } } } }),
  ],
  ["explore", "fault", "faults", (wrong) => explore(defineCheck(spec), wrong)],
  ["a schedule", "rivals", "rival", (wrong) => faultScenario(defineCheck(spec), { case: "one", faults: [], ...wrong })],
])("%s refuses %s, and suggests %s", async (_, typed, meant, act) => {
  await expect(async () => act({ [typed]: 1 })).rejects.toMatchObject({
    code: "invalid",
    message: expect.stringContaining(`has no option ${typed} (did you mean ${meant}?)`),
  });
});

test.each([
  ["optional", (wrong) => begin().waitFor("go", Empty, { timeout: "1h", ...wrong })],
  ["undoable", (wrong) => contract("bell", { ring: { ...ring, ...wrong } })],
  ["keepPayloads", (wrong) => skald.startParticipants(bus, [outside], wrong)],
  ["shortenRetention", (wrong) => skald.startEngine(bus, { sagas: [call], ...wrong })],
  ["preview", (wrong) => skald.migrateSagas(bus, { saga: call, ...wrong })],
  ["undoing", (wrong) => client.resolve(call, 1, { verdict: "done", ...wrong })],
])("%s must be a boolean", async (name, act) => {
  for (const value of ["true", "false", 0, null]) {
    await expect(async () => act({ [name]: value })).rejects.toMatchObject({
      code: "invalid",
      message: expect.stringContaining(`needs true or false for ${name}`),
    });
  }
});

test("connect does not pass over a server that is given in another way", async () => {
  const { url } = await startBroker();
  const env = { NATS_URL: url };
  await expect(connect({ servers: [url], env })).rejects.toThrow("no option servers (did you mean server?)");
  // It is unset on a developer's machine, and set in production.
  await expect(connect({ servers: undefined, env })).rejects.toThrow("no option servers");
  await expect(connect({ url, env })).rejects.toThrow("connect() has no option url, only server, namespace,");
});

test.each([
  ["nats://user:secret@host"],
  [new URL("nats://user:secret@host")],
  [Promise.resolve({})],
  [[]],
  [null],
  [5],
])("%o is not taken for options, nor quoted", (given) => {
  expect(() => createClient(bus, given)).toThrow(
    /^createClient\(\) takes its options as an object: \{ retryFor, timeout \}$/,
  );
});

test("a name that every object has is no option, and an instance of a class may hold options", () => {
  expect(() => memory({ constructor: 1 })).toThrow("has no option constructor");
  class Settings {
    keepRows = 5;
  }
  expect(() => memory(new Settings())).not.toThrow();
});
