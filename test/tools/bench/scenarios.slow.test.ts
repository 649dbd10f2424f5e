// Tiny runs that keep the scenarios working as the engine changes. They assert no speed.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { Child } from "../../../src/broker/child.js";
import { cleanUp, projectRoot, tempDir } from "../../support/index.js";

async function bench(line) {
  const child = new Child(process.execPath, [join(projectRoot, "tools/bench/main.js"), ...line.split(" ")]);
  cleanUp(() => child.stop());
  expect((await child.exited).code, child.stderr).toBe(0);
  return JSON.parse(child.stdout);
}

describe.runIf(process.platform === "linux")("the benchmark", () => {
  test("compares Skald with the limit", async () => {
    const result = await bench(
      "--engines skald,limit --work counting --rounds 1 --seconds 0.2 --warm-up-seconds 0.1 --clients 16",
    );
    const { "counting/skald": skald, "counting/limit": limit } = result.engines;
    expect(skald.rounds[0].sagas).toBeGreaterThan(32);
    // Both did the work that they are credited with, by their participants' own counts: every tenth card is declined.
    for (const [{ sagas, handled }] of [skald.rounds, limit.rounds]) {
      const declined = Math.floor(sagas / 10);
      expect(handled).toMatchObject({ order: sagas, declined, undoOrder: declined, shipment: sagas - declined });
    }
    expect(skald.dividedBy.limit.throughput).toBeCloseTo(skald.perSecond / limit.perSecond, 1);
  });

  test("checks real work against the databases' own sums", async () => {
    const { engines } = await bench("--engines skald --work sqlite --rounds 1 --seconds 0.2 --warm-up-seconds 0.1");
    const [{ sagas, handled }] = engines["sqlite/skald"].rounds;
    expect(sagas).toBeGreaterThan(256);
    expect(handled.order).toMatchObject({ runs: sagas, undos: Math.floor(sagas / 10) });
  });

  test("audits and profiles a bookstore whose services are spread over processes", async () => {
    const profile = join(tempDir(), "lone.cpuprofile");
    const { engines } = await bench(
      `bookstore --databases sqlite --processes 2 --rounds 1 --seconds 0.2 --warm-up-seconds 0.1 --clients 16 --cpu-profile ${profile} --profile-one-client`,
    );
    expect(JSON.parse(readFileSync(profile, "utf8")).samples.length).toBeGreaterThan(0);
    expect(engines.sqlite.label).toContain("in 2 processes");
    expect(engines.sqlite.rounds[0].sagas).toBeGreaterThan(32);
  });

  test("plays a small and a large saga to their right results", async () => {
    const { items } = await bench("growth --kinds items --sagas 1");
    expect(items).toMatchObject({ small: { size: 100, sagas: 10 }, large: { size: 1000, sagas: 1 } });
    expect(items.ratios.ms).toBeCloseTo(items.large.ms / items.small.ms, 0);
  });

  test("finds waiting sagas again after a kill", async () => {
    const result = await bench("waiting --count 50 --sample 10 --rest 1ms");
    expect(result.signalled.completed).toBe(10);
    // The new engine took each saga up at its wait, and repeated or undid no first step.
    expect(result.handled).toMatchObject({ order: 50, undoOrder: 0 });
    expect(result.restarted.restartSeconds).toBeGreaterThan(0);
  });
});
