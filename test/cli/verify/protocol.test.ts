import { readFileSync } from "node:fs";
import { Ajv2020 } from "ajv/dist/2020.js";
import { expect, test } from "vitest";
import { z } from "zod";
import {
  connect,
  contract,
  createClient,
  implement,
  memory,
  saga,
  startEngine,
  startParticipants,
} from "../../../src/index.js";
import { barrierFormat, barrierSql, barrierTables, formatSql } from "../../../src/participants/stores/barrier-sql.js";
import { changesFor, tableGroups } from "../../../src/participants/stores/tables.js";
import { decode } from "../../../src/transport/codec.js";
import { readEraseRequest } from "../../../src/transport/erase-request.js";
import { readRequest } from "../../../src/transport/requests.js";
import { ask, readReply } from "../../../src/transport/wire.js";
import { cleanUp, projectRoot, startBroker, until } from "../../support/index.js";

const published = (name) => readFileSync(`${projectRoot}protocol/${name}`, "utf8");

test("the published SQL is what the barrier runs", () => {
  const tidy = (entries) =>
    Object.fromEntries(entries.map(([name, sql]) => [name, sql.replace(/\s+/g, " ").replace(/ ?([()]) ?/g, "$1")]));
  const text = published("barrier.sql");
  const found = [...text.matchAll(/^-- name: (\w+).*\n(?:--.*\n)*([\s\S]+?);$(?!\n\S)/gm)].map(([, name, sql]) => [
    name,
    sql,
  ]);
  const [createTable, createIndex, ...upgrade] = barrierTables;
  const { create: createFormats, find: findFormat } = formatSql;
  const [recordFormat, raiseFormat] = [undefined, 1].map((found) => changesFor(tableGroups.barrier, found).at(-1));
  // Only the rows of events are deleted by their age.
  const { deleteEnded: _, ...statements } = barrierSql;
  const tables = { createTable, createIndex, upgrade: upgrade.join("; ") };
  const real = Object.entries({ createFormats, findFormat, recordFormat, raiseFormat, ...tables, ...statements });
  expect(tidy(found)).toEqual(tidy(real.map(([name, sql]) => [name, typeof sql === "string" ? sql : sql(1)])));
  expect(text).toContain(`('barrier', ${barrierFormat})`);
});

/** Closed to unknown fields, unlike the published schemas, so that a new field on the wire has to be published. */
const schema = JSON.parse(published("wire.schema.json"), (_, node) =>
  node?.properties ? { ...node, additionalProperties: false } : node,
);
const ajv = new Ajv2020({ schemas: [schema] });
const problemsOf = (kind, body) => (ajv.validate(`${schema.$id}#/$defs/${kind}`, body) ? "" : ajv.errorsText());

const Empty = z.object({});
const desk = contract("desk", {
  hold: { input: z.boolean(), output: Empty, rejects: { full: Empty }, undoable: true },
  pay: { input: Empty, output: Empty },
  ship: { input: Empty, output: Empty },
});
const permit = saga("permit", { version: 1, input: z.boolean() })
  .compensable("hold", desk.hold, ({ input }) => input, { expose: () => "held" })
  .waitFor("go", Empty, { timeout: "1h" })
  .pivot("pay", desk.pay, () => ({}))
  .retryable("ship", desk.ship, () => ({}), { retryFor: 200 })
  .returns(() => ({ granted: true }));

test("real traffic of every kind fits the published schemas", async () => {
  const bus = await connect({ server: (await startBroker()).url });
  cleanUp(() => bus.close());
  const keys = new Map();
  const clerk = implement(desk, memory(), {
    hold: { run: ({ input, reject }) => (input ? {} : reject("full", {})), undo() {} },
    pay: {
      outside: true,
      keyLifetime: "12h",
      run: ({ id, key, pending }) => keys.set(id, key) && pending(),
      reconcile: ({ fenced }) => fenced(),
    },
    ship: { run: () => Promise.reject(new Error("closed")) },
  });
  const running = await startParticipants(bus, [clerk]);
  const engine = await startEngine(bus, { sagas: [permit], partitions: 1 });
  cleanUp(() => Promise.all([running.stop(), engine.stop()]));

  const seen = [];
  const awaited = new Map();
  const requests = ["start", "get", "cancel", "signal", "complete", "retry", "resolve"];
  bus.subscribe(">", ({ subject, reply, data }) => {
    const area = subject.replace(".admin.", ".").split(".")[1];
    const sent = { cmd: "command", reply: "reply", deadletter: "deadLetter", ended: "ended" }[area];
    if (requests.includes(area) || area === "ended") awaited.set(reply, area === "ended" ? "endedAnswer" : "answer");
    const kind = awaited.get(subject) ?? (subject.startsWith("skald.") && (sent ?? (requests.includes(area) && area)));
    if (area === "erase") awaited.set(reply, "eraseAnswer");
    if (area === "erase") seen.push({ kind: area, body: decode(data) });
    const topic = subject.startsWith("skald.admin.survey.") && subject.split(".")[3];
    if (["positions", "participants", "rows"].includes(topic)) awaited.set(reply, `${topic}Answer`);
    if (area === "replicas" && reply) awaited.set(reply, "recognition");
    if (topic === "rows" || area === "replicas") seen.push({ kind: topic || "greeting", body: decode(data) });
    if (topic === "positions") seen.push({ kind: "positionsQuestion", body: decode(data) });
    if (kind) seen.push({ kind: "error" in decode(data) ? "error" : kind, body: decode(data) });
  });

  const client = createClient(bus);
  await client.run(permit, { id: "rejected", input: false });
  for (const id of ["sipariş 1", "cancelled"]) {
    await client.run(permit, { id, ref: 7, input: true, until: "hold" });
    await client.signal(permit, id, { name: "go", signalId: 1, data: {} });
    await until("the payment", () => keys.has(id));
  }
  await client.cancel(permit, "cancelled", { by: "support", reason: "asked to" });
  await client.outcome(permit, "cancelled");
  await clerk.complete("pay", keys.get("sipariş 1"), { outcome: "done", output: {} });
  await client.outcome(permit, "sipariş 1");
  await client.retry(permit, "sipariş 1", { step: "ship" });
  await client.outcome(permit, "sipariş 1");
  await client.resolve(permit, "sipariş 1", { verdict: "done", output: {} });
  await client.get(permit, "sipariş 1", { history: true });
  await expect(client.get(permit, "none")).rejects.toThrow("there is no saga");
  await ask(bus, "skald.ended.permit", { ids: ["rejected"] }, 60_000);
  await (await startParticipants(bus, [clerk])).stop();
  const { id } = await ask(bus, "skald.admin.survey.participants", {}, 60_000);
  await ask(bus, "skald.admin.survey.positions", {}, 60_000);
  await ask(bus, "skald.admin.survey.rows", { process: id, command: "desk.hold" }, 60_000);
  await until("a dead letter", () => seen.some(({ kind }) => kind === "deadLetter"));
  await client.erase({ ref: "7" }, { by: "support", reason: "asked to" });
  await client.erase(permit, "rejected", { by: "support", reason: "asked to" });
  await bus.flush();

  expect(
    seen
      .map((message) => ({ ...message, problems: problemsOf(message.kind, message.body) }))
      .filter(({ problems }) => problems),
  ).toEqual([]);
  const witnessing = "greeting recognition participantsAnswer positionsQuestion positionsAnswer rows rowsAnswer".split(
    " ",
  );
  const all = (read) => [...new Set(seen.map(read).filter(Boolean))].sort();
  expect(all(({ kind }) => kind)).toEqual(
    [
      ...requests,
      "answer",
      "command",
      "deadLetter",
      "ended",
      "endedAnswer",
      "erase",
      "eraseAnswer",
      "error",
      "reply",
      ...witnessing,
    ].sort(),
  );
  expect(all(({ body }) => body.op)).toEqual(["run", "settle", "undo"]);
  expect(all(({ body }) => body.outcome)).toEqual(["done", "fenced", "pending", "rejected", "retry"]);
});

test.each([
  ["reply", { outcome: "ok" }],
  ["reply", { outcome: "rejected" }],
  ["start", { id: "a" }],
  ["start", { id: "a\n", input: {} }],
  ["get", { id: "a", waitMs: 3_600_001 }],
  ["signal", { id: "a", name: "go" }],
  ["complete", { id: "a", key: "k", reply: { outcome: "fenced" } }],
])("the schema of %s refuses %j, as the engine does", (kind, body) => {
  expect(problemsOf(kind, body)).not.toBe("");
  expect(() => (kind === "reply" ? readReply(body) : readRequest(kind, "permit", body))).toThrow();
});

test.each([{}, { id: "a" }, { saga: "permit", id: "a", ref: "b" }, { ref: "b", reason: " " }])(
  "the schema of erase refuses %j, as the engine does",
  (fields) => {
    const body = { by: "support", reason: "asked to", ...fields };
    expect(problemsOf("erase", body)).not.toBe("");
    expect(() => readEraseRequest(body)).toThrow();
  },
);
