import type { SagaDefinition } from "../core/definition.js";
import type { Entrant } from "./check.js";
import type { SimulatedSaga } from "./simulated-saga.js";
import type { Witness } from "./witness.js";

/** Whom a line of the story or a fault is about. */
export interface Subject {
  readonly id: string;
  /** What stands before the names of its places: nothing, "rival's ", or for a saga from an outbox "refund's ". */
  readonly prefix: string;
}

/** One saga of a schedule. */
export interface Player extends Subject {
  readonly saga: SimulatedSaga;
  readonly definition: SagaDefinition;
  readonly entrant: Entrant;
  readonly witness: Witness;
}
