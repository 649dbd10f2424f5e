import { shareAcrossCopies } from "../core/copies.js";

/** What is stored cannot be used as it is. Trying again will not help: a person must look. */
export class StorageFault extends Error {
  static {
    shareAcrossCopies(StorageFault, "StorageFault");
  }

  override readonly name = "StorageFault";
}
