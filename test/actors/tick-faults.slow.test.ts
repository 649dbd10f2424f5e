// The engine's own keepers of a schedule, on a simulated clock, with crashes and freezes around each claim and start.
import fc from "fast-check";
import { afterEach, expect, test, vi } from "vitest";
import { z } from "zod";
import { tickId } from "../../src/core/schedule.js";
import { saga, schedule } from "../../src/index.js";
import { type Bug, retentionMs, TickWorld } from "./tick-world.js";

vi.mock("../../src/transport/jetstream/checked-reads.js", async (original) => ({
  ...(await original()),
  readLast: (bus) => bus.readLast(),
}));
vi.mock("../../src/transport/jetstream/api.js", async (original) => ({
  ...(await original()),
  replaceOnSubject: (bus, _subject, data, after) => bus.replaceOnSubject(data, after),
}));
vi.mock("../../src/transport/wire.js", async (original) => ({
  ...(await original()),
  ask: (bus, _subject, request) => bus.ask(request),
}));

afterEach(() => vi.useRealTimers());

const began = Date.UTC(2030, 0, 1, 0, 0, 0, 500);
const everyMs = 4000;
const report = saga("report", { version: 1, input: z.object({}) })
  .sleep("work", "1s")
  .returns(() => ({}));

const fault = fc.record({
  call: fc.constantFrom("read", "write", "start"),
  skip: fc.nat(2),
  when: fc.constantFrom("before", "after"),
  kind: fc.constantFrom("crash", "freeze", "error"),
  forMs: fc.constantFrom(10, everyMs + 500, retentionMs - 5000, retentionMs + 5000),
});
const setting = fc.record({
  engines: fc.integer({ min: 1, max: 3 }),
  missed: fc.constantFrom("all", "latest", "skip"),
  overlap: fc.constantFrom("wait", "skip", "allow"),
  sagaMs: fc.constantFrom(50, everyMs - 1500, everyMs + 500),
  faults: fc.array(fault, { minLength: 1, maxLength: 4 }),
});

async function play({ engines, missed, overlap, ...rest }, bug?: Bug) {
  vi.useFakeTimers({ now: began, toFake: ["Date", "setTimeout", "clearTimeout", "setImmediate"] });
  const terms = { cron: "*/4 * * * * *", timeZone: "UTC", grace: "2s", missed, overlap };
  const world = new TickWorld({
    schedule: schedule("often", { saga: report, input: () => ({}), ...terms }),
    bug,
    ...rest,
  });
  await world.play(engines);

  const { madeAt, doneUpTo, starting } = world.states.at(-1);
  const skips = world.states.flatMap(({ skipped }) => skipped.slice(0, 3));
  for (let tick = Math.ceil(madeAt / everyMs) * everyMs; tick <= doneUpTo; tick += everyMs) {
    const id = tickId("often", tick);
    const starts = world.made.filter((made) => made.id === id).length;
    const isSkipped = skips.some(({ from, to }) => from <= tick && tick <= to);
    if (starts > 1) throw new Error(`${id} started twice`);
    if (starts === 1 && isSkipped) throw new Error(`${id} started, and is listed as skipped`);
    if (starts === 0 && !isSkipped && starting?.id !== id) throw new Error(`${id} was lost in silence`);
  }
  if (overlap !== "allow") expect(world.made.filter(({ beside }) => beside > 0)).toEqual([]);
  // A schedule that waits for slow sagas, and drops no tick, falls behind by design.
  if (missed !== "all" || overlap !== "wait") expect(Date.now() - doneUpTo).toBeLessThan(3 * everyMs);
  return world;
}

test("each tick starts one saga or is listed as skipped, whatever strikes its claim", async () => {
  let orphanedClaims = 0;
  const property = fc.asyncProperty(setting, async (given) => {
    orphanedClaims += (await play(given)).orphanedClaims;
  });
  await fc.assert(property, { seed: 1, numRuns: 100 });
  expect(orphanedClaims).toBeGreaterThan(10);
});

test.each([
  ["a claim is not stored", /was lost in silence/],
  ["a write overwrites any other", /started twice|is listed as skipped/],
  ["a saga is archived under its claim", /started twice|is listed as skipped/],
] as const)("the property fails if %s", async (bug, problem) => {
  const property = fc.asyncProperty(setting, async (given) => {
    const failure = await play(given, bug).then(() => "", String);
    return !problem.test(failure);
  });
  expect((await fc.check(property, { seed: 1, numRuns: 100, endOnFailure: true })).failed).toBe(true);
});
