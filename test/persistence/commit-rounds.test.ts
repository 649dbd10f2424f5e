import { afterEach, expect, test, vi } from "vitest";
import { CommitRounds } from "../../src/persistence/log/commit-rounds.js";

afterEach(() => vi.useRealTimers());

/** Logs whose writes the test acknowledges by hand. `story` has what each has been allowed to do. */
function open() {
  vi.useFakeTimers();
  const rounds = new CommitRounds({ beforeWrite: (begin) => setTimeout(begin, 0) });
  const story = [];
  const acknowledge = {};
  const join = (name) =>
    rounds.join((finished) => {
      story.push(`${name} writes`);
      acknowledge[name] = () => finished().then(() => story.push(`${name} tells`));
    });
  const after = async (ms) => {
    await vi.advanceTimersByTimeAsync(ms);
    return story.splice(0);
  };
  return { join, acknowledge, after };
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
