import type { Row } from "../barrier/row.js";

/** One command's rows, in two generations, so that forgetting the oldest is one assignment. */
export class Shelf {
  young = new Map<string, Row>();
  old = new Map<string, Row>();
  readonly endedAt = new Map<string, number>();
  /** The keys whose asynchronous handler is at work. */
  readonly busy = new Map<string, Promise<unknown>>();

  get(key: string): Row | undefined {
    return this.young.get(key) ?? this.old.get(key);
  }

  *rows(): Generator<Row> {
    for (const row of this.old.values()) if (!this.young.has(row.key)) yield row;
    yield* this.young.values();
  }

  delete(key: string): void {
    for (const map of [this.young, this.old, this.endedAt]) map.delete(key);
  }
}

export class Shelves {
  readonly byCommand = new Map<string, Shelf>();
  /** Rows from before this time may be gone: with an earlier process, or to make room. */
  wholeSince = Date.now();

  of(command: string): Shelf {
    let shelf = this.byCommand.get(command);
    if (!shelf) {
      shelf = new Shelf();
      this.byCommand.set(command, shelf);
    }
    return shelf;
  }
}
