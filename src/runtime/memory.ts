// An engine's memory, shared out in bytes. Those of sagas are split evenly among the namespace's partitions, whoever
// owns them, so that one engine can always take them all.
import { parseArgs } from "node:util";
import { getHeapStatistics } from "node:v8";

const mebibyte = 1024 * 1024;
/** The code and the libraries of an engine that has no saga, and the room that V8 needs to promote young objects. */
const baseBytes = 80 * mebibyte;

export function budgetFor(usableBytes: number) {
  return {
    /** Journals, and what is reserved for their sagas' deliveries. Past this, starts are refused. */
    admitted: 0.5 * usableBytes,
    /** The same. Past this, what the accepted sagas grow by goes to the scratch file. */
    stored: 0.55 * usableBytes,
    /** The decoded state of sagas that have an actor. Past this, messages wait for their turn. */
    awake: 0.15 * usableBytes,
    /** Commands and replies that wait. Past this, they go to the scratch file. */
    parked: 0.04 * usableBytes,
    /** Requests that have no answer yet. */
    requests: 0.05 * usableBytes,
    /** Requests that wait for their saga. */
    waits: Math.min(0.05 * usableBytes, 64 * mebibyte),
  };
}

/** V8 reports only a limit that includes its young generation, where nothing can stay: up to 192 MiB, by its version. */
function oldSpaceBytes(): number {
  const flags = [...(process.env.NODE_OPTIONS?.split(" ") ?? []), ...process.execArgv];
  const { values } = parseArgs({
    args: flags.map((flag) => flag.replaceAll("_", "-")),
    options: { "max-old-space-size": { type: "string" } },
    strict: false,
  });
  const limit = getHeapStatistics().heap_size_limit;
  const given = Number(values["max-old-space-size"]) * mebibyte;
  return given >= mebibyte ? Math.min(given, limit) : limit - Math.min(192 * mebibyte, limit / 8);
}

export const memoryBudget = budgetFor(Math.max(oldSpaceBytes() - baseBytes, 16 * mebibyte));
