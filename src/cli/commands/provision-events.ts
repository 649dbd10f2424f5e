import type { Command } from "commander";
import { SkaldError } from "../../core/errors.js";
import { retry } from "../../runtime/retry.js";
import { type ConnectionFlags, withBus, withConnection } from "../connection.js";
import { integer } from "../options.js";

interface Flags extends ConnectionFlags {
  readonly replicas?: number;
  readonly maxEventBytes?: number;
}

/** Longer than a new cluster takes to elect its leader. */
const patienceMs = 30_000;

export function registerProvisionEvents(program: Command): void {
  withConnection(
    program
      .command("provision-events")
      .description("make the streams of events, for participants whose NATS user may not")
      .option("--replicas <count>", "copies of each new stream (default 3 on a cluster, otherwise 1)", integer(1))
      .option("--max-event-bytes <bytes>", "the size of a new stream of events", integer(1)),
  ).action(provisionEvents);
}

async function provisionEvents({ replicas, maxEventBytes, ...flags }: Flags): Promise<void> {
  const { ensureEventStreams } = await import("../../choreography/streams/streams.js");
  const mayRepeat = (error: unknown): boolean => error instanceof SkaldError && error.retryable;
  await withBus(flags, async (bus) => {
    await retry(() => ensureEventStreams(bus, { replicas, maxEventBytes }), { mayRepeat, forMs: patienceMs });
    console.log(`The streams of events are ready in namespace ${bus.subjects.namespace}.`);
  });
}
