import { randomUUID } from "node:crypto";
import { isDeepStrictEqual } from "node:util";
import type { Bus } from "../../transport/bus.js";
import type { Flow, Progress } from "../flow.js";
import type { EventRegistry } from "../registry.js";
import { findFlow, storeFlow } from "../streams/flows.js";
import { Notes } from "./notes.js";
import type { StreamPosition } from "./position.js";

const maxSubscriptions = 10_000;

/**
 * Keeps a participant's flow in its stream, with how far each subscription has verified. Nothing beyond that is trimmed,
 * and publishers keep their copies of it. The flow is also the broker's memory of the database, should that go back.
 */
export class ProgressBoard {
  readonly positions: Notes<StreamPosition>;
  readonly #bus: Bus;
  readonly #registry: EventRegistry;
  readonly #ids: Notes<string>;
  #database = "";
  #stored: Flow | undefined;

  constructor(bus: Bus, registry: EventRegistry) {
    const scope = { source: registry.name, namespace: bus.subjects.namespace };
    this.#bus = bus;
    this.#registry = registry;
    this.positions = new Notes(registry.store.events.witness, scope, "position");
    this.#ids = new Notes(registry.store.events.witness, scope, "database");
  }

  /** What was announced from this database. Call it before the positions are read, so that it is not newer than they. */
  async read(): Promise<Progress[]> {
    while (!this.#database) {
      const note = (await this.#ids.find("id")) ?? (await this.#ids.swap({ id: "id", revision: 0 }, randomUUID()));
      this.#database = note?.value ?? "";
    }
    this.#stored = await findFlow(this.#bus, this.#registry.name);
    return this.#stored?.progress?.filter(({ database }) => database === this.#database) ?? [];
  }

  async announce(): Promise<void> {
    const own = (await this.positions.after("", maxSubscriptions)).map(({ id, revision, value }): Progress => {
      const { streamId, seq, lostAt = 0 } = value;
      return { topic: id, database: this.#database, revision, streamId, seq, lostAt };
    });
    // Two processes may divide a participant's subscriptions, each with a database of its own.
    const others = this.#stored?.progress?.filter(({ topic }) => !own.some((each) => each.topic === topic)) ?? [];
    const flow = JSON.parse(JSON.stringify({ ...this.#registry.flow, progress: [...own, ...others] }));
    if (!isDeepStrictEqual(flow, this.#stored)) await storeFlow(this.#bus, flow);
  }
}
