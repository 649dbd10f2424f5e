import { afterEach, expect, test, vi } from "vitest";
import { CommitRounds } from "../../src/persistence/log/commit-rounds.js";

afterEach(() => vi.useRealTimers());

/** Logs whose writes the test acknowledges by hand. `story` has what each has been allowed to do. */
function open() {
  vi.useFakeTimers();
  const rounds = new CommitRounds({ beforeWrite: (begin) => setTimeout(begin, 0) });
  const story = [];
  const acknowledge = {};
  const join = (name, gathered = 1, atWork = gathered) => {
    const commit = (finished) => {
      story.push(`${name} writes`);
      acknowledge[name] = () => finished().then(() => story.push(`${name} tells`));
    };
    const log = { gathered, isFull: false, sagasAtWork: () => atWork, commit };
    rounds.join(log);
    return log;
  };
  const after = async (ms) => {
    await vi.advanceTimersByTimeAsync(ms);
    return story.splice(0);
  };
  return { rounds, join, acknowledge, after };
}

test("logs write together and tell together, and one that comes late waits for the next round", async () => {
  const { join, acknowledge, after } = open();
  join("a");
  join("b");
  expect(await after(0)).toEqual(["a writes", "b writes"]);
  join("c");
  acknowledge.a();
  expect(await after(2)).toEqual([]);
  acknowledge.b();
  expect(await after(2)).toEqual(["a tells", "b tells", "c writes"]);
});

test("a log that hangs holds up the others for 10 ms, once, and tells only when its own write is done", async () => {
  const { join, acknowledge, after } = open();
  join("hung");
  join("a");
  await after(0);
  acknowledge.a();
  expect(await after(9)).toEqual([]);
  expect(await after(1)).toEqual(["a tells"]);
  join("b");
  expect(await after(1)).toEqual(["b writes"]);
  acknowledge.b();
  expect(await after(0)).toEqual(["b tells"]);
  acknowledge.hung();
  expect(await after(0)).toEqual(["hung tells"]);
});

test("with little load, a log that expects more records writes at once", async () => {
  const { join, after } = open();
  join("a", 1, 100);
  expect(await after(0)).toEqual(["a writes"]);
});

async function underLoad() {
  const opened = open();
  opened.join("full", 400);
  await opened.after(0);
  opened.acknowledge.full();
  await opened.after(0);
  return opened;
}

test("under load, logs wait as one until they have a record for every two sagas at work", async () => {
  const { rounds, join, after } = await underLoad();
  join("ahead", 10, 10);
  const behind = join("behind", 5, 30);
  expect(await after(1)).toEqual([]);
  behind.gathered = 10;
  rounds.review();
  expect(await after(0)).toEqual(["ahead writes", "behind writes"]);
});

test("the sagas of a log that has nothing to write hold up no other", async () => {
  const { join, after } = await underLoad();
  join("empty", 0, 1000);
  join("a", 5);
  expect(await after(0)).toEqual(["empty writes", "a writes"]);
});

test("a full block does not wait", async () => {
  const { join, after } = await underLoad();
  join("a", 5, 100);
  join("full", 5, 100).isFull = true;
  expect(await after(0)).toEqual(["a writes", "full writes"]);
});

test("a log waits no longer once records have stopped coming", async () => {
  const { join, after } = await underLoad();
  join("a", 5, 100);
  expect(await after(3)).toEqual([]);
  expect(await after(2)).toEqual(["a writes"]);
});

test("a log whose sagas are mostly unanswered waits 8 ms while records keep coming", async () => {
  const { rounds, join, after } = await underLoad();
  const log = join("a", 5, 100);
  const trickle = async (ms) => {
    const story = [];
    for (let passed = 0; passed < ms; passed++) {
      log.gathered++;
      rounds.review();
      story.push(...(await after(1)));
    }
    return story;
  };
  expect(await trickle(7)).toEqual([]);
  expect(await trickle(2)).toEqual(["a writes"]);
});
