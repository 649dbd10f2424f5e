import type { Writable } from "node:stream";
import { setImmediate } from "node:timers";
import type { Connection, PoolClient } from "pg";
import { outsideScopes } from "../../runtime/handler-scope.js";

let corked: Writable[] = [];
let uncorksDue = 0;
let turning: Promise<void> | undefined;

/**
 * Keeps what a client sends until the end of this turn of the event loop, when all clients write one after another.
 * Each write wakes a server process, and one on the same machine takes the processor and its caches away at once.
 */
export function writeAtEndOfTurn(client: PoolClient): void {
  const stream = (client as { connection?: Connection }).connection?.stream;
  if (typeof stream?.cork !== "function") return;
  stream.cork();
  corked.push(stream);
  if (uncorksDue === 0) outsideScopes(uncorkSoon);
}

/**
 * Resolves at the end of this turn, in time to join its writes. After a plain `setImmediate` a COMMIT would leave one
 * turn later, and its transaction would hold its locks for that much longer.
 */
export function beforeWrites(): Promise<void> {
  turning ??= outsideScopes(
    () =>
      new Promise((resolve) => {
        setImmediate(() => {
          turning = undefined;
          resolve();
        });
        uncorkSoon();
      }),
  );
  return turning;
}

function uncorkSoon(): void {
  uncorksDue++;
  setImmediate(uncork);
}

function uncork(): void {
  const streams = corked;
  corked = [];
  uncorksDue--;
  for (const stream of streams) stream.uncork();
}
