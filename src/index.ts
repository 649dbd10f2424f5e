export { type Engine, type EngineOptions, startEngine } from "./actors/engine.js";
export type { App, AppContext, AppFactory } from "./app.js";
export { event } from "./choreography/declare-event.js";
export type { EventInfo, EventType } from "./choreography/event-type.js";
export type { EndedContext, EventContext, EventHandler, StuckContext } from "./choreography/handlers.js";
export type { Outgoing } from "./choreography/outgoing.js";
export type { Outbox } from "./choreography/registry.js";
export {
  type Client,
  type ClientOptions,
  createClient,
  type Handle,
  type StartOptions,
  type WaitOptions,
} from "./client/client.js";
export { saga } from "./core/builder.js";
export type { Builder } from "./core/builder-types.js";
export type { CauseCode } from "./core/causes.js";
export { type Command, type Contract, contract } from "./core/contract.js";
export { isSaga, type SagaDefinition, type StepContext } from "./core/definition.js";
export type { Duration } from "./core/duration.js";
export type { Erasure, ErasureReport, Remnant } from "./core/erasure.js";
export { type ErrorCode, SkaldError } from "./core/errors.js";
export type { Instant } from "./core/instant.js";
export type { AnswerOf, Signal, StepMark } from "./core/marks.js";
export type { Payload } from "./core/payload.js";
export type {
  Answer,
  AnswerFields,
  CommandMessage,
  DeadLetter,
  EngineFailureCode,
  Failure,
  HistoryLine,
  Receipt,
  Reply,
  Status,
} from "./core/protocol.js";
export type { ReasonCode } from "./core/reasons.js";
export { type Schedule, type ScheduleOptions, schedule, type Tick } from "./core/schedule.js";
export type { Parsed, Schema, Sent } from "./core/schema.js";
export { type Audit, type AuditOptions, audit } from "./operator/audit/audit.js";
export type { Finding, FindingKind } from "./operator/audit/findings.js";
export { type MigratedSaga, type MigrateOptions, type Migration, migrateSagas } from "./operator/migrate.js";
export type { Checkpoint, HandleOptions } from "./participants/barrier/barrier.js";
export type { CompleteOptions, Completion } from "./participants/barrier/completion.js";
export type { AttemptContext, Handler, Handlers, VerdictFor } from "./participants/handlers.js";
export {
  type Implementation,
  implement,
  isParticipant,
  type Participant,
  type Subscriber,
  subscriber,
} from "./participants/implement.js";
export { type ParticipantOptions, type RunningParticipants, startParticipants } from "./participants/start.js";
export { type MemoryOptions, memory } from "./participants/stores/memory.js";
export { postgres } from "./participants/stores/postgres.js";
export type { PostgresAdapter, PostgresOptions } from "./participants/stores/postgres-adapter.js";
export { postgresStore } from "./participants/stores/postgres-driver.js";
export { type SqliteHandle, sqlite } from "./participants/stores/sqlite.js";
export type { Store, StoreOptions, TransactionOptions } from "./participants/stores/store.js";
export type { Guard } from "./participants/stores/transaction-guard.js";
export type { Monitor } from "./telemetry/monitor.js";
export { type MonitorOptions, startMonitor } from "./telemetry/start-monitor.js";
export type { Bus } from "./transport/bus.js";
export { type ConnectOptions, connect } from "./transport/connect.js";
