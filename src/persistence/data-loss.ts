import type { LogPosition } from "../core/protocol.js";
import { StorageFault } from "../transport/jetstream/api.js";

/** Something that was acknowledged is in no copy that can be read. Its partition is held until a person releases it. */
export class DataLoss extends StorageFault {
  /** The lost positions, where it was a witness that showed the loss and not the streams themselves. */
  readonly positions: readonly LogPosition[];

  constructor(message: string, positions: readonly LogPosition[] = []) {
    super(message);
    this.positions = positions;
  }
}
