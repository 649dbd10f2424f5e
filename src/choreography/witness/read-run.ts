import { SkaldError } from "../../core/errors.js";
import type { Bus } from "../../transport/bus.js";
import { fetchFromLeader, type StoredMessage } from "../../transport/jetstream/api.js";
import { readStream } from "../../transport/jetstream/read-stream.js";
import type { StreamInfo } from "../../transport/jetstream/streams.js";

/** Up to this many are cheaper to ask for one by one than through a consumer. */
const fewMessages = 8;
/** The cluster picks a reader's replica at random. */
const triesOnCluster = 6;

/** Reads messages from `from` on, with no gap, and perhaps not as far as `to`. Empty if no replica gives the first. */
export async function readRun(bus: Bus, { config }: StreamInfo, from: number, to: number): Promise<StoredMessage[]> {
  const fromLeader = async (count: number): Promise<StoredMessage[]> =>
    runOf(
      await Promise.all(Array.from({ length: count }, (_, n) => fetchFromLeader(bus, config.name, { seq: from + n }))),
    );
  const fromAnyReplica = async (): Promise<StoredMessage[]> => {
    try {
      for await (const chunk of readStream(bus, config.name, { from, to })) return runOf(chunk);
    } catch (error) {
      if (!(error instanceof SkaldError && error.retryable)) throw error;
    }
    return [];
  };
  const runOf = (found: readonly (StoredMessage | undefined)[]): StoredMessage[] => {
    const end = found.findIndex((message, n) => message?.seq !== from + n);
    return found.slice(0, end < 0 ? undefined : end) as StoredMessage[];
  };

  let run = to - from < fewMessages ? [] : await fromAnyReplica();
  if (run.length === 0) run = await fromLeader(Math.min(fewMessages, to - from + 1));
  for (let tries = config.num_replicas > 1 ? triesOnCluster : 0; run.length === 0 && tries > 0; tries--) {
    run = await fromAnyReplica();
  }
  return run;
}
