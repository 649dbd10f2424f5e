import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { pino } from "pino";
import { connect, createClient, startEngine } from "skald-sagas";
import { expect, test, vi } from "vitest";
import { order } from "../actors/sagas.js";
import { shopFor } from "../actors/shop-world.js";
import { cleanUp, projectRoot, startBroker, tempDir, until } from "../support/index.js";
import { makeSecrets } from "./native.js";

/** The shop under the users of the deployment, with what participants may subscribe to in place of all commands. */
async function deployed(commands) {
  const dataDir = tempDir();
  const secrets = makeSecrets();
  for (const [name, value] of Object.entries(secrets)) vi.stubEnv(name, `"${value}"`);
  cleanUp(() => vi.unstubAllEnvs());
  const users = readFileSync(join(projectRoot, "deploy/nats/users.conf"), "utf8");
  writeFileSync(join(dataDir, "users.conf"), users.replace(/(subscribe: \[\s*)"skald\.cmd\.\*\.\*"/, `$1${commands}`));
  const broker = await startBroker({ dataDir, config: "include ./users.conf" });
  const errors = [];
  const logger = pino({ level: "error" }, { write: (line) => errors.push(JSON.parse(line).msg) });
  const login = async (user) => {
    const password = secrets[`${user.toUpperCase()}_PASSWORD`];
    const bus = await connect({ server: broker.url, user, password, inboxPrefix: `_INBOX_${user}`, logger });
    cleanUp(() => bus.close());
    return bus;
  };
  const engine = await startEngine(await login("engine"), { sagas: [order], partitions: 2 });
  cleanUp(() => engine.stop());
  const shop = shopFor(createClient(await login("client"), { retryFor: "60s" }));
  await shop.serve(await login("participant"));
  return { ...shop, errors };
}

test.each(['"skald.cmd.*.*"', '"skald.cmd.shop.*", "skald.cmd._shop.*"'])("batches pass with %s", async (commands) => {
  const { untilBatched, errors } = await deployed(commands);
  await untilBatched();
  expect(errors).toEqual([]);
});

test("a participant that may not subscribe to batches says so, and gets its commands one at a time", async () => {
  const { wave, batched, errors } = await deployed('"skald.cmd.shop.*"');
  await until("the refusal", async () => (await wave()) && errors.length > 0);
  await wave();
  await wave();
  expect(batched.size).toBe(0);
  expect(errors).toContainEqual(expect.stringContaining("may not subscribe to skald.cmd._shop."));
});
