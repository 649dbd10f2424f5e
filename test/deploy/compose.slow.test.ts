import { spawnSync } from "node:child_process";
import { readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { capturedCents, openBookstore, violations } from "../../src/bookstore/index.js";
import { cleanUp, describePostgres, startPostgres, tempDir, until } from "../support/index.js";
import { composeFile, makeSecrets, makeSecretsScript, NativeCompose, readServices } from "./native.js";

describePostgres("docker-compose.yml, run natively", () => {
  test("it becomes healthy and sells a book, and another without one broker and one engine", async () => {
    const postgres = await startPostgres();
    const compose = await NativeCompose.create(postgres.url);
    const names = Object.keys(compose.services).filter(
      (name) => compose.services[name].healthcheck?.test && compose.services[name].command,
    );
    expect(await compose.isHealthy("nats-1")).toBe(false);
    expect(await compose.isHealthy("engine-1")).toBe(false);
    const waits = (name) => Boolean(compose.services[name].depends_on?.["event-streams"]);
    const run = (some) => Object.fromEntries(some.map((name) => [name, compose.run(name)]));
    const children = run(names.filter((name) => !waits(name)));
    await until("the streams of events", async () => (await compose.run("event-streams").exited).code === 0);
    Object.assign(children, run(names.filter(waits)));
    for (const name of names) await children[name].until(`${name} to be healthy`, () => compose.isHealthy(name));
    const sell = (id) =>
      until(`order ${id} to complete`, async () => {
        const input = '{"books":[{"title":"Dune","quantity":1}]}';
        const client = compose.run("client", ["start", "checkout", "--id", id, "--input", input, "--wait", "--json"]);
        await client.exited;
        if (!client.stdout) throw new Error(client.stderr);
        return JSON.parse(client.stdout).status === "completed";
      });

    await sell("first");
    const monitor = async (path) => (await fetch(`http://${compose.address("nats-2", 8222)}/${path}`)).json();
    expect((await monitor("varz")).jetstream.config.sync_always).toBe(true);
    expect((await monitor("varz")).jetstream.config.max_storage).toBe(10 * 2 ** 30);
    const [{ stream_detail: streams }] = (await monitor("jsz?streams=true&config=true&acc=SKALD")).account_details;
    expect(new Set(streams.map(({ config }) => config.num_replicas))).toEqual(new Set([3]));
    for (const [command, words] of [
      ["status", "checkout"],
      ["list --all", "first"],
      ["show checkout first", "payments.capture"],
      ["history checkout first", "shipment"],
      ["actors", "notification"],
      ["graph checkout", "payment"],
      ["dead-letters", ""],
    ]) {
      const operator = compose.run("operator", [...command.split(" "), "--log-level", "error"]);
      expect((await operator.exited).code, operator.stderr).toBe(0);
      expect(operator.stdout).toContain(words);
      expect(operator.stderr).not.toContain("may not");
    }
    await children["nats-1"].kill();
    expect(await children["engine-1"].stop()).toEqual({ code: 0, signal: null });
    await sell("second");

    const shop = await openBookstore({ postgresUrl: postgres.url, only: [] });
    cleanUp(shop.close);
    const state = await shop.state();
    expect(capturedCents(state.ledger)).toBe(6000);
    expect(violations(state)).toEqual([]);
    for (const { stderr } of Object.values(children)) {
      expect(stderr).not.toMatch(/may not|violation/i);
      for (const secret of Object.values(compose.secrets)) expect(stderr).not.toContain(secret);
    }
  }, 240_000);
});

test("ports are published on loopback only, and every server has a health check", () => {
  const services = Object.values(readServices(makeSecrets()));
  const ports = services.flatMap(({ ports = [] }) => ports);
  expect(ports.map((port) => port.split(":")[0])).toEqual(["127.0.0.1", "127.0.0.1", "127.0.0.1"]);
  expect(services.filter(({ profiles, healthcheck }) => !profiles && !healthcheck)).toEqual([]);
});

test("the keys reach every service of Skald's but the client", () => {
  const services = Object.entries(readServices({ ...makeSecrets(), SKALD_KEYS: "the-key" }));
  const without = services.filter(([, { build, environment }]) => build && environment.SKALD_KEYS !== "the-key");
  expect(without.map(([name]) => name)).toEqual(["client"]);
});

test("secrets are random, private and never overwritten", () => {
  const folder = tempDir();
  const passwords = [makeSecrets(folder), makeSecrets()].flatMap(Object.values);
  expect(new Set(passwords.filter((password) => /^[0-9a-f]{48}$/.test(password))).size).toBe(14);
  const file = join(folder, ".env");
  expect(statSync(file).mode & 0o777).toBe(0o600);
  const before = readFileSync(file, "utf8");
  expect(spawnSync(makeSecretsScript, { cwd: folder }).status).toBe(1);
  expect(readFileSync(file, "utf8")).toBe(before);
});

const client = [["docker", "compose"], ["docker-compose"]].find(
  ([program, ...args]) => spawnSync(program, [...args, "version"]).status === 0,
);

// `config` only reads the file, and needs no Docker engine.
describe.skipIf(!client && !process.env.CI)("the compose client", () => {
  const config = (secrets) =>
    spawnSync(client[0], [...client.slice(1), "--file", composeFile, "--project-directory", tempDir(), "config"], {
      env: { PATH: process.env.PATH, HOME: process.env.HOME, ...secrets },
      encoding: "utf8",
    });

  test("accepts the file", () => {
    expect(config(makeSecrets())).toMatchObject({ status: 0, stderr: "" });
  });

  test("refuses it while any password is empty", () => {
    const secrets = makeSecrets();
    for (const name of Object.keys(secrets)) {
      const { status, stderr } = config({ ...secrets, [name]: "" });
      expect({ name, failed: status !== 0 }).toEqual({ name, failed: true });
      expect(stderr).toContain("make-secrets.sh");
    }
  });
});
