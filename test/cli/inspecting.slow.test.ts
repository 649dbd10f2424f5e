import { scenario } from "skald-sagas/testing";
import { beforeAll, describe, expect, test } from "vitest";
import { charge, ids, market, openMarket, orderWith, twin } from "../operator/market.js";
import { skald, startBroker, until } from "../support/index.js";

const odd = `-a "b" <i>\u202e`;
const order = orderWith("3s");
let world: Awaited<ReturnType<typeof openMarket>>;

beforeAll(async () => {
  world = await openMarket({ sagas: [order, charge, market, twin] });
  await world.run("order", ["stuck"], {}, "R-1");
  await world.run("order", ["declined"], { decline: true, note: "\u001b[2J" }, "R-1");
  await world.run("order", [odd]);
  await world.client.start("market", { id: "m", input: { sellers: [`x"] --> <b>`, ...ids(11)] } });
  await world.client.signal("market", "m", { name: "approval", signalId: 1, data: {} });
  await until("every item", async () => (await world.json("dead-letters")).length === 14);
});

test("show explains a stuck saga and ends with the next command", async () => {
  const { code, stdout } = await world.cli("show", "order", "stuck");
  expect([code, stdout.replace(/\b(\d+m )?\d[\d.]*(ms|s|m)\b/g, "T").split("\n")]).toEqual([
    0,
    [
      "order/stuck (v1)   stuck for T: shipment could not be finished",
      "",
      "  done   stock     depot.hold    T",
      "  ──── pivot ────",
      "  done   payment   bank.pay      T",
      "> stuck  shipment  carrier.ship  gave up after T",
      "  ahead  mail      depot.tell",
      "",
      "Ref         R-1",
      "Last error  T ago: carrier.ship gave no verdict on run within T: nobody is listening on skald.cmd.carrier.ship",
      "Holding     stock (past the point of no return, so never undone)",
      "Listening   carrier.ship: no, nobody was at the last attempt",
      "Next        start the carrier participant, then: skald retry order stuck",
      "Or          if you have done it by hand: skald resolve order stuck --step shipment --verdict done --reason '<why>'",
      "If done     shipment has been carried out. The saga goes on to its next step.",
      "",
    ],
  ]);
});

test("users' text stays text, and a printed command holds the server but no password", async () => {
  const server = world.broker.url.replace("//", "//me:secret@");
  const shown = await world.cli("show", "--server", server, "--", "order", odd);
  expect(shown.stdout).toContain(`skald retry --server ${world.broker.url} -- order '-a "b" <i>\\u202e'`);
  const others = [["list"], ["dead-letters"], ["history", "order", "declined"]].map((args) => world.cli(...args));
  for (const { stdout, stderr } of [shown, ...(await Promise.all(others))]) {
    for (const text of ["\u202e", "\u001b", "secret"]) expect(stdout + stderr).not.toContain(text);
  }
});

test("a long each is cut short, and says so", async () => {
  const items = async (...flags) => (await world.cli("show", "market", "m", ...flags)).stdout;
  expect(await items()).toContain("2 more: see --all-items");
  expect((await items("--all-items")).match(/^> stuck +post/gm)).toHaveLength(12);
});

test("history --json is what the test kit replays, and --at gives an earlier state", async () => {
  const history = await world.json("history", "order", "declined");
  expect(history[0]).toMatchObject({ saga: "order", id: "declined", seq: 1, type: "started" });
  await scenario.fromHistory(order, history).expectCompensated();
  expect(await world.json("history", "order", "declined", "--at", "4")).toMatchObject({
    status: "running",
    step: "payment",
  });
});

test("a rejection is not shown as accepted, as of its own event", async () => {
  expect((await world.cli("history", "order", "declined", "--at", "5")).stdout).toMatch(/rejected +payment/);
});

test("graph draws a definition, or one saga with its state", async () => {
  const definition = (await world.cli("graph", "market")).stdout;
  for (const text of ['{{"payment<br/>bank.pay', '["parallel"]', '["each sellers"]', '["saga cover"]', "undo only"]) {
    expect(definition).toContain(text);
  }
  const run = (await world.cli("graph", "market", "m")).stdout;
  expect(run).toContain('["item x#34;#93; --#62; #60;b#62;"]');
  expect(run.match(/class \w+ bad/g)).toHaveLength(12);
  expect((await skald(["graph", "--module", "bookstore"]).finished()).stdout).toContain('["checkout v1"]');
});

test("actors and status cover every engine and participant", async () => {
  const second = await world.startEngine();
  const partitionsIn = (trees) =>
    trees.flatMap(({ children }) => children.filter(({ name }) => /^partition/.test(name)));
  const trees = await world.json("actors");
  expect(trees.map(({ name }) => name.split(" ")[0])).toEqual(["engine", "engine", "participants"]);
  expect(partitionsIn(trees)).toHaveLength(8);
  const { code, stdout } = await world.cli("status", "--json");
  expect([code, JSON.parse(stdout)]).toMatchObject([
    1,
    {
      problems: ["2 order sagas stuck at shipment", "1 market saga stuck at sellers.post"],
      engines: [{ state: "up" }, { state: "up" }],
      participants: [{ name: "bank" }, { name: "depot" }],
    },
  ]);
  await second.stop();
});

test("watch prints what happens next, and stops cleanly", async () => {
  const watch = world.spawn("watch", "order", "watched", "--json", "--problems");
  await watch.printed("Watching");
  await world.run("order", ["other", "watched"], { decline: true });
  await watch.printed('"ended"');
  await watch.stop();
  const { code, stdout } = await watch.finished();
  const events = stdout
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));
  expect([code, events.map(({ id, type }) => `${id} ${type}`)]).toEqual([
    0,
    ["stepRejected", "compensationStarted", "undoStarted", "stepUndone", "ended"].map((type) => `watched ${type}`),
  ]);
});

test.each([
  [["show", "order", "none"], 3, "there is no saga order/none"],
  [["list", "ordr"], 3, "no saga is named ordr; there are charge, market, order, twin"],
  [["watch", "ordr"], 3, "no saga is named ordr; there are charge, market, order, twin"],
  [["watch", "order", "--namespace", "other"], 3, "no engine has ever run in namespace other"],
  [["dead-letters", "ordr"], 3, "is named ordr; there are charge, market, order, twin"],
  [["list", "order", "--step", "shiping"], 3, "no step is named shiping; there are stock, payment, shipment, mail"],
  [["list", "--status", "stuk"], 2, "It must be among stuck, "],
  [["list", "--after", "2"], 2, "the cursor that the previous page gave"],
  [["list", "--namespace", "other"], 3, "no engine has ever run in namespace other"],
  [["history", "order", "stuck", "--at", "99"], 2, "has only"],
])("%j is refused in one line", async (args, exitCode, message) => {
  const { code, stdout, stderr } = await world.cli(...args);
  expect([code, stdout, stderr.split("\n")]).toEqual([exitCode, "", [expect.stringContaining(message), ""]]);
});

test("a missing permission is one line", async () => {
  const permissions = 'permissions: { publish: ["skald.start.*"] }';
  const { url } = await startBroker({ config: `authorization { users: [{ user: a, password: b, ${permissions} }] }` });
  for (const args of [["list"], ["show", "order", "1"], ["dead-letters"], ["actors"], ["retry", "order", "1"]]) {
    const { code, stderr } = await skald([...args, "-s", url, "--user", "a", "--password", "b"]).finished();
    expect([code, stderr]).toEqual([2, expect.stringMatching(/^error: this NATS user may not publish to \S+\n$/)]);
  }
});

test("history and dead-letters miss no engine while one runs", async () => {
  for (const args of [["history", "order", "stuck"], ["dead-letters"]]) {
    expect(await world.cli(...args)).toMatchObject({ code: 0, stderr: expect.not.stringContaining("No engine") });
  }
});

describe("with no engine", () => {
  beforeAll(() => world.engine.stop());

  test("list, show, history and dead-letters still answer, and say so", async () => {
    const list = await world.cli("list", "--ref", "R-1", "--json");
    expect(JSON.parse(list.stdout).map(({ id }) => id)).toEqual(["stuck", "declined"]);
    expect(list.stderr).toContain("No engine answers");
    expect((await world.cli("show", "order", "stuck")).stdout).toContain("Next        start an engine");
    expect((await world.json("history", "order", "declined")).at(-1)).toMatchObject({ type: "ended" });
    const letters = await world.cli("dead-letters", "--limit", "1");
    expect(letters.stdout + letters.stderr).toMatch(/open, stuck +order +stuck .*\n1 of 14 shown/);
    expect(letters.stderr).toContain("No engine answers");
    expect((await world.cli("dead-letters", "twin")).stderr).toMatch(/no dead letters.\nNo engine answers, so/);
    expect((await world.cli("history", "order", "stuck")).stderr).toContain("No engine answers");
    expect((await world.cli("history", "order", "declined")).stderr).toBe("");
  });

  test("status is unhealthy, and retry says what it lacks", async () => {
    expect(await world.cli("status")).toMatchObject({ code: 1, stdout: expect.stringContaining("no engine answers") });
    const retry = await world.cli("retry", "order", "stuck");
    expect([retry.code, retry.stderr]).toEqual([5, expect.stringContaining("this needs a running engine")]);
  });
});
