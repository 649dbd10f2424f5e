import { availableParallelism } from "node:os";
import { getHeapStatistics, setFlagsFromString } from "node:v8";

const largeHeapBytes = 256 * 1024 * 1024;

/**
 * Most of a saga's objects outlive one young collection and die soon after. V8 takes that for a long life, and makes them
 * in the old generation, where they keep all that they point to alive. Its helper threads cost more than they save
 * unless they have cores of their own.
 */
export function tuneYoungCollections(): void {
  setFlagsFromString("--no-allocation-site-pretenuring");
  if (availableParallelism() <= 2) setFlagsFromString("--no-parallel-scavenge");
}

/**
 * Between collections V8 lets a heap grow to four times what is in use. That is quick while the heap is small, but with
 * a million waiting sagas it would take gigabytes. Returns a function that ends the watch.
 */
export function keepLargeHeapTight(): () => void {
  let large = false;
  const timer = setInterval(() => {
    if (large === getHeapStatistics().used_heap_size > largeHeapBytes) return;
    large = !large;
    // 0 leaves the choice to V8.
    setFlagsFromString(`--heap-growing-percent=${large ? 30 : 0}`);
  }, 250);
  return () => clearInterval(timer);
}
