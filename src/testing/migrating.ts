// Plays the operator who migrates a saga, at any moment of a schedule.

import type { SagaDefinition } from "../core/definition.js";
import { SkaldError } from "../core/errors.js";
import { sharedSchemas } from "../core/migration-data.js";
import type { SimulatedSaga } from "./simulated-saga.js";

/** Returns the reason if the saga stays under its old version. */
export async function tryMigration(saga: SimulatedSaga, to: SagaDefinition): Promise<string | undefined> {
  const from = saga.definition as SagaDefinition;
  try {
    saga.definition = to;
    await saga.feed({ type: "migrate", from, to, shared: sharedSchemas(from, to) });
    return undefined;
  } catch (error) {
    saga.definition = from;
    if (error instanceof SkaldError) return error.message;
    throw error;
  }
}
