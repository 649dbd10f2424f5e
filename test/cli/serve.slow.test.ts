import { existsSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { certificate, hasOpenssl } from "../support/credentials.js";
import { linkedProject, skald, startBroker, tempDir, until } from "../support/index.js";

const order = JSON.stringify({ books: [{ title: "Dune", quantity: 1 }] });
const buy = (server, ...more) =>
  skald(["start", "checkout", "-s", server, "--wait", "--input", order, ...more]).finished();
const logOf = ({ stderr }) =>
  stderr
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));

async function serve(args, options?) {
  const child = skald(["serve", ...args], options);
  await child.printed('"serving"');
  return child;
}

function project(files) {
  const cwd = linkedProject();
  for (const [name, text] of Object.entries(files)) writeFileSync(join(cwd, name), text);
  return cwd;
}

test("it waits for a broker that is not up yet, then sells a book, and stops cleanly", async () => {
  const broker = await startBroker();
  await broker.kill();
  const child = skald(["serve", "bookstore", "--server", broker.url]);
  await child.printed("waiting for it");
  await broker.restart();
  await child.printed('"serving"');
  expect((await buy(broker.url)).stdout).toContain('completed {"totalCents":3000');
  expect((await child.stop()).code).toBe(0);
  expect(logOf(child).filter(({ level }) => level > 40)).toEqual([]);
});

test.each(["SIGTERM", "SIGINT"])("%s ends the wait for a broker with exit code 0", async (signal) => {
  const broker = await startBroker();
  await broker.kill();
  const child = skald(["serve", "bookstore", "--server", broker.url]);
  await child.printed("waiting for it");
  expect((await child.kill(signal)).code).toBe(0);
});

test("a signal ends the wait for an application that never opens: serve has stopped, and dev --once has failed", async () => {
  const { url } = await startBroker();
  const cwd = project({ "app.js": 'export default () => new Promise(() => setInterval(console.log, 20, "opening"));' });
  const children = [
    skald(["serve", "app.js", "-s", url], { cwd }),
    skald(["dev", "app.js", "--port", "0", "--once"], { cwd }),
  ];
  for (const child of children) await child.printed("opening");
  expect(await Promise.all(children.map(async (child) => (await child.stop()).code))).toEqual([0, 1]);
});

test("it stops with exit code 0 while its broker is away", async () => {
  const broker = await startBroker();
  const child = await serve(["bookstore", "--server", broker.url]);
  await broker.kill();
  await child.printed("is down");
  expect((await child.stop()).code).toBe(0);
});

test("roles and --only divide an application, engine options take effect, and an engine keeps only its positions", async () => {
  const { url } = await startBroker();
  const cwd = tempDir();
  const [, some] = await Promise.all([
    serve(["bookstore", "-s", url, "--role", "engine", "--retry-for", "1s", "--partitions", "2"], { cwd }),
    serve(["bookstore", "-s", url, "--role", "participants", "--only", "ordering, inventory", "--only", "payments"]),
  ]);
  expect(logOf(some).at(-1)).toMatchObject({ sagas: [], participants: ["ordering", "inventory", "payments"] });
  const { code, stdout } = await buy(url);
  expect([code, stdout]).toEqual([7, expect.stringMatching(/stuck at (paid|shipment)/)]);
  const files = readdirSync(join(cwd, ".skald"), { recursive: true, withFileTypes: true }).filter((it) => it.isFile());
  expect(new Set(files.map(({ parentPath, name }) => /positions/.exec(join(parentPath, name))?.[0]))).toEqual(
    new Set(["positions"]),
  );
});

test("it runs TypeScript, lets a running handler finish, closes the application, and exits despite its timer", async () => {
  const { url } = await startBroker();
  const cwd = project({
    "echo.ts": `
      import { contract } from "skald-sagas";
      import { z } from "zod";
      export enum Word { Hello = "hello" }
      export const echo = contract("echo", { say: { input: z.object({}), output: z.string() } });`,
    "app.ts": `\ufeff
      import { appendFileSync } from "node:fs";
      import { once } from "node:events";
      import { type App, implement, memory, saga } from "skald-sagas";
      import { z } from "zod";
      import { echo, Word } from "./echo.js";
      const note = (text: string): void => appendFileSync("notes", text + " ");
      setInterval(() => {}, 1000);
      const run = async () => {
        const stopped = once(process, "SIGTERM");
        note("running");
        await stopped;
        await new Promise((resolve) => setTimeout(resolve, 700));
        note("finished");
        return Word.Hello;
      };
      export default (): App => ({
        sagas: [saga("greet", { version: 1, input: z.object({}) }).retryable("say", echo.say, () => ({})).returns(() => ({}))],
        participants: [implement(echo, memory(), { say: { run } })],
        close: () => note("closed"),
      });`.replaceAll("\n", "\r\n"),
  });
  const child = await serve(["app.ts", "-s", url], { cwd });
  expect((await skald(["start", "greet", "-s", url]).finished()).code).toBe(0);
  await until("the handler", () => existsSync(join(cwd, "notes")));
  expect((await child.stop()).code).toBe(0);
  expect(readFileSync(join(cwd, "notes"), "utf8")).toBe("running finished closed ");
});

test.each(["app.ts", "app.mjs", "app.js"])("%s may export by name, and import CommonJS packages", async (name) => {
  const { url } = await startBroker();
  const cwd = project({
    [name]: `
      import Database from "libsql";
      import { contract, implement, saga, sqlite } from "skald-sagas";
      import { z } from "zod";
      const echo = contract("echo", { say: { input: z.object({}), output: z.object({}) } });
      export const sagas = [saga("greet", { version: 1, input: z.object({}) }).retryable("say", echo.say, () => ({})).returns(() => ({}))];
      export const parrot = implement(echo, sqlite(new Database(":memory:")), { say: { run: () => ({}) } });`,
  });
  const child = await serve([name, "-s", url], { cwd });
  expect(child.stderr).toContain('"sagas":["greet v1"],"participants":["echo"]');
});

test.each([
  [["missing.ts"], 3, /there is no file .*missing\.ts/],
  [["syntax.ts"], 2, /cannot load syntax\.ts: .*syntax\.ts:2/],
  [["throws.ts"], 2, /cannot load throws\.ts: no settings \(at .*throws\.ts:2\)/],
  [["factory.ts"], 2, /cannot open factory\.ts: no database \(at .*factory\.ts:2\)/],
  [["imports.ts"], 2, /cannot load imports\.ts: Cannot find module 'not-installed'/],
  [["empty.ts"], 2, /empty\.ts has no sagas or participants/],
  [["bookstore", "--only", "paymnets"], 2, /no service "paymnets"/],
  [["bookstore", "--only", "payments", "--role", "engine"], 2, /--role engine runs none/],
  [["bookstore", "--step-timeout", "30"], 2, /--step-timeout.*must be a duration/],
  [["bookstore", "--replicas", "1.5"], 2, /--replicas.*whole number from 1 to 5/],
  [["bookstore", "--namespace", "a.b"], 2, /the namespace "a\.b"/],
])("serve %j fails with one line", async (args, exitCode, message) => {
  const { url } = await startBroker();
  const cwd = project({
    "syntax.ts": "\nexport const = 1;",
    "throws.ts": 'const n: number = 1;\nthrow new Error("no settings");',
    "factory.ts": 'export default () => {\n throw new Error("no database");\n};',
    "imports.ts": 'import "not-installed";',
    "empty.ts": "export const n = 1;",
  });
  const { code, stderr } = await skald(["serve", ...args, "-s", url], { cwd }).finished();
  expect(stderr).toMatch(/^error: .*\n$/);
  expect([code, stderr]).toEqual([exitCode, expect.stringMatching(message)]);
});

test.skipIf(!hasOpenssl)(
  "flags and variables log in over TLS, and no password is printed (needs openssl)",
  async () => {
    const { cert, key } = certificate();
    const { url } = await startBroker({
      config: `tls { cert_file: '${cert}', key_file: '${key}', ca_file: '${cert}', verify: true, timeout: 60 }
      authorization { user: app, password: s3cret, timeout: 60 }`,
    });
    const env = {
      NATS_URL: url,
      NATS_USER: "app",
      NATS_PASSWORD: "s3cret",
      NATS_CA: cert,
      NATS_CERT: cert,
      NATS_KEY: key,
    };
    const child = await serve(["bookstore", "--log-level", "trace"], { env });
    const flags = ["--tlsca", cert, "--tlscert", cert, "--tlskey", key, "--user", "app", "--password"];
    expect((await buy(url, ...flags, "s3cret")).code).toBe(0);
    const refused = skald(["serve", "bookstore"], { env: { ...env, NATS_PASSWORD: "s3cret2", SKALD_DEBUG: "1" } });
    const help = skald(["serve", "--help"], { env });
    expect([(await refused.exited).code, (await help.exited).code]).toEqual([2, 0]);
    expect(refused.stderr).toContain("Authorization Violation");
    expect(child.output + refused.output + help.output).not.toContain("s3cret");
  },
);
