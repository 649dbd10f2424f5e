import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { z } from "zod";
import { type Bus, connect, contract, implement, memory, startParticipants } from "../../../src/index.js";
import { decode, encode } from "../../../src/transport/codec.js";
import { answerSurvey } from "../../../src/transport/survey.js";
import { cleanUp, skald, startBroker, tempDir } from "../../support/index.js";

let url: string;
let bus: Bus;
let count = 0;

beforeAll(async () => {
  ({ url } = await startBroker());
  bus = await connect({ server: url });
  cleanUp(() => bus.close());
});

const samples = ["--input", '{"order":"{id}"}', "--rejected-input", '{"order":"none"}'];
const start = (name, ...more) => skald(["verify-participant", name, "-s", url, "--timeout", "1m", ...more]);
const verify = (name, ...more) => start(name, ...more).finished();

const done = { outcome: "done" };
const fenced = { outcome: "fenced" };

/** A participant with a barrier of its own making, and one flaw in it or none. */
async function homemade(flaw?: string, heard = async (_command) => {}) {
  const name = `shop${count++}`;
  const file = join(tempDir(), "taken");
  const rows = new Map();
  const shop = { name: `${name}.take`, state: ["--state", `cat ${file}`], taken: 0, serial: 0 };
  const take = (by) => {
    shop.taken += by;
    writeFileSync(file, String(shop.taken));
  };
  take(0);
  const run = ({ order }) => {
    if (order !== "none" || flaw === "a rejection keeps its writes") take(1);
    return order === "none" ? { outcome: "rejected", code: "none" } : { ...done, output: { serial: shop.serial++ } };
  };
  const decide = async ({ op, key, input, ran, position }) => {
    const row = rows.get(key);
    const refusal = { outcome: "retry", message: "no" };
    if (position?.epoch < 7 && flaw !== "it obeys any owner") return refusal;
    if (ran && !row && flaw === "a refused undo leaves a fence") rows.set(key, fenced);
    if (ran && !row && !["it takes a lost row for none", "an undo deletes the row"].includes(flaw)) return refusal;
    if (op === "run") {
      if (row?.outcome === "done" && flaw === "a repeat runs the handler") run(input);
      if (row && flaw !== "it has no barrier") return row;
      if (flaw === "it looks, then inserts") await bus.flush();
      const reply = run(input);
      if (reply.outcome === "done" || flaw !== "it forgets rejections") rows.set(key, reply);
      return reply;
    }
    if (op === "settle") {
      if (flaw === "it always fences") return fenced;
      if (!row && flaw !== "a settle leaves no row") rows.set(key, fenced);
      return row ?? fenced;
    }
    if (row?.outcome === "done" || (row && flaw === "every undo runs the handler")) take(-1);
    if (row && flaw === "an undo deletes the row") rows.delete(key);
    else if (row ? row.outcome === "done" : flaw !== "an early undo leaves no row") rows.set(key, fenced);
    return done;
  };
  bus.subscribe(`skald.cmd.${shop.name}`, async (request) => {
    const command = decode(request.data);
    await heard(command);
    bus.respond(request, encode(await decide(command)));
  });
  const stored = { command: shop.name, key: "k", saga: "s", id: "1", step: "take", state: "done", startedAt: 1 };
  const position = { namespaceId: "first", partition: 0, epoch: 7, seq: 1 };
  cleanUp(
    answerSurvey(bus, "participants", () => ({ id: name, names: [name], commands: [shop.name], listsRows: true })),
  );
  cleanUp(answerSurvey(bus, "rows", ({ after }) => ({ rows: after ? [] : [{ ...stored, position }], prunedUpTo: 0 })));
  await bus.flush();
  return shop;
}

test("a right participant keeps every rule, and is left as it was found", async () => {
  const shop = await homemade();
  const { code, stdout, stderr } = await verify(shop.name, ...samples, ...shop.state);
  expect({ code, stderr, taken: shop.taken }).toEqual({ code: 0, stderr: "", taken: 0 });
  expect(stdout.match(/^kept /gm)).toHaveLength(11);
  expect(shop.serial).toBeGreaterThan(3);
});

test.each([
  ["it has no barrier", "duplicate", "a repeated run was answered done"],
  ["a repeat runs the handler", "duplicate", "a repeated run changed the participant's state"],
  ["it looks, then inserts", "duplicates-at-once", "one of four runs at once was answered done"],
  ["a settle leaves no row", "settle-first", "a run after its settle was answered done"],
  ["it always fences", "settle-after", "a settle after its run was answered fenced, and must be answered done"],
  ["an early undo leaves no row", "undo-first", "a run after its undo was answered done"],
  ["an undo deletes the row", "undo-after", "a late run after its undo was answered done"],
  ["every undo runs the handler", "undo-after", "a repeated undo changed the participant's state"],
  ["it takes a lost row for none", "undo-lost", "an undo with ran: true and no row was answered done"],
  ["a refused undo leaves a fence", "undo-lost", "was answered fenced"],
  ["it obeys any owner", "stale-owner", "a run from an earlier epoch was answered done"],
  ["it forgets rejections", "rejection", "a settle after a rejection was answered fenced"],
  ["a rejection keeps its writes", "rejection", "a rejected run changed the participant's state"],
])("when %s, it breaks %s", async (flaw, rule, problem) => {
  const shop = await homemade(flaw);
  const { code, stdout } = await verify(shop.name, ...samples, ...shop.state, "--json");
  const { broken, findings } = JSON.parse(stdout);
  expect([code, broken]).toEqual([1, expect.arrayContaining([rule])]);
  expect(findings.find((finding) => finding.rule === rule).problem).toContain(problem);
});

test.each([
  ["the reply to run is malformed", { ok: true }, "1m"],
  [
    "run was answered only with retry for 1m: broken\\u001b",
    { outcome: "retry", message: "broken\x1b", afterMs: 1e6 },
    "1m",
  ],
  ["run got no reply within 50ms", undefined, "50ms"],
])("it says that %s, and which keys it could not undo", async (problem, reply, timeout) => {
  const name = `shop${count++}.take`;
  bus.subscribe(`skald.cmd.${name}`, (request) => reply && bus.respond(request, encode(reply)));
  await bus.flush();
  const { code, stdout, stderr } = await verify(name, "--input", "{}", "--timeout", timeout);
  expect([code, stdout, stderr]).toEqual([1, expect.stringContaining(problem), expect.stringContaining("Not undone")]);
  expect(stdout).toContain("no more was tried");
});

test("Skald's own barrier passes with commands that are pending or cannot be undone", async () => {
  const Empty = z.object({});
  const commands = contract("bank", {
    pay: { input: Empty, output: Empty },
    hold: { input: Empty, output: Empty, undoable: true },
  });
  const paid = [];
  const bank = implement(commands, memory(), {
    pay: { run: ({ key }) => paid.push(key) && {} },
    hold: {
      outside: true,
      keyLifetime: "12h",
      run: ({ pending }) => pending(),
      reconcile: ({ fenced }) => fenced(),
      undo() {},
    },
  });
  const running = await startParticipants(bus, [bank]);
  cleanUp(() => running.stop());
  expect(await verify("bank.hold", "--input", "{}")).toMatchObject({ code: 0, stderr: "" });
  const { code, stdout } = await verify("bank.pay", "--input", "{}", "--no-undo", "--json");
  expect([code, JSON.parse(stdout).left]).toEqual([0, paid]);
  expect(paid.length).toBeLessThanOrEqual(4);
});

test("Ctrl-C undoes the trial at hand, and is no pass", async () => {
  let interrupt = true;
  const shop = await homemade(undefined, async () => {
    if (interrupt) child.process.kill("SIGINT");
    interrupt = false;
  });
  const child = start(shop.name, ...samples);
  const { code, stderr } = await child.finished();
  expect([code, stderr, shop.serial > 0, shop.taken]).toEqual([1, expect.stringContaining("interrupted"), true, 0]);
});

test("it takes no server from NATS_URL, and sends nothing until its arguments are right", async () => {
  const heard = [];
  const { name } = await homemade(undefined, async (command) => void heard.push(command));
  const cases = [
    [[name, "--input", "{}"], "required option '-s, --server"],
    [[name, "--input", "{}", "--server", " "], "--server is empty"],
    [[name, "--server", url], "required option '--input"],
    [["shop.*", "--input", "{}", "--server", url], "as in inventory.reserve"],
    [[name, "--input", "{}", "--server", url, "--state", "exit 3"], "the --state command failed: it ended with 3"],
    [[name, "--input", "{}", "--server", url, "--state", "echo $$"], "changes by itself"],
  ];
  for (const [args, message] of cases) {
    const result = await skald(["verify-participant", ...args], { env: { NATS_URL: url } }).finished();
    expect(result).toMatchObject({ code: 2, stderr: expect.stringContaining(message) });
  }
  expect(heard).toEqual([]);
});

test("a sample that is rejected, and a participant that is away, are errors and no verdict", async () => {
  const { name } = await homemade();
  const rejected = await verify(name, "--input", '{"order":"none"}');
  expect(rejected).toMatchObject({ code: 2, stderr: expect.stringMatching(/^error: the sample input was rejected/) });
  const away = await verify("nobody.take", "--input", "{}");
  expect(away).toMatchObject({ code: 5, stderr: "error: nobody is listening on skald.cmd.nobody.take\n" });
});
