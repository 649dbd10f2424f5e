import { once } from "node:events";
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";
import { expect, test } from "vitest";
import { cleanUp, projectRoot, skald, startBroker, tempDir } from "../../support/index.js";

const tickets = join(projectRoot, "test/cli/load/fixtures/tickets.ts");

function inputs(...fates) {
  const path = join(tempDir(), "tickets.jsonl");
  writeFileSync(path, `\ufeff${fates.map((fate) => JSON.stringify({ fate })).join("\r\n\r\n")}`);
  return ["--inputs", path];
}

async function load(args, options?) {
  const run = await skald(["load", "--json", ...args], options).finished();
  return { ...run, report: run.stdout ? JSON.parse(run.stdout) : undefined };
}

test("loads a restocked bookstore on a private stack, whatever the environment names, and leaves nothing", async () => {
  let connections = 0;
  const real = createServer((socket) => {
    connections++;
    socket.destroy();
  });
  await once(real.listen(0, "127.0.0.1"), "listening");
  cleanUp(() => real.close());
  const address = `127.0.0.1:${real.address().port}`;
  const [cwd, TMPDIR] = [tempDir(), tempDir()];
  const env = { TMPDIR, NATS_URL: address, NATS_CREDS: "/none", BOOKSTORE_POSTGRES_URL: `postgres://${address}/shop` };

  const { code, report } = await load(["--count", "50", "--report", "run.html"], { cwd, env });
  expect(report).toMatchObject({ target: "private", sent: 50, accepted: 50, finished: 50, unaccounted: 0 });
  expect(report.outcomes).toEqual({ completed: 45, "compensated: declined at payment": 5 });
  expect({ code, connections }).toEqual({ code: 0, connections: 0 });
  expect([readdirSync(cwd), readdirSync(TMPDIR)]).toEqual([["run.html"], []]);
  expect(readFileSync(join(cwd, "run.html"), "utf8")).toContain("45 (90.0%)");
});

test("loads the user's saga at a rate, repeating the inputs", async () => {
  const args = ["load", tickets, ...inputs("sell", "sell", "refuse"), "--rate", "100", "--duration", "300ms"];
  const { code, stdout } = await skald(args).finished();
  expect(stdout).toMatch(/30 ended of 30 sent[\s\S]*completed +20 [\s\S]*compensated: soldOut at seat +10 /);
  expect(code).toBe(0);
});

test("fails when an accepted saga does not end", async () => {
  const { code, report } = await load([tickets, ...inputs("hang"), "--count", "2", "--timeout", "5s"]);
  expect(report).toMatchObject({ accepted: 2, unaccounted: 2, outcomes: { "unaccounted: still running at seat": 2 } });
  expect(report.unaccountedIds.sort()).toEqual([`${report.idPrefix}0`, `${report.idPrefix}1`]);
  expect(code).toBe(1);
});

test("a stuck saga has an exit code of its own", async () => {
  const { code, report } = await load([tickets, ...inputs("sell", "stick"), "--count", "2"]);
  expect(report).toMatchObject({ accepted: 2, finished: 1, stuck: 1, unaccounted: 0 });
  expect(code).toBe(7);
});

test("says so at once when the private participants die", async () => {
  const { code, stderr } = await load([tickets, ...inputs("crash"), "--count", "1"]);
  expect(stderr).toContain("the private participants process ended with 9");
  expect(code).toBe(5);
});

test("loads a running system with new ids each time, and names a line that its saga refuses", async () => {
  const server = ["--server", (await startBroker()).url, "--namespace", "shop"];
  const target = [...server, "--saga", "booking", "--count", "3"];
  const early = await load([...target, ...inputs("sell")]);
  expect(early).toMatchObject({ code: 5, stderr: expect.stringContaining("nobody is listening") });
  await skald(["serve", tickets, ...server]).printed('"msg":"serving"');

  // Under an id of the first run, the second's other input would be a conflict.
  expect((await load([...target, ...inputs("sell")])).report.outcomes).toEqual({ completed: 3 });
  expect((await load([...target, ...inputs("refuse")])).report.outcomes).toEqual({ "compensated: soldOut at seat": 3 });

  const { code, stderr } = await load([...target, ...inputs("sell", "sale")]);
  expect(stderr).toMatch(/tickets\.jsonl line 3 was refused: input\.fate/);
  expect(code).toBe(2);
});

test("restocks a running bookstore whose folder is named", async () => {
  const flags = ["bookstore", "--server", (await startBroker()).url, "--data", tempDir()];
  await skald(["serve", ...flags]).printed('"msg":"serving"');
  expect((await load([...flags, "--count", "20"])).report.outcomes.completed).toBe(18);
});

test("Ctrl-C ends the sending, and the report still comes", async () => {
  const run = skald(["load", tickets, ...inputs("sell"), "--rate", "20", "--duration", "10m", "--json"]);
  await run.printed("under way");
  expect(await run.kill("SIGINT")).toEqual({ code: 0, signal: null });
  const { sent, finished } = JSON.parse(run.stdout);
  expect(finished).toBe(sent);
  expect(sent).toBeGreaterThan(0);
});

test.each([
  [["--namespace", "shop"], "--namespace needs --server"],
  [["--server", ""], "with --server, give --saga and --inputs"],
  [[tickets], "give the saga's inputs with --inputs"],
  [["--saga", "refund"], "--saga must be one of: checkout"],
  [["--report", "none/run.html"], "cannot write the report"],
  [["--rate", "0"], "It must be a number above 0"],
  [["--duration", "10"], "must be a duration"],
])("refuses %j", async (args, message) => {
  const { code, stderr } = await load(args);
  expect(stderr).toContain(message);
  expect(code).toBe(2);
});
