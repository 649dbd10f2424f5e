import { spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { hostname, userInfo } from "node:os";
import { contract, saga } from "skald-sagas";
import { expect, test } from "vitest";
import { z } from "zod";
import { readJournal } from "../../src/operator/journal.js";
import { listSagas } from "../../src/operator/list.js";
import { mendAll, planMending } from "../../src/operator/mend.js";
import { world as standWorld } from "../actors/world.js";
import { ids, openMarket, orderWith, twin } from "../operator/market.js";
import { cleanUp, projectRoot, skald, until } from "../support/index.js";

const actions = async ({ bus }, saga, id) =>
  (await readJournal(bus, saga, id)).events.filter(({ type }) => type === "intervened");

test("1,000 sagas stuck on a dead carrier are found, explained and resumed by the commands that are printed", async () => {
  const world = await openMarket({ sagas: [orderWith("5s"), twin] });
  await world.run("order", ids(1000));
  await world.run("twin", ["bystander"]);

  const found = await world.cli("list");
  expect(found.stderr).toMatch(/20 of 1,001 shown.*\n +1,000 +order +stuck +at shipment\n/);
  const printed = (label) => new RegExp(`${label}: +skald (.*)`).exec(found.stderr)[1].split(" ");
  expect((await world.cli(...printed("Explain one"))).stdout).toContain("start the carrier participant");
  const carrier = await world.serve("carrier");
  const resumed = await world.cli(...printed("Once mended"), "--yes", "--reason", "the carrier is back");
  expect([resumed.code, resumed.stdout]).toEqual([0, "1,000 of 1,000 sagas: retried\n"]);

  await until("every order", async () => (await listSagas(world.bus, { saga: "order" }, 1)).total === 0);
  expect(await world.json("list", "--status", "completed", "--limit", "all")).toHaveLength(1000);
  expect(await world.json("dead-letters", "order", "--open")).toEqual([]);
  expect(carrier.report()[0].counts.done).toBeGreaterThanOrEqual(1000);
  const by = `${userInfo().username}@${hostname()}`;
  expect(await actions(world, "order", "o-0999")).toMatchObject([
    { action: "retry", by, reason: "the carrier is back" },
  ]);
  expect(await actions(world, "twin", "bystander")).toEqual([]);
  expect((await world.cli("retry", "twin", "bystander")).stdout).toContain("retried");
  await world.complete("twin", "bystander");
  await until("health", async () => (await world.cli("status")).code === 0);
});

test("nothing happens in bulk without a filter and a yes", async () => {
  const world = await openMarket();
  await world.run("order", ["a"]);
  for (const [args, code, text] of [
    [["cancel", "order", "--yes"], 2, "give a saga and its id, a filter, or --all"],
    [["retry", "--all"], 2, "add --yes to retry 1 saga"],
    [["retry", "--all", "--yes", "--dry-run"], 0, "This would retry 1 saga."],
    [["retry", "order", "a", "--dry-run"], 2, "are for acting in bulk"],
    [["retry", "--status", "running", "--yes"], 2, "retry is for stuck sagas"],
    [["cancel", "--all", "--yes"], 0, "Left alone: 1 past their point of no return"],
    [["cancel", "order", "a"], 4, "cannot be cancelled"],
    [["resolve", "order", "a", "--verdict", "done"], 2, "needs its --reason"],
    [["resolve", "--all", "--yes", "--verdict", "done", "--reason", "x"], 2, "name the saga and the step"],
    [["resolve", "order", "a", "--verdict", "failed", "--reason", "x"], 2, "only a pivot"],
  ]) {
    const result = await world.cli(...args);
    expect([result.code, result.stdout + result.stderr]).toEqual([code, expect.stringContaining(text)]);
  }
  expect(await actions(world, "order", "a")).toEqual([]);
});

const hasScript = process.platform === "linux" && (process.env.CI || !spawnSync("script", ["--version"]).error);

test.skipIf(!hasScript)("on a terminal it asks, and only yes is yes", async () => {
  const world = await openMarket();
  await world.run("order", ["a"]);
  const answer = async (keys) => {
    const command = `"${process.execPath}" "${projectRoot}dist/cli/main.js" retry --all -s ${world.broker.url}`;
    const terminal = spawn("script", ["-qec", command, "/dev/null"]);
    cleanUp(() => terminal.kill());
    let screen = "";
    terminal.stdout.on("data", (text) => {
      screen += text;
    });
    await until("the question", () => screen.includes("Really retry 1 saga? [y/N]"));
    terminal.stdin.write(keys);
    const [code] = await once(terminal, "close");
    return [code, (await actions(world, "order", "a")).length];
  };
  for (const keys of ["\r", "no\r", "\u0003", "\u0004"]) expect(await answer(keys)).toEqual([1, 0]);
  expect(await answer("y\r")).toEqual([0, 1]);
});

test("resolve, cancel and signal do what they say, singly and in bulk", async () => {
  const world = await openMarket({ serve: ["depot"] });
  const status = async (saga, id) => (await world.client.outcome(saga, id)).status;
  await world.run("charge", ["paid", "unpaid-1", "unpaid-2"]);
  expect((await world.cli("show", "charge", "paid")).stdout).toMatch(/outcome of payment is unknown.*'done\|failed'/s);
  const author = ["--reason", "the bank's statement", "--by", "night shift"];
  await world.cli("resolve", "charge", "paid", "--verdict", "done", "--output", '{"n": 7}', ...author);
  expect((await readJournal(world.bus, "charge", "paid")).events.slice(-3)).toMatchObject([
    { action: "resolve", by: "night shift", reason: "the bank's statement" },
    { type: "stepDone", output: { n: 7 } },
    { status: "completed" },
  ]);
  expect(
    await world.json("resolve", "charge", "--step", "payment", "--verdict", "failed", "-y", ...author),
  ).toHaveLength(2);
  expect([await status("charge", "unpaid-1"), await status("charge", "unpaid-2")]).toEqual([
    "compensated",
    "compensated",
  ]);

  for (const id of ["m-1", "m-2", "m-3"]) {
    await world.client.start("market", { id, input: { sleep: "1d" } });
    await world.reach("market", id, "approval");
  }
  expect(await world.json("signal", "market", "m-1", "approval", "--data", '{"ok": true}')).toMatchObject({
    step: "cooling",
  });
  expect((await world.cli("graph", "market", "m-1")).stdout).toContain("market/m-1, running, deadline 2");
  await world.cli("cancel", "market", "--step", "approval", "--yes");
  expect([await status("market", "m-2"), await status("market", "m-3")]).toEqual(["compensated", "compensated"]);
  expect((await world.client.get("market", "m-1")).status).toBe("running");
});

test("a verdict in bulk never lands on a step that got stuck after the preview", async () => {
  const world = await openMarket();
  await world.run("twin", ["t"]);
  await until("both steps", async () => (await listSagas(world.bus, {}, 1)).rows[0].stuckSteps.length === 2);
  const { targets } = await planMending(world.bus, "resolve", { saga: "twin", step: "right" });
  await world.client.resolve("twin", "t", { step: "right", verdict: "done", output: {} });
  const results = await mendAll(world.bus, targets, { type: "resolve", step: "right", verdict: "done", output: {} });
  expect(results).toMatchObject([{ error: { code: "conflict" } }]);
  expect(await world.client.get("twin", "t")).toMatchObject({ status: "stuck", step: "left" });
});

test("a payload that is needed and was left out is asked for by its flag", async () => {
  const Named = z.object({ name: z.string() });
  const post = contract("post", { send: { input: Named, output: Named } });
  const letter = saga("letter", { version: 1, input: Named })
    .waitFor("address", Named, { timeout: "1h" })
    .retryable("sending", post.send, ({ input }) => input, { retryFor: "150ms" })
    .returns();
  const world = await openMarket({ sagas: [letter] });
  const refusal = async (...args) => (await world.cli(...args)).stderr;
  expect(await refusal("start", "letter")).toMatch(/input\.name.*give it with --input/);
  await world.client.start(letter, { id: "l", input: { name: "a" } });
  expect(await refusal("signal", "letter", "l", "address")).toMatch(/data\.name.*give it with --data/);
  expect(await refusal("signal", "letter", "l", "address", "--data", "{}")).toMatch(/data\.name[^(]*$/);
  await world.client.signal(letter, "l", { name: "address", signalId: "s", data: { name: "b" } });
  await world.client.outcome(letter, "l");
  const resolve = ["resolve", "letter", "l", "--verdict", "done", "--reason", "by hand"];
  expect(await refusal(...resolve)).toMatch(/output\.name.*give it with --output/);
});

test("a verdict that may have been meant for a run does not land on an undo", async () => {
  const w = await standWorld();
  await w.engine();
  const hopeless = { outcome: "retry", message: "down", final: true };
  const declined = { outcome: "rejected", code: "declined", data: {} };
  w.stand.script = ({ id, op, step }, apply) =>
    id.startsWith("turned") || op === "undo" ? hopeless : apply(step === "pay" ? declined : undefined);
  const cli = (...args) => skald([...args, "--server", w.broker.url]).finished();
  const resolve = (id, ...flags) => cli("resolve", "order", id, "--verdict", "done", "--reason", "by hand", ...flags);
  // The one that has not turned back is the oldest, so a resolve in bulk would go by it.
  for (const id of ["turned-not", "turned", "declined"]) await w.client.run("order", { id, input: {} });
  await w.client.cancel("order", "turned");
  await w.reaches("order", "turned", "stuck");

  for (const flags of [[], ["--step", "hold"]]) {
    expect(await resolve("turned", ...flags)).toMatchObject({ code: 4, stderr: expect.stringContaining("add --undo") });
  }
  expect((await cli("show", "order", "turned")).stdout).toContain("skald resolve order turned --step hold --undo");
  const inBulk = ["resolve", "order", "--step", "hold", "--verdict", "done", "--undo", "--dry-run", "--json"];
  expect(
    JSON.parse((await cli(...inBulk)).stdout)
      .map(({ id }) => id)
      .sort(),
  ).toEqual(["declined", "turned"]);
  // This one has never been stuck at anything else.
  expect((await resolve("declined")).code).toBe(0);
  expect((await resolve("turned", "--undo")).code).toBe(0);
  for (const id of ["turned", "declined"]) await w.reaches("order", id, "compensated");
});
