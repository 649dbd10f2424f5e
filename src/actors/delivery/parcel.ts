import { minSpillBytes, Spill } from "../../persistence/scratch.js";
import { memoryBudget } from "../../runtime/memory.js";
import { asBuffer } from "../../transport/jetstream/api.js";

let parkedBytes = 0;

/** An encoded payload that has to wait: in memory while the budget lasts, and then in the scratch file. */
export class Parcel {
  readonly #text: string = "";
  #countedBytes: number;
  readonly #spill: Spill | undefined;

  constructor(bytes: Uint8Array) {
    const text = asBuffer(bytes).toString("latin1");
    const over = text.length >= minSpillBytes && parkedBytes + text.length > memoryBudget.parked;
    const spill = over ? new Spill() : undefined;
    if (spill?.append(text)) this.#spill = spill;
    else this.#text = text;
    this.#countedBytes = this.#text.length;
    parkedBytes += this.#countedBytes;
  }

  read(): Buffer {
    return Buffer.from(this.#spill?.read() ?? this.#text, "latin1");
  }

  /** It can still be read: a message that is refused while the broker is full stays in its saga's mailbox. */
  release(): void {
    parkedBytes -= this.#countedBytes;
    this.#countedBytes = 0;
  }
}
