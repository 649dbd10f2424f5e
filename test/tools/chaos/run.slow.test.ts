import { existsSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { openBookstore } from "../../../src/bookstore/index.js";
import { Child } from "../../../src/broker/child.js";
import { cleanUp, projectRoot, tempDir, until } from "../../support/index.js";

function chaos(...args) {
  const env = { ...process.env, TMPDIR: tempDir() };
  const child = new Child(process.execPath, [join(projectRoot, "tools/chaos/run.js"), ...args], { env });
  cleanUp(() => child.kill());
  return child;
}

async function resultOf(child) {
  const { code } = await child.exited;
  return { code, ...JSON.parse(child.stdout.trim().split("\n").at(-1)) };
}

test("a double charge, planted at the provider of a real run, fails it and keeps the evidence", async () => {
  const child = chaos("--sagas", "60", "--concurrency", "60", "--seed", "1", "--step-timeout", "1m");
  const [, folder] = await child.until("the load", () => /working in (.*)\n[\s\S]*the load begins/.exec(child.stdout));
  const shop = await openBookstore({ dataDir: join(folder, "services"), only: [] });
  cleanUp(shop.close);
  const { orderId, cents } = await until("a charge", async () => (await shop.provider.ledger())[0]);
  await shop.provider.charge("another key", orderId, cents);

  const result = await resultOf(child);
  expect(result).toMatchObject({ code: 1, kept: folder });
  expect(result.accepted).toBeGreaterThanOrEqual(60);
  expect(result.violations).toBeGreaterThan(0);
  expect(child.stdout).toContain(`VIOLATION: order "${orderId}" (Paid) has 2 entries of kind charge`);
  expect(existsSync(join(folder, "logs/engine-1.log"))).toBe(true);
}, 300_000);

test("a run in which nothing was accepted fails", async () => {
  expect(await resultOf(chaos("--seconds", "0"))).toMatchObject({ code: 1, accepted: 0, faults: 0, violations: 0 });
}, 300_000);
