// An engine's supervision tree, whole or down to one saga.
import { partitionOf } from "../persistence/namespace.js";
import type { ActorReport } from "../runtime/worker.js";
import { answerSurvey } from "../transport/survey.js";
import type { Ownership } from "./cluster/ownership.js";
import type { EngineContext } from "./context.js";

/** The answer to the survey `actor`, which asks with a saga's `key`. Only the owner of its partition answers. */
export interface SagaActorReport {
  /** From the engine down to the saga's actor, or to its supervisor if it has none. */
  readonly tree: ActorReport;
  readonly awake: boolean;
}

export function engineTree({ id }: EngineContext, { owned }: Ownership, openRequests: number): ActorReport {
  const children = [...owned].sort(([a], [b]) => a - b).flatMap(([, { partition }]) => partition?.report() ?? []);
  return { name: `engine ${id}`, counts: { openRequests }, children };
}

/** Returns a function that ends the answering. */
export function answerActorSurvey({ bus, id, namespace }: EngineContext, { owned }: Ownership): () => void {
  return answerSurvey(bus, "actor", ({ key }): SagaActorReport | undefined => {
    const partition = owned.get(partitionOf(String(key), namespace.partitions))?.partition;
    if (!partition) return undefined;
    const tree = { name: `engine ${id}`, children: [partition.report(String(key))] };
    return { tree, awake: partition.sagas.isActive(String(key)) };
  });
}
