import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { runLoad } from "../../../src/cli/load/loop.js";

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

/** Runs a load on the virtual clock, against work that takes `takesMs(index)`. */
async function simulate(plan, takesMs, options?) {
  const seen = { indexes: [], mostAtOnce: 0 };
  let atOnce = 0;
  const send = async (index) => {
    seen.indexes.push(index);
    seen.mostAtOnce = Math.max(seen.mostAtOnce, ++atOnce);
    await new Promise((resolve) => setTimeout(resolve, takesMs(index)));
    atOnce--;
    return { kind: "completed", finished: true };
  };
  let over = false;
  const running = runLoad(plan, send, options).finally(() => {
    over = true;
  });
  // Not all timers: what an earlier file has left in this worker may set new ones without end.
  const tick = async () => {
    while (!over) await vi.advanceTimersToNextTimerAsync();
  };
  const [measurement] = await Promise.all([running, tick()]);
  return { ...measurement, ...seen };
}

test("a closed loop keeps its clients busy until the count is sent", async () => {
  const run = await simulate({ concurrency: 4, count: 100 }, () => 10);
  expect(run).toMatchObject({ sent: 100, finished: 100, mostAtOnce: 4, seconds: 0.25, perSecond: 400, unsent: 0 });
  expect(run.indexes).toEqual([...Array(100).keys()]);
});

test("a timed run waits for what is outstanding, and counts that time", async () => {
  const run = await simulate({ concurrency: 2, durationMs: 1000 }, () => 400);
  expect(run).toMatchObject({ sent: 6, finished: 6, seconds: 1.2, perSecond: 5 });
});

test("percentiles are those of the latencies", async () => {
  const run = await simulate({ concurrency: 1000, count: 1000 }, (index) => 1000 - index);
  expect(run.latencyMs).toEqual({ p50: 500, p90: 900, p99: 990, p999: 999, max: 1000 });
  expect(run.curve.at(-1).latencyMs).toBeGreaterThanOrEqual(997);
  expect(run.timeline.map(({ atSeconds }) => atSeconds)).toEqual([0.5, 1]);
});

test("an open loop sends on schedule, whatever the answers take", async () => {
  const run = await simulate({ concurrency: 1000, rate: 100, durationMs: 2000 }, () => 505);
  expect(run).toMatchObject({ sent: 200, unsent: 0, mostAtOnce: 51, latencyMs: { p50: 505, max: 505 } });
});

test("a stall counts against every send that it held up", async () => {
  const run = await simulate({ concurrency: 1, rate: 100, count: 100 }, (index) => (index === 0 ? 1000 : 1));
  // Send n fell due at 10n ms and ended at 1000 + n ms. Timed from when they went out, 99 would have taken 1 ms.
  expect(run).toMatchObject({ mostAtOnce: 1, latencyMs: { p50: 550, max: 1000 } });
});

test("an open loop that cannot keep up stays bounded, ends on time and says what it did not send", async () => {
  const run = await simulate({ concurrency: 5, rate: 1000, durationMs: 1000 }, () => 100);
  expect(run).toMatchObject({ mostAtOnce: 5, sent: 50, unsent: 950 });
  expect(run.seconds).toBeLessThan(1.1);
});

test("stopping sends no more, and still waits for what is outstanding", async () => {
  const stop = new AbortController();
  setTimeout(() => stop.abort(), 150);
  const run = await simulate({ concurrency: 3, count: 1000 }, () => 100, { signal: stop.signal });
  expect(run).toMatchObject({ sent: 6, finished: 6 });
});

test("refusals are counted by kind, but not as throughput or latency", async () => {
  const run = await runLoad({ concurrency: 2, count: 10 }, async () => ({ kind: "busy", finished: false }));
  expect(run).toMatchObject({ sent: 10, finished: 0, perSecond: 0, latencyMs: undefined, outcomes: { busy: 10 } });
});

test("an error ends the run", async () => {
  const send = vi.fn(async () => Promise.reject(new Error("wrong outcome")));
  await expect(runLoad({ concurrency: 2, count: 1000 }, send)).rejects.toThrow("wrong outcome");
  expect(send).toHaveBeenCalledTimes(2);
});

test("a load without a bound is refused", () => {
  expect(() => runLoad({ concurrency: 1 }, vi.fn())).toThrow("needs a count or a duration");
});
