import type { Limits } from "../core/decision.js";
import type { SagaEvent } from "../core/events.js";
import type { Schedule } from "../core/schedule.js";
import type { SagaState } from "../core/state.js";
import type { CommitRounds } from "../persistence/log/commit-rounds.js";
import type { StoredSaga } from "../persistence/log/records.js";
import type { Namespace } from "../persistence/namespace.js";
import type { PositionFiles } from "../persistence/position-files.js";
import type { Bus } from "../transport/bus.js";
import type { Outages } from "./cluster/outages.js";
import type { Definitions } from "./definitions.js";
import type { CommandBatches } from "./delivery/command-batches.js";
import type { SendQueues } from "./delivery/send-queue.js";
import type { FlowControl } from "./flow/flow-control.js";

/** Hears of each decision once it is durable. It must be quick, and must not change what it is given. */
export type Observer = (state: SagaState, events: readonly SagaEvent[], stored: Pick<StoredSaga, "journal">) => void;

/** What the partitions of one engine share. */
export interface EngineContext {
  readonly id: string;
  readonly bus: Bus;
  readonly namespace: Namespace;
  readonly limits: Limits;
  readonly warnAfterMs: number;
  readonly definitions: Definitions;
  readonly schedules: readonly Schedule[];
  readonly positionFiles: PositionFiles;
  readonly rounds: CommitRounds;
  readonly sendQueues: SendQueues;
  readonly batches: CommandBatches;
  readonly outages: Outages;
  readonly flow: FlowControl;
  readonly observers: readonly Observer[];
}
