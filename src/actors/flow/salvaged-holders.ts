import { salvageLog } from "../../persistence/log/reader.js";
import type { Bus } from "../../transport/bus.js";
import type { TicketsAnswer } from "../../transport/requests.js";
import { KeyHolders } from "./key-holders.js";

/** Answers for a held partition. A release goes on with what the log has left, so these are the sagas that would keep their keys. */
export class SalvagedHolders {
  readonly #bus: Bus;
  readonly #partition: number;
  #read: Promise<KeyHolders> | undefined;

  constructor(bus: Bus, partition: number) {
    this.#bus = bus;
    this.#partition = partition;
  }

  async answer(lines: readonly string[]): Promise<TicketsAnswer> {
    this.#read ??= salvageLog(this.#bus, this.#partition)
      .then(({ entries }) => new KeyHolders().read(entries.values()))
      .catch((error) => {
        this.#read = undefined;
        throw error;
      });
    return { holders: (await this.#read).of(lines) };
  }
}
