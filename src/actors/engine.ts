import { defaultLimits } from "../core/decision.js";
import type { SagaDefinition } from "../core/definition.js";
import { type Duration, toPositiveMs } from "../core/duration.js";
import { SkaldError } from "../core/errors.js";
import { checkOptions, type OptionNames } from "../core/options.js";
import type { Schedule } from "../core/schedule.js";
import { recordDeploy } from "../persistence/catalog.js";
import { CommitRounds } from "../persistence/log/commit-rounds.js";
import type { Namespace } from "../persistence/namespace.js";
import { PositionFiles } from "../persistence/position-files.js";
import { applyRetention, type NamespaceOptions, provision } from "../persistence/provision.js";
import type { ActorReport } from "../runtime/worker.js";
import { announce } from "../telemetry/discovery.js";
import type { Monitor } from "../telemetry/monitor.js";
import type { Tally } from "../telemetry/tally.js";
import type { Bus } from "../transport/bus.js";
import { retryWhileUnavailable } from "../transport/jetstream/api.js";
import { processId } from "../transport/survey.js";
import { engineTree } from "./actor-tree.js";
import { Gateway } from "./cluster/gateway.js";
import { Outages } from "./cluster/outages.js";
import { Ownership } from "./cluster/ownership.js";
import type { EngineContext, Observer } from "./context.js";
import { Definitions } from "./definitions.js";
import { CommandBatches } from "./delivery/command-batches.js";
import { SendQueues } from "./delivery/send-queue.js";
import { requireFitsLiveSagas, requireNoOlderEngine } from "./deploy-checks.js";
import { commandsOf, FlowControl } from "./flow/flow-control.js";
import { traceSagas, watchEngine } from "./monitoring.js";
import { checkSchedules, Scheduler } from "./schedules/scheduler.js";
import { answerSurveys } from "./surveys.js";

export interface EngineOptions {
  /** Every version that live sagas may need. */
  readonly sagas: readonly SagaDefinition[];
  /** Each starts one of those sagas at its ticks. */
  readonly schedules?: readonly Schedule[];
  /** For compensable steps, checks and pivots that set no `timeout`. Default 2 minutes. */
  readonly stepTimeout?: Duration;
  /** For retryable steps, undos and settles that set no `retryFor`. Default 24 hours. */
  readonly retryFor?: Duration;
  /** How long an ended saga keeps its id and its history. It applies to the whole namespace. Default 7 days. */
  readonly retention?: Duration;
  /** Lets `retention` be shorter than the namespace has, which deletes older ended sagas at once. */
  readonly shortenRetention?: boolean;
  /** How long a saga may go without progress before it counts as stalled. Default 5 minutes. */
  readonly warnAfter?: Duration;
  /** Fixed when the namespace is made. Default 8. */
  readonly partitions?: number;
  /** For the streams of a new namespace. Default 3 on a cluster, otherwise 1. */
  readonly replicas?: number;
  /** How many commands this engine has in flight to each participant. Default 256. */
  readonly maxInFlight?: number;
  /** Where it keeps how far its logs have come, by which it notices a restore of the broker. Default `.skald/app`. */
  readonly dataDir?: string;
  /** Where its metrics and its readiness show. One monitor watches one engine at a time. */
  readonly monitor?: Monitor;
  /** Ends a start that is still waiting for the broker. */
  readonly signal?: AbortSignal;
}

const engineOptions: OptionNames<EngineOptions> = {
  sagas: true,
  schedules: true,
  stepTimeout: true,
  retryFor: true,
  retention: true,
  shortenRetention: "boolean",
  warnAfter: true,
  partitions: true,
  replicas: true,
  maxInFlight: true,
  dataDir: true,
  monitor: true,
  signal: true,
};

export const defaultWarnAfterMs = 5 * 60_000;

/** Starts an engine, and resolves once it serves its share of the partitions. It waits out a broker that is not ready. */
export async function startEngine(bus: Bus, options: EngineOptions): Promise<Engine> {
  checkOptions("startEngine()", options, engineOptions);
  const { stepTimeout = defaultLimits.stepTimeoutMs, retryFor = defaultLimits.retryForMs, retention } = options;
  const { warnAfter = defaultWarnAfterMs, dataDir = ".skald/app", signal = new AbortController().signal } = options;
  const limits = {
    stepTimeoutMs: toPositiveMs(stepTimeout, "the step timeout"),
    retryForMs: toPositiveMs(retryFor, "retryFor"),
  };
  const warnAfterMs = toPositiveMs(warnAfter, "warnAfter");
  const maxInFlight = count(options.maxInFlight, "maxInFlight", 1_000_000) ?? 256;
  const definitions = new Definitions(options.sagas, limits);
  const schedules = checkSchedules(options.schedules ?? [], definitions);
  const commands = commandsOf(definitions.all);
  const retentionMs = retention === undefined ? undefined : toPositiveMs(retention, "the retention");
  if (retentionMs !== undefined && retentionMs < 1000)
    throw new SkaldError("invalid", "the retention must be at least 1s");
  if (typeof dataDir !== "string" || dataDir === "") throw new SkaldError("invalid", "dataDir must be a folder's path");
  const partitions = count(options.partitions, "partitions", 256);
  const replicas = count(options.replicas, "replicas", 5);
  options.monitor?.require("the engine", bus, () => "is waiting for JetStream");
  const namespace = await prepare(
    bus,
    definitions,
    { partitions, replicas, retentionMs, shortenRetention: options.shortenRetention },
    signal,
  );
  const id = processId();
  const observers: Observer[] = [traceSagas(bus)];
  const outages = new Outages(bus);
  const flow = new FlowControl({ bus, id, namespace, outages }, definitions.all, commands);
  const engine = new Engine({
    id,
    bus,
    namespace,
    limits,
    warnAfterMs,
    definitions,
    schedules,
    sendQueues: new SendQueues(bus, flow, maxInFlight),
    batches: new CommandBatches(bus),
    flow,
    positionFiles: new PositionFiles(bus, namespace.id, dataDir),
    rounds: new CommitRounds(bus),
    outages,
    observers,
  });
  if (options.monitor) observers.push(watchEngine(options.monitor, engine));
  try {
    await engine.ownership.listen(signal);
    await awaitJetStream(bus, signal, () => applyRetention(bus, namespace));
    await awaitJetStream(bus, signal, () => recordDeploy(bus, definitions.all));
    await awaitJetStream(bus, signal, () => flow.prepare());
    await engine.ownership.start(signal);
    await engine.scheduler.start(signal);
    await bus.flush();
  } catch (error) {
    await engine.stop();
    throw error;
  }
  return engine;
}

function count(value: number | undefined, label: string, max: number): number | undefined {
  if (value === undefined || (Number.isInteger(value) && value >= 1 && value <= max)) return value;
  throw new SkaldError("invalid", `${label} must be a whole number from 1 to ${max}`);
}

function prepare(
  bus: Bus,
  definitions: Definitions,
  options: NamespaceOptions,
  signal: AbortSignal,
): Promise<Namespace> {
  return awaitJetStream(bus, signal, async () => {
    if (bus.closed) throw new Error("the connection to NATS was closed");
    const namespace = await provision(bus, { ...options, beforeUpgrade: () => requireNoOlderEngine(bus) });
    await requireFitsLiveSagas(bus, namespace, definitions.labels);
    return namespace;
  });
}

function awaitJetStream<T>(bus: Bus, signal: AbortSignal, attempt: () => Promise<T>): Promise<T> {
  let reported = "";
  return retryWhileUnavailable(signal, attempt, ({ message }) => {
    if (message !== reported) bus.logger.warn({ error: message }, "waiting for JetStream");
    reported = message;
  });
}

/** A running engine. Any number of them share a namespace. */
export class Engine {
  /** @internal */
  readonly context: EngineContext;
  /** @internal */
  readonly ownership: Ownership;
  /** @internal */
  readonly scheduler: Scheduler;
  readonly #gateway: Gateway;
  readonly #lifetime = new AbortController();
  #stopped: Promise<void> | undefined;

  /** @internal */
  constructor(context: EngineContext) {
    this.context = context;
    this.ownership = new Ownership(context);
    this.scheduler = new Scheduler(context, this.ownership.membership);
    this.#gateway = new Gateway(context, this.ownership);
    const stopAnswering = answerSurveys(context, this.ownership, () => this.report());
    this.#lifetime.signal.addEventListener("abort", stopAnswering);
    const service = { name: `${context.bus.subjects.namespace}-engine`, processId: this.id, endpoints: this.tallies };
    announce(context.bus, { role: "engine", ...service }, this.#lifetime.signal);
  }

  get id(): string {
    return this.context.id;
  }

  /** Whether it is connected and serves every partition that is its to serve. */
  get ready(): boolean {
    return this.ownership.ready;
  }

  /** @internal */
  get stopping(): boolean {
    return this.#lifetime.signal.aborted;
  }

  /** @internal */
  get tallies(): readonly Tally[] {
    return this.#gateway.tallies;
  }

  /** The live supervision tree. */
  report(): ActorReport {
    return engineTree(this.context, this.ownership, this.#gateway.openRequests);
  }

  /** Hands the partitions to the other engines. It leaves the connection open, and causes no undo or dead letter. */
  stop(): Promise<void> {
    this.#stopped ??= (async () => {
      this.#lifetime.abort();
      this.scheduler.stop();
      await this.#gateway.stopListening();
      await this.ownership.stop();
      await this.#gateway.finish();
      await this.context.flow.stop();
      this.context.batches.stop();
      this.context.outages.stop();
    })();
    return this.#stopped;
  }
}
