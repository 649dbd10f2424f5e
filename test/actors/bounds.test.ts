import pLimit from "p-limit";
import { expect, test } from "vitest";
import { api } from "../../src/transport/jetstream/api.js";
import { until } from "../support/index.js";
import { approval, order } from "./sagas.js";
import { awake, down, ids, world } from "./world.js";

const each = (list, action) => pLimit(200).map(list, action);

async function startUntilRefused(w, saga, input) {
  const accepted = [];
  try {
    for (const id of ids(200)) accepted.push((await w.once.start(saga, { id, input })).started.id);
  } catch (refusal) {
    return { accepted, refusal };
  }
  return { accepted };
}

test("a cold start of 10,000 sagas keeps commands in flight under the cap, and all resume", async () => {
  const w = await world({ timings: { idleSweepEveryMs: 500 } });
  w.stand.script = () => ({ ...down, afterMs: 3_600_000 });
  const first = await w.engine({ stepTimeout: "2h" });
  await each(ids(10_000), (id) => w.client.start(approval, { id, input: {} }));
  await first.stop();
  await w.bus.flush();
  let open = 0;
  let mostOpen = 0;
  w.stand.script = async (_command, apply) => {
    mostOpen = Math.max(mostOpen, ++open);
    await new Promise(setImmediate);
    open--;
    return apply();
  };
  const engine = await w.engine({ maxInFlight: 50 });
  await until("every hold", () => w.stand.rows.size === 10_000);
  expect(mostOpen).toBeLessThanOrEqual(50);
  await until("idle actors to stop", () => awake(engine) === 0);
  expect((await w.client.get(approval, "s9999")).step).toBe("approved");
});

test("undos go before commands that wait for a slot", async () => {
  const w = await world();
  const held = [];
  w.stand.script = (_command, apply, respond) => void held.push(() => respond(apply()));
  await w.engine({ maxInFlight: 1 });
  for (const id of ["a", "b", "c"]) await w.client.start(order, { id, input: {} });
  await until("the first command", () => held.length > 0);
  w.stand.heal();
  await w.client.cancel(order, "c");
  await w.client.outcome(order, "c");
  expect(w.stand.seen.slice(0, 2).map(({ op, id }) => `${op} ${id}`)).toEqual(["run a", "undo c"]);
});

test("starts that outrun a participant are busy, and the accepted ones finish", async () => {
  const w = await world();
  const held = [];
  w.stand.script = (_command, apply, respond) => void held.push(() => respond(apply()));
  await w.engine({ maxInFlight: 2 });
  const { accepted, refusal } = await startUntilRefused(w, order, {});
  expect(refusal).toMatchObject({ code: "busy", message: expect.stringContaining("participant shop") });
  expect((await w.once.start(order, { id: "s0", input: {} })).started.created).toBe(false);
  w.stand.heal();
  for (const answer of held) answer();
  for (const id of accepted) expect((await w.client.outcome(order, id)).status).toBe("completed");
  expect((await w.client.run(order, { id: "later", input: {} })).status).toBe("completed");
});

test("with short retention the log, the archive and the letters empty out, but for a stuck saga", async () => {
  const w = await world({ timings: { maintainEveryMs: 200 } });
  w.stand.script = (command, apply) => {
    if (command.id === "stuck" && command.step === "ship") return { outcome: "rejected", code: "broken" };
    return command.id === "ended" && command.step === "ship" ? { outcome: "fenced" } : apply();
  };
  const first = await w.engine({ partitions: 1, retention: "1s" });
  for (const id of ["stuck", "ended"]) await w.client.run(order, { id, input: {} });
  await until("both letters", () => w.logs.filter(({ msg }) => msg.includes("dead letter")).length === 2);
  await w.client.resolve(order, "ended", { verdict: "done" });
  await each(ids(1000), (id) => w.client.run(order, { id, input: "x".repeat(1000) }));
  await until("the log to be trimmed", async () => (await w.stream("log_0")).bytes < 1_200_000);
  await until("the archive to expire", async () => (await w.stream("archive")).messages === 0);
  await until("one letter to be left", async () => String((await w.letters()).map(({ id }) => id)) === "stuck");
  expect((await w.stream("log_0")).first_seq).toBeGreaterThan(5);
  await first.stop();
  w.stand.heal();
  await w.engine({ partitions: 1 });
  expect((await api(w.bus, "STREAM.INFO.skald_archive")).config.max_age).toBe(1e9);
  await expect(w.client.get(order, "s0")).rejects.toMatchObject({ code: "notFound" });
  await w.client.retry(order, "stuck");
  expect((await w.client.outcome(order, "stuck")).status).toBe("completed");
  expect((await w.client.run(order, { id: "s0", input: "again" })).created).toBe(true);
});

test("when the broker's storage fills, starts are refused with the cause, and service returns with room", async () => {
  const w = await world({ jetstream: "max_file_store: 2MB" });
  await w.engine({ partitions: 1 });
  const input = "x".repeat(20_000);
  const { accepted, refusal } = await startUntilRefused(w, approval, input);
  const full = { code: "unavailable", message: expect.stringContaining("storage is full") };
  expect(refusal).toMatchObject(full);
  await expect(w.once.start(approval, { id: "refused", input })).rejects.toMatchObject(full);
  expect((await w.once.get(approval, "s0")).step).toBe("approved");
  expect(accepted.length).toBeGreaterThan(10);
  await w.broker.restart({ jetstream: "max_file_store: 100MB" });
  for (const id of accepted) {
    await w.client.signal(approval, id, { name: "approved", signalId: "1", data: { by: id } });
    expect((await w.client.outcome(approval, id)).status).toBe("completed");
  }
  expect((await w.client.run(order, { id: "later", input })).status).toBe("completed");
});
