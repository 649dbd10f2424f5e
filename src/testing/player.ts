import type { SagaDefinition } from "../core/definition.js";
import type { Entrant } from "./check.js";
import type { SimulatedSaga } from "./simulated-saga.js";
import type { Witness } from "./witness.js";

/** One saga of a schedule. */
export interface Player {
  readonly saga: SimulatedSaga;
  readonly definition: SagaDefinition;
  readonly entrant: Entrant;
  readonly witness: Witness;
  /** What stands before the names of its places: nothing, or "rival's ". */
  readonly prefix: string;
}
