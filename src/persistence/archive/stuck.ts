// The dead letter of a stuck saga is repeated in the archive, for subscribers. They read every sequence of their stream to
// prove that they missed nothing, and that of the dead letters has gaps by design.
import type { DeadLetter } from "../../core/protocol.js";
import type { Bus } from "../../transport/bus.js";
import { type Stored, store } from "../../transport/jetstream/api.js";
import { packTagged, unpackTagged } from "./amendments.js";

export function storeStuck(bus: Bus, letter: DeadLetter): Promise<number> {
  return store(bus, bus.subjects.stuck(), packTagged("stuck", letter));
}

export function unpackStuck(bus: Bus, { data }: Stored): DeadLetter | undefined {
  return unpackTagged(bus, "stuck", data);
}
