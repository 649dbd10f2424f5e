import fc from "fast-check";
import { expect, test } from "vitest";
import { TimerHeap } from "../../src/actors/saga/timer-heap.js";

test("the heap gives back the last time set for each item, in order, and none before it is due", () => {
  const change = fc.tuple(fc.nat(20), fc.oneof(fc.nat(50), fc.constant(Infinity)));
  const property = fc.property(fc.array(change, { size: "large" }), fc.nat(50), (changes, now) => {
    const heap = new TimerHeap();
    const items = Array.from({ length: 21 }, () => ({ heapIndex: -1, time: Infinity }));
    for (const [index, time] of changes) heap.set(Object.assign(items[index], { time }), time);
    const taken = [];
    for (let item = heap.takeDue(now); item; item = heap.takeDue(now)) taken.push(item.time);
    const times = items.map(({ time }) => time).sort((a, b) => a - b);
    expect(taken).toEqual(times.filter((time) => time <= now));
    expect(heap.firstTime).toBe(times[taken.length] ?? Infinity);
  });
  fc.assert(property, { seed: 1 });
});
