// Payloads and errors on their whole way, through a real broker, engine and participant.
import Database from "libsql";
import { contract, implement, saga, sqlite, startParticipants } from "skald-sagas";
import { expect, test } from "vitest";
import { z } from "zod";
import { fromJsonText } from "../../src/core/json-form.js";
import { explain } from "../../src/operator/explain.js";
import { readJournal } from "../../src/operator/journal.js";
import { cleanUp, skald, until } from "../support/index.js";
import { decimal } from "../support/money.js";
import { order } from "./sagas.js";
import { open, world } from "./world.js";

const Rich = z.object({ at: z.date(), n: z.bigint(), raw: z.instanceof(Uint8Array), own: z.any() });
const rich = { at: new Date(5), n: 7n, raw: Buffer.from("hi"), own: { "$skald.date": "mine" } };
const richText =
  '{"at":{"$skald.date":"1970-01-01T00:00:00.005Z"},"n":{"$skald.bigint":"7"},"raw":{"$skald.bytes":"aGk="},"own":{"$$skald.date":"mine"}}';

async function serve(w, ...participants) {
  const serving = await startParticipants(await open(w.broker.url, w.logs), participants);
  cleanUp(() => serving.stop());
}

/** A world in which real participants answer. */
async function unscripted() {
  const w = await world();
  w.stand.script = () => undefined;
  return w;
}

test("dates, bigints, bytes and a Decimal come through every hop, in both encodings and across a restart", async () => {
  const w = await unscripted();
  const specs = {
    echo: { input: Rich, output: Rich, rejects: { no: Rich } },
    quote: { input: z.any(), output: decimal },
  };
  const [packed, json] = [contract("packed", specs), contract("json", specs, { encoding: "json" })];
  const handlers = {
    echo: { run: ({ id, step, input, reject }) => (id === "no" && step === "b" ? reject("no", input) : input) },
    quote: { run: () => "1.5" },
  };
  await serve(w, ...[packed, json].map((each) => implement(each, sqlite(new Database(":memory:")), handlers)));
  const trip = saga("trip", { version: 1, input: Rich })
    .check("price", json.quote, () => null)
    .check("a", packed.echo, ({ input }) => input, { expose: (output) => output })
    .check("b", json.echo, ({ results }) => results.a)
    .waitFor("go", Rich, { timeout: "1h" })
    .returns(({ results: { price, b, go } }) => [price.plus(price).toJSON(), b, go]);
  const first = await w.engine({ sagas: [trip] });
  expect((await w.client.run(trip, { id: "no", input: rich })).failure.data).toStrictEqual(rich);
  expect((await w.client.run(trip, { id: "yes", input: rich, until: "b" })).exposed).toStrictEqual({ a: rich });
  await first.stop();
  await w.engine({ sagas: [trip] });
  await w.client.signal(trip, "yes", { name: "go", signalId: "s", data: rich });
  expect((await w.client.outcome(trip, "yes")).output).toStrictEqual(["3.00", rich, rich]);

  const again = skald(["start", "trip", "--id", "yes", "--input", richText, "--json", "--server", w.broker.url]);
  await again.exited;
  expect(again.stdout).toContain(`"output":["3.00",${richText},${richText}]`);
  expect(fromJsonText(again.stdout)).toMatchObject({ created: false });
});

test("what is thrown reaches operators and logs, and callers and dead letters get a code", async () => {
  const w = await unscripted();
  const fail = (where, input) => {
    if (input.fail === where) throw new RangeError(`${input.email} clashes with bob@example.com`);
    return input;
  };
  const crm = contract("crm", {
    add: { input: z.any(), output: z.any().transform((output) => fail("in-output", output)) },
  });
  const run = ({ input }) => fail("in-handler", input);
  await serve(
    w,
    implement(contract("crm", { add: { input: z.any(), output: z.any() } }), sqlite(new Database(":memory:")), {
      add: { run },
    }),
  );
  const signUp = saga("signUp", { version: 1, input: z.any().transform((input) => fail("in-input", input)) })
    .retryable("add", crm.add, ({ input }) => fail("in-mapper", input), { retryFor: "300ms" })
    .returns();
  await w.engine({ sagas: [signUp] });
  const start = (id) => w.client.run(signUp, { id, input: { fail: id, email: "ann@example.com" } });
  const detail = /RangeError: \*\*\* clashes with bob@example.com \(at \S+values.test.ts:\d+/;
  const logged = (id) => w.logs.filter((line) => line.id === id).map(({ error }) => error);

  for (const [id, code] of Object.entries({ "in-handler": "threw", "in-mapper": "threw", "in-output": "invalid" })) {
    await start(id);
    const answer = await w.client.get(signUp, id, { history: true });
    const letter = await until("the letter", async () => (await w.letters()).find((each) => each.id === id));
    const refusal = await w.client
      .resolve(signUp, id, { verdict: "failed", reason: "r" })
      .catch(({ message }) => message);
    expect([answer.reasonCode, letter.reasonCode, answer.history.findLast((line) => line.code).code]).toEqual([
      code,
      code,
      code,
    ]);
    expect(JSON.stringify([answer, letter, refusal])).not.toMatch(/example|clashes/);
    const shown = await explain(w.bus, await readJournal(w.bus, "signUp", id));
    expect(shown.lastError).toMatchObject({ code, message: expect.stringMatching(detail) });
    if (id !== "in-output") expect(logged(id)).toContainEqual(expect.stringMatching(detail));
  }
  await expect(start("in-input")).rejects.toThrow("the schema of input threw; the engine's log has the error");
  expect(logged("in-input")).toContainEqual(expect.stringMatching(detail));
  expect(JSON.stringify(w.logs)).not.toContain("ann@");
});

test("a final reply makes its step stuck at once, and a retry sends it again", async () => {
  const w = await world();
  await w.engine();
  w.stand.script = ({ step }, apply) =>
    step === "ship" ? { outcome: "retry", code: "keyExpired", final: true } : apply();
  expect(await w.client.run(order, { id: "a", input: {} })).toMatchObject({
    status: "stuck",
    reasonCode: "keyExpired",
  });
  expect(w.stand.seen.filter(({ step }) => step === "ship")).toHaveLength(1);
  w.stand.heal();
  await w.client.retry(order, "a");
  await w.reaches(order, "a", "completed");
});
