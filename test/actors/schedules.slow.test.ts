import { expect, test, vi } from "vitest";
import { SkaldError } from "../../src/core/errors.js";
import { findSchedule, pauseSchedule, resumeSchedule, triggerSchedule } from "../../src/operator/schedules.js";
import { decode } from "../../src/transport/codec.js";
import { fetchFromLeader, manage, store } from "../../src/transport/jetstream/api.js";
import { ask } from "../../src/transport/wire.js";
import { cleanUp, skald, until } from "../support/index.js";
import { chore, everySecond } from "./scheduled.js";
import { down, world } from "./world.js";

const subject = "skald.catalog.schedule.beat";
const yearly = { cron: "0 0 1 7 *" };

async function stage() {
  const w = await world();
  /** The tick of each saga that has run. One that ran twice has two keys, and so shows twice. */
  const ran = () => [...new Map(w.stand.seen.map(({ key, input }) => [key, input.at])).values()].sort();
  const view = () => findSchedule(w.bus, "beat");
  return {
    ...w,
    ran,
    view,
    start: (options = {}, engine = {}, prepare?) =>
      w.engine({ sagas: [chore], schedules: [everySecond(options)], ...engine }, prepare),
    cli: (...args) => skald(["schedules", ...args, "--server", w.broker.url]).finished(),
    more(count) {
      const wanted = ran().length + count;
      return until(`${count} more ticks`, () => ran().length >= wanted);
    },
    skips: (why) => until(`a skip (${why})`, async () => (await view()).skipped.find((skip) => skip.why === why)),
  };
}

const eachSecond = (ticks) => ticks.map((_, index) => ticks[0] + 1000 * index);
const passes = (ms, from = Date.now()) => until(`${ms} ms to pass`, () => Date.now() > from + ms);

test("each tick starts one saga through kill -9, a freeze and a rolling restart, with a retention of 1s", async () => {
  const w = await stage();
  const serve = async () => {
    const flags = ["--server", w.broker.url, "--retention", "1s", "--partitions", "2"];
    const child = skald(["serve", `${import.meta.dirname}/scheduled.ts`, ...flags]);
    await child.printed('"serving"');
    return child;
  };
  const [first, second] = [await serve(), await serve()];
  await w.more(2);
  await first.kill();
  await w.more(2);
  const third = await serve();
  await w.more(3);
  second.freeze();
  await w.more(4);
  second.thaw();
  await w.more(4);
  await third.stop();
  await w.more(3);
  expect(w.ran()).toEqual(eachSecond(w.ran()));
  expect((await w.view()).skipped).toEqual([]);
}, 120_000);

test("a saga whose claim was never cleared is kept past the retention, so that it does not run again", async () => {
  const w = await stage();
  const failClearing = (bus) => {
    const request = bus.request.bind(bus);
    let claimed = false;
    bus.request = (to, data, ...rest) => {
      if (to !== subject) return request(to, data, ...rest);
      if (claimed) return request("nobody.listens", data, ...rest);
      claimed = Buffer.from(data).includes('"starting"');
      return request(to, data, ...rest);
    };
  };
  const engine = await w.start({}, { retention: "1s" }, failClearing);
  await w.more(1);
  await passes(3500);
  await engine.stop();
  await w.start({}, { retention: "1s" });
  await w.more(2);
  expect(new Set(w.ran()).size).toBe(w.ran().length);
  expect((await w.view()).started.at(-1).tick).toBe(w.ran()[0]);
});

test.each([
  ["restored from a backup", "tooOld"],
  ["deleted", undefined],
])("state that is %s runs no tick twice", async (_, why) => {
  const w = await stage();
  const engine = await w.start({ missed: "all" }, { retention: "1s" });
  // The worst moment for a backup: a tick is claimed, and its saga has yet to start.
  const backup = await new Promise((resolve) => {
    w.bus.subscribe(subject, ({ data }) => Buffer.from(data).includes('"starting"') && resolve(Buffer.from(data)));
  });
  await w.more(3);
  await engine.stop();
  await passes(2500);
  if (why) await store(w.bus, subject, backup);
  else await manage(w.bus, ({ streams }) => streams.delete("skald_catalog"));
  await w.start({ missed: "all" }, { retention: "1s" });
  await w.more(2);
  expect(new Set(w.ran()).size).toBe(w.ran().length);
  expect((await w.view()).skipped.at(-1)?.why).toBe(why);
});

test("a running engine puts back a pause that the catalog has lost", async () => {
  const w = await stage();
  await w.start(yearly);
  const backup = await fetchFromLeader(w.bus, "skald_catalog", { last_by_subj: subject });
  await pauseSchedule(w.bus, "beat", { by: "ops" });
  await store(w.bus, subject, backup.data);
  await until("the pause", async () => (await w.view()).paused?.by === "ops");
});

test("a tick waits for the last saga, or with overlap: skip is skipped, and both show", async () => {
  const w = await stage();
  w.stand.script = () => down;
  const engine = await w.start({ grace: "1s" }, { retryFor: "1h" });
  await until("the first tick", () => w.ran().length > 0);
  await w.skips("missed");
  expect(w.ran()).toHaveLength(1);
  await expect(triggerSchedule(w.bus, "beat", {})).rejects.toThrow("has not ended");
  const [{ id: stuck }] = w.stand.seen;
  w.stand.script = ({ id }, apply) => (id === stuck ? down : apply());
  await w.reaches(chore, (await triggerSchedule(w.bus, "beat", { overlap: true })).id, "completed");
  await expect(triggerSchedule(w.bus, "beat", {})).rejects.toThrow(`${stuck} has not ended`);
  await engine.stop();
  await w.start({ overlap: "skip" });
  expect((await w.skips("overlap")).text).toMatch(/skipped: beat@\S+ had not ended/);
  expect(w.ran()).toHaveLength(2);
  w.stand.heal();
  await w.more(2);
});

test("a tick that waits is shown with the saga that has not ended, though a later one has", async () => {
  const w = await stage();
  w.stand.script = ({ id }, apply) => (id.includes("manual") ? apply() : down);
  await w.start({ missed: "all" }, { retryFor: "1h" });
  const { id: awaited } = await until("the first tick's saga", () => w.stand.seen[0]);
  const { id: later } = await triggerSchedule(w.bus, "beat", { overlap: true });
  await w.reaches(chore, later, "completed");
  // A tick counts as waiting only when it is 5 s late.
  const { now } = Date;
  const clock = vi.spyOn(Date, "now").mockImplementation(() => now() + 7000);
  cleanUp(() => clock.mockRestore());
  expect(await w.view()).toMatchObject({
    started: [{ id: later }, { id: awaited }],
    state: "waiting",
    headline: expect.stringContaining(`waits for chore/${awaited}, which is running`),
  });
});

test("a trigger that is claimed and cannot start yet is unavailable, not busy, and its saga starts later", async () => {
  const w = await stage();
  let full = true;
  await w.start(yearly, {}, (bus) => {
    const request = bus.request.bind(bus);
    const forwards = [0, 1].map((partition) => bus.subjects.forward(partition));
    bus.request = (to, data, ...rest) =>
      full && forwards.includes(to) && decode(data).action?.type === "start"
        ? Promise.reject(new SkaldError("busy", "no room"))
        : request(to, data, ...rest);
  });
  // Asked only once, since a repeat would start the saga itself.
  const trigger = { action: "trigger", requestId: "r1", by: "ops" };
  await expect(ask(w.bus, w.bus.subjects.schedule("beat"), trigger, 20_000)).rejects.toMatchObject({
    code: "unavailable",
    message: "beat@manual-r1 is claimed, and starts as soon as it can: no room",
  });
  expect(w.ran()).toEqual([]);
  full = false;
  await w.reaches(chore, "beat@manual-r1", "completed");
  expect(w.ran()).toHaveLength(1);
});

test("a tick of a pause can be made up for only once the ticks that were owed before it have started", async () => {
  const w = await stage();
  let mayEnd = false;
  w.stand.script = (_command, apply) => until("leave to end", () => mayEnd).then(() => apply());
  await w.start({ missed: "all" }, { retryFor: "1h" });
  const owed = (await until("the first tick", () => w.ran()[0])) + 1000;
  await until("a tick to be owed", () => Date.now() > owed);
  await pauseSchedule(w.bus, "beat", {});
  await passes(1000);
  await resumeSchedule(w.bus, "beat", {});
  const { from, to } = await w.skips("paused");
  const makeUp = () => triggerSchedule(w.bus, "beat", { tick: from, overlap: true });
  await expect(makeUp()).rejects.toMatchObject({
    code: "conflict",
    message: expect.stringMatching(/the ticks that were owed before \S+ have to start first/),
  });
  mayEnd = true;
  await until("a tick after the pause", () => w.ran().at(-1) > to);
  expect(w.ran()).toContain(owed);
  expect(w.ran()).not.toContain(from);
  await w.reaches(chore, (await makeUp()).id, "completed");
  expect(w.ran().filter((tick) => tick === from)).toHaveLength(1);
});

test("a tick whose input fails is logged and listed, and can be made up for once", async () => {
  const w = await stage();
  let input = () => ({ at: "noon" });
  await w.start({ input: (tick) => input(tick) });
  expect((await w.skips("input")).text).toMatch(/input\.at/);
  input = () => null.at;
  await until("the exception", async () => /TypeError.*schedules\.slow\.test/.test((await w.view()).problem));
  expect(w.logs.some(({ msg, level }) => msg === "a tick could not start its saga" && level === 50)).toBe(true);
  const status = () => skald(["status", "--server", w.broker.url]).finished();
  expect(await status()).toMatchObject({
    code: 1,
    stdout: expect.stringMatching(/schedule beat: .*skipped: .*TypeError/),
  });
  await pauseSchedule(w.bus, "beat", {});
  expect(await status()).toMatchObject({ code: 0 });
  input = ({ at }) => ({ at: +at });
  const [, words] = /To make up +skald schedules (.*) --server/.exec((await w.cli("beat")).stdout);
  expect((await w.cli(...words.split(" "))).stdout).toMatch(/^chore\/beat@\S+Z is started/);
  expect((await w.cli(...words.split(" "))).stdout).toMatch(/was started earlier/);
  await until("its run", () => w.ran().includes(Date.parse(words.split(" ").at(-1))));
});

test("operators list, pause, resume and trigger it", async () => {
  const w = await stage();
  const engine = await w.start();
  await w.more(1);
  expect((await w.cli("pause", "beat", "--by", "ops", "--reason", "audit")).stdout).toBe("schedule beat is paused\n");
  const { from } = await w.skips("paused");
  expect((await w.cli()).stdout).toMatch(/^beat +chore +\* \* \* \* \* \* +UTC .* paused .* by ops: audit$/m);
  const trigger = ["trigger", "beat", "--request-id", "r1", "--by", "ops", "--reason", "test", "--json"];
  const answers = [await w.cli(...trigger), await w.cli(...trigger)].map(({ stdout }) => JSON.parse(stdout));
  expect(answers).toEqual([true, false].map((created) => ({ saga: "chore", id: "beat@manual-r1", created })));
  expect((await w.cli("beat")).stdout).toContain("chore/beat@manual-r1, triggered by ops: test");
  expect(await resumeSchedule(w.bus, "beat", {})).toMatchObject({ changed: true });
  await w.more(2);
  expect(w.ran()).not.toContain(from);
  expect(await w.cli("pause", "bat")).toMatchObject({ code: 3, stderr: expect.stringContaining("has beat") });
  await engine.stop();
  await expect(pauseSchedule(w.bus, "beat", {})).rejects.toThrow("no engine that declares");
  await until("it to be overdue", async () => (await w.view()).state === "overdue");
});

test("in a deploy the earlier terms hold until their last engine is gone, and a dropped schedule is retired", async () => {
  const w = await stage();
  const old = await w.start(yearly);
  const fresh = await w.start();
  await passes(2000);
  expect([w.ran(), (await w.view()).cron]).toEqual([[], yearly.cron]);
  await old.stop();
  await w.more(1);
  const without = await w.engine({ sagas: [chore] });
  await fresh.stop();
  await until("its retirement", async () => (await w.view()).state === "retired");
  await passes(2000);
  await w.start();
  await without.stop();
  const { from, to } = await w.skips("retired");
  await w.more(1);
  expect(w.ran().filter((tick) => tick >= from && tick <= to)).toEqual([]);
});

test("a daily tick in the hour that the clocks repeat starts one saga, across a restart within that hour", async () => {
  const { now } = Date;
  const setClock = (text) => {
    const aheadMs = Date.parse(text) - now();
    vi.spyOn(Date, "now").mockImplementation(() => now() + aheadMs);
  };
  cleanUp(() => vi.restoreAllMocks());
  const w = await stage();
  const nightly = { cron: "30 2 * * *", timeZone: "Europe/Berlin", missed: "all" };
  for (const [time, count] of [
    ["10-27T00:29", 0],
    ["10-27T00:31", 1],
    ["10-27T01:31", 1],
    ["10-28T01:31", 2],
  ]) {
    setClock(`2030-${time}Z`);
    const engine = await w.start(nightly);
    await until("its ticks", async () => w.ran().length >= count && (await w.view()).nextAt > Date.now());
    await engine.stop();
  }
  expect(w.ran()).toEqual([Date.parse("2030-10-27T00:30Z"), Date.parse("2030-10-28T01:30Z")]);
});
