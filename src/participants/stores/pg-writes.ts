import type { Writable } from "node:stream";
import { setImmediate } from "node:timers";
import type { Connection, PoolClient } from "pg";
import { outsideScopes } from "../../runtime/handler-scope.js";

let corked: Writable[] = [];

/**
 * Keeps what a client sends until the end of this turn of the event loop, when all clients write one after another.
 * Each write wakes a server process, and one on the same machine takes the processor and its caches away at once.
 */
export function writeAtEndOfTurn(client: PoolClient): void {
  const stream = (client as { connection?: Connection }).connection?.stream;
  if (typeof stream?.cork !== "function") return;
  stream.cork();
  if (corked.push(stream) === 1) outsideScopes(() => setImmediate(uncork));
}

function uncork(): void {
  const streams = corked;
  corked = [];
  for (const stream of streams) stream.uncork();
}
