import type { MaybePromise } from "../../runtime/maybe-promise.js";
import type { KeyCounts, Keys } from "../../transport/keys.js";
import type { Connection } from "./driver.js";

/** A store's keys. Its database is marked with the key in use, so that a process which lacks it writes nothing. */
export interface StoreCipher {
  readonly keys: Keys;
  /** The keys of the connection that serves it come after the store's own options, and before the variables. */
  adopt(keys: Keys): void;
  /** Refuses keys that do not go with the database, in a transaction that is open. Gives the ids that are marked. */
  requireFit(connection: Pick<Connection<unknown>, "all">): MaybePromise<string[]>;
  /** Reads all of Skald's tables. */
  count(): Promise<KeyCounts>;
}
