import { setImmediate as nextTurn } from "node:timers/promises";
import { expect, test, vi } from "vitest";
import { AwakeMemory } from "../../src/actors/saga/awake-memory.js";
import { memoryBudget } from "../../src/runtime/memory.js";

test("a large saga that is never idle lets small ones wake one at a time, and large ones when it has gone", async () => {
  const memory = new AwakeMemory(1);
  const awake = new Set();
  const sleeper = (name, isSmall) => {
    const saga = {
      bytes: 0,
      inputBytes: 0,
      deciding: false,
      isSmall,
      wake() {
        awake.add(name);
        memory.charge(saga, isSmall ? 1000 : memoryBudget.awake);
      },
      evict() {
        awake.delete(name);
        memory.stopped(saga);
      },
    };
    memory.wake(saga);
    return saga;
  };
  const awakeNow = () => nextTurn().then(() => [...awake]);
  const [busy, , first, second] = [
    sleeper("busy", false),
    sleeper("large", false),
    sleeper("a", true),
    sleeper("b", true),
  ];
  expect(await awakeNow()).toEqual(["busy", "a"]);
  memory.idle(first);
  expect(await awakeNow()).toEqual(["busy", "b"]);
  memory.idle(second);
  busy.evict();
  expect(await awakeNow()).toEqual(["b", "large"]);
});

test("a small saga wakes while others queue to decide", async () => {
  const memory = new AwakeMemory(1);
  const [deciding, queued] = [0, 1].map(() => ({ bytes: 0, inputBytes: 0, deciding: false }));
  memory.charge(deciding, memoryBudget.awake);
  expect([deciding, queued].map((saga) => memory.mayDecide(saga))).toEqual([undefined, expect.any(Promise)]);
  const wake = vi.fn();
  memory.wake({ bytes: 0, isSmall: true, wake });
  await nextTurn();
  expect(wake).toHaveBeenCalledOnce();
});
