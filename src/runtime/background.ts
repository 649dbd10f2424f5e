import { setTimeout as sleep } from "node:timers/promises";

const sliceMs = 3;
const pauseBetweenSlicesMs = 12;

/** Passes items on so slowly that the work on them takes about a fifth of the thread, and never holds it for long. */
export async function* inBackground<T>(items: Iterable<T> | AsyncIterable<T>, signal: AbortSignal): AsyncGenerator<T> {
  let pauseAt = 0;
  for await (const item of items) {
    yield item;
    if (performance.now() < pauseAt) continue;
    await sleep(pauseBetweenSlicesMs, undefined, { signal });
    pauseAt = performance.now() + sliceMs;
  }
}
