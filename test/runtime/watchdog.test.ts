import { execFileSync } from "node:child_process";
import { Session } from "node:inspector";
import { join } from "node:path";
import { pathToFileURL } from "node:url";

import { expect, test, vi } from "vitest";
import { Child } from "../../src/broker/child.js";
import { Runaway, Watchdog } from "../../src/runtime/watchdog.js";
import { cleanUp, projectRoot } from "../support/index.js";

const block = (ms) => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms);

function spin() {
  for (;;);
}

function spy(object, method) {
  const spied = vi.spyOn(object, method);
  cleanUp(() => spied.mockRestore());
  return spied;
}

test("many jobs share one timeout, and each gets its own result or error", async () => {
  const timeouts = spy(Session.prototype, "post");
  const watchdog = new Watchdog(10_000);
  const failing = watchdog.run(() => JSON.parse("{"));
  const numbers = Array.from({ length: 1000 }, (_, index) => index);
  const results = Promise.all(numbers.map((number) => watchdog.run(() => number)));
  await expect(failing).rejects.toThrow(SyntaxError);
  expect(await results).toEqual(numbers);
  expect(timeouts.mock.calls.length).toBeLessThan(20);
});

test.each([
  ["loops", spin],
  ["backtracks", () => /^(a+)+$/.test(`${"a".repeat(60)}b`)],
  ["blocks", () => block(Infinity)],
])("a job that %s is stopped, and those around it run", async (_name, work) => {
  const watchdog = new Watchdog(100);
  const outcomes = await Promise.allSettled([() => 1, work, () => 3].map((job) => watchdog.run(job)));
  expect(outcomes).toMatchObject([{ value: 1 }, { reason: expect.any(Runaway) }, { value: 3 }]);
});

test("jobs of one label that loop cost other labels one try, and a sound one among them runs", async () => {
  const watchdog = new Watchdog(40);
  let tries = 0;
  let mended = false;
  const looping = () => {
    tries++;
    return mended ? "mended" : spin();
  };
  const run = (work, label) => watchdog.run(work, undefined, label);
  const loopers = Array.from({ length: 50 }, () => run(looping, "bad"));
  expect(await run(() => tries, "good")).toBeLessThan(5);
  loopers.push(...Array.from({ length: 50 }, () => run(looping, "bad")));
  let stopped = false;
  const stoppedOnce = () => {
    if (stopped) return tries;
    stopped = true;
    return spin();
  };
  expect(await run(stoppedOnce, "good")).toBeLessThan(15);
  mended = true;
  expect(await Promise.all(loopers)).toEqual(Array(100).fill("mended"));
});

test("a job is not blamed for time in which it got little of the processor", async () => {
  spy(process, "cpuUsage").mockReturnValue({ user: 8000, system: 0 });
  let tries = 0;
  expect(await new Watchdog(20).run(() => (++tries <= 5 ? spin() : "done"))).toBe("done");
});

test("a job that outlasts every timeout in a native call is given up", async () => {
  await expect(new Watchdog(5).run(() => execFileSync("sleep", ["0.1"]))).rejects.toThrow(Runaway);
});

test("a new job of a label waits for at most one try of those that have been stopped", async () => {
  const watchdog = new Watchdog(200);
  const tried = [];
  let mended = false;
  const looper = (name) => watchdog.run(() => mended || (tried.push(name) && spin()), undefined, "order");
  const loopers = Promise.allSettled([0, 1, 2, 3].map(looper));
  await vi.waitUntil(() => new Set(tried).size === 4, { interval: 1, timeout: 60_000 });
  const before = tried.length;
  expect(await watchdog.run(() => tried.length, undefined, "order")).toBeLessThanOrEqual(before + 1);
  mended = true;
  await loopers;
});

test("a job that loops is given up while more of its label keep coming", async () => {
  const watchdog = new Watchdog(20);
  let mended = false;
  const looper = () => watchdog.run(() => mended || spin(), undefined, "order");
  const later = [];
  const arrivals = setInterval(() => later.push(looper().catch(() => {})), 1);
  cleanUp(() => clearInterval(arrivals));
  await expect(looper()).rejects.toThrow(Runaway);
  clearInterval(arrivals);
  mended = true;
  await Promise.all(later);
});

function program(code, ...flags) {
  const module = JSON.stringify(pathToFileURL(join(projectRoot, "dist/runtime/watchdog.js")));
  const source = `const { Watchdog } = await import(${module}); ${code}`;
  const child = new Child(process.execPath, [...flags, "--input-type=module", "-e", source]);
  cleanUp(() => child.kill());
  return child;
}

test.skipIf(process.platform === "win32")(
  "a job is not blamed for a process that is frozen in try after try",
  async () => {
    const child = program(`
    let tries = 0;
    const never = new Int32Array(new SharedArrayBuffer(4));
    const freeze = () => { console.log("freezing"); process.kill(process.pid, "SIGSTOP"); for (;;) Atomics.wait(never, 0, 0, 5); };
    console.log(await new Watchdog(100).run(() => (++tries <= 4 ? freeze() : "done")));`);
    const thaw = setInterval(() => child.process.kill("SIGCONT"), 400);
    // Each freeze must outlast its try.
    child.process.stdout.on("data", () => thaw.refresh());
    cleanUp(() => clearInterval(thaw));
    await child.exited;
    expect(child.stdout).toMatch(/done\n$/);
  },
);

test("a job that allocates is stopped before the heap is full", async () => {
  const child = program(
    `const grow = () => { for (const list = []; ; ) list.push({ at: list.length }); };
    await new Watchdog(1000).run(grow).catch((error) => console.log(error.message));`,
    "--max-old-space-size=256",
  );
  expect((await child.exited).code).toBe(0);
  expect(child.stdout).toMatch(/took more than 48 MiB of memory|did not finish/);
});
