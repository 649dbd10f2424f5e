// The dead letter of a stuck saga is repeated in the archive, for subscribers. They read every sequence of their stream to
// prove that they missed nothing, and that of the dead letters has gaps by design.
import type { DeadLetter } from "../../core/protocol.js";
import type { Bus } from "../../transport/bus.js";
import { type Stored, store } from "../../transport/jetstream/api.js";
import { readMessage } from "../../transport/jetstream/checked-reads.js";
import { readStream } from "../../transport/jetstream/read-stream.js";
import { streamName } from "../namespace.js";
import { packTagged, unpackTagged } from "./amendments.js";

export function storeStuck(bus: Bus, letter: DeadLetter): Promise<number> {
  return store(bus, bus.subjects.stuck(), packTagged("stuck", letter));
}

/** Yields those stored so far, oldest first. A damaged replica may pass over some. */
export async function* readStuck(bus: Bus, signal: AbortSignal): AsyncGenerator<DeadLetter> {
  const [stream, subject] = [streamName(bus, "archive"), bus.subjects.stuck()];
  const last = await readMessage(bus, stream, { last_by_subj: subject });
  for await (const chunk of readStream(bus, stream, { to: last?.seq ?? 0, subject, signal })) {
    yield* chunk.flatMap((stored) => unpackStuck(bus, stored) ?? []);
  }
}

export function unpackStuck(bus: Bus, { data }: Stored): DeadLetter | undefined {
  return unpackTagged(bus, "stuck", data);
}
