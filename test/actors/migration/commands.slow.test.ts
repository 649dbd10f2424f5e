import pLimit from "p-limit";
import { expect, test } from "vitest";
import { checkHealth } from "../../../src/operator/health.js";
import { readJournal } from "../../../src/operator/journal.js";
import { manage } from "../../../src/transport/jetstream/api.js";
import { skald, until } from "../../support/index.js";
import { order } from "../sagas.js";
import { down, ids, world } from "../world.js";
import { planOne, planTwo } from "./versions.js";

const module = `${import.meta.dirname}/versions.ts`;
const cli = (w, args, VERSIONS?) => skald([...args, "--server", w.broker.url], { env: { VERSIONS } });
const migrate = (w, ...flags) => cli(w, ["migrate", "plan", "--from", "1", "--to", "2", ...flags]);
const renew = ({ client }, id) => client.signal("plan", id, { name: "renewed", signalId: 1 });

async function serve(w, versions) {
  const child = cli(w, ["serve", module], versions);
  await child.printed('"serving"');
  return child;
}

test("skald migrate previews, asks, names what it leaves, and refuses what it cannot do", async () => {
  const w = await world();
  const old = await w.engine({ sagas: [planOne] });
  for (const id of ["a", "past"]) await w.client.run(planOne, { id, input: { slow: id === "past" }, until: "hold" });
  await renew(w, "past");
  w.stand.script = () => down;
  await w.client.start(planOne, { id: "sending", input: {} });
  const run = (...flags) => migrate(w, ...flags).finished();
  expect(await run("--dry-run")).toMatchObject({ code: 3, stderr: expect.stringContaining("ever loaded version 2") });
  await w.engine({ sagas: [planOne, planTwo] });
  expect(await run("--dry-run")).toMatchObject({ code: 4, stderr: expect.stringContaining("lacks version 2") });
  await old.stop();

  expect(await run("--yes")).toMatchObject({ code: 2, stderr: expect.stringContaining("--reason") });
  expect(await run("--reason", "gifts")).toMatchObject({ code: 2, stderr: expect.stringContaining("add --yes") });
  expect(await run("nobody", "--reason", "gifts")).toMatchObject({ code: 3 });
  const preview = await run("--dry-run");
  expect(preview.stdout).toMatch(/2 sagas would move[\s\S]*1 saga: version 2 has gift before confirmed.*\n +past/);
  const { code, stdout } = await run("--reason", "gifts", "--yes", "--json");
  const lines = stdout
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));
  expect([code, lines.pop()]).toMatchObject([4, { moved: 2, left: 1, remaining: 1 }]);
  expect(lines).toContainEqual({ saga: "plan", id: "past", result: "left", why: expect.stringContaining("has gift") });
  expect((await cli(w, ["history", "plan", "a"]).finished()).stdout).toMatch(/migrated.*to version 2 by .*: gifts/);
  expect((await cli(w, ["show", "plan", "a"]).finished()).stdout).toMatch(/migrated .* ago to version 2 by .*: gifts/);

  w.stand.heal();
  await renew(w, "sending");
  expect(await w.client.outcome("plan", "sending")).toMatchObject({ status: "completed", output: 2 });
  expect(w.stand.standing("sending")).toEqual(["hold", "gift"]);
});

test("skald check-deploy fails on a changed or a dropped version, and whenever it cannot look", async () => {
  const w = await world();
  const check = async (versions, ...flags) => {
    const { code, stdout } = await cli(w, ["check-deploy", module, "--json", ...flags], versions).finished();
    return { code, ...JSON.parse(stdout || "{}") };
  };
  expect((await check("1")).code).toBe(3);
  const old = await w.engine({ sagas: [order, planOne] });
  expect(await check("1,2")).toMatchObject({ code: 0, problems: [], added: [planTwo.label] });
  expect(await check("changed")).toMatchObject({ code: 1, problems: [{ kind: "changed", version: 1, live: 0 }] });
  expect(await check("2")).toMatchObject({ code: 1, problems: [{ message: expect.stringContaining("still start") }] });
  expect((await check("1,changed")).code).toBe(2);
  await w.client.run(planOne, { id: "a", input: {}, until: "hold" });
  await old.stop();
  const engine = await w.engine({ sagas: [order, planOne, planTwo] });
  expect(await check("2")).toMatchObject({ code: 1, problems: [{ kind: "dropped", saga: "plan", live: 1 }] });
  expect((await migrate(w, "--yes", "--reason", "gifts").finished()).code).toBe(0);
  expect(await check("2")).toMatchObject({ code: 0, retired: [planOne.label] });

  await engine.stop();
  expect((await check("2")).code).toBe(0);
  await manage(w.bus, async ({ streams }) => {
    for (const log of ["skald_log_0", "skald_log_1"]) await streams.purge(log);
  });
  expect((await check("2")).code).toBe(5);
  await w.broker.stop();
  expect((await check("2")).code).toBe(5);
});

test("10,000 waiting sagas migrate under load and kill -9, with nothing lost", { timeout: 280_000 }, async () => {
  const w = await world();
  const waiting = ids(10_000);
  const each = (list, act) => pLimit(200).map(list, act);
  const old = await serve(w, "1");
  await each(waiting, (id) => w.client.run("plan", { id, input: {}, until: "hold" }));
  await old.stop();
  const doomed = await serve(w, "1,2");

  let loading = true;
  let orders = 0;
  const load = each(ids(20), async () => {
    while (loading) expect((await w.client.run(order, { id: orders++, input: {} })).status).toBe("completed");
  });
  // These race with their migration, and may end under either version.
  const racing = waiting.filter((_, index) => index % 20 === 0);
  const began = Date.now();
  const cutOff = migrate(w, "--yes", "--reason", "gifts", "--json");
  await cutOff.printed("moved");
  await cutOff.kill();
  const signals = pLimit(2).map(racing, (id) => renew(w, id));
  const migration = migrate(w, "--yes", "--reason", "gifts", "--json");
  await until("a thousand to move", () => migration.stdout.length > 50_000, 100_000);
  await doomed.kill();
  await serve(w, "1,2");
  const { code, stdout } = await migration.finished();
  console.log(`migrated in ${Date.now() - began} ms, a restart included, beside ${orders} orders`);
  loading = false;
  await Promise.all([load, signals]);

  expect([code, JSON.parse(stdout.trim().split("\n").at(-1))]).toMatchObject([0, { left: 0, remaining: 0 }]);
  const { versions } = await checkHealth(w.bus);
  expect(versions.find(({ saga, version }) => saga === "plan" && version === 1).live).toBe(0);
  await each(waiting, (id) => renew(w, id));
  const answers = await each(waiting, (id) => w.client.outcome("plan", id));
  const standing = new Map(waiting.map((id) => [id, []]));
  for (const { id, step } of w.stand.rows.values()) standing.get(id)?.push(step);
  for (const { id, status, version, output } of answers) {
    expect([status, output, standing.get(id)]).toEqual([
      "completed",
      version,
      version === 2 ? ["hold", "gift"] : ["hold"],
    ]);
    if (version === 1) expect(racing).toContain(id);
  }
  for (const id of waiting.filter((_, index) => index % 100 === 1)) {
    const { events } = await readJournal(w.bus, "plan", id);
    expect(events.filter(({ type }) => type === "migrated")).toHaveLength(1);
  }
  expect(await w.letters()).toEqual([]);
});
