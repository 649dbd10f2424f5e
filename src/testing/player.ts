import type { SagaDefinition } from "../core/definition.js";
import type { Entrant } from "./check.js";
import { Oracle } from "./oracle.js";
import type { SimulatedSaga } from "./simulated-saga.js";

/** Whom a line of the story or a fault is about. */
export interface Subject {
  readonly id: string;
  /** What stands before the names of its places: nothing, "rival's ", or for a saga from an outbox "refund's ". */
  readonly prefix: string;
}

/** One saga of a schedule. */
export class Player implements Subject {
  readonly oracle = new Oracle();

  constructor(
    readonly id: string,
    readonly prefix: string,
    readonly saga: SimulatedSaga,
    readonly entrant: Entrant,
  ) {}

  get definition(): SagaDefinition {
    return this.saga.definition as SagaDefinition;
  }
}
