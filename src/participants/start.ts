import { setMaxListeners } from "node:events";
import { start as startActors, stop as stopActors } from "nact";
import { defaultMaxHops } from "../choreography/event-type.js";
import { type EventReport, EventService } from "../choreography/service.js";
import { answerEventSurveys } from "../choreography/survey.js";
import { type Duration, toMs, toPositiveMs } from "../core/duration.js";
import { SkaldError } from "../core/errors.js";
import { checkOptions, type OptionNames } from "../core/options.js";
import type { ActorReport } from "../runtime/worker.js";
import { announce } from "../telemetry/discovery.js";
import type { Monitor } from "../telemetry/monitor.js";
import type { Bus } from "../transport/bus.js";
import { ParticipantActor } from "./actor.js";
import { keepPruning } from "./barrier/pruning.js";
import { answerErasures } from "./erasure.js";
import { isParticipant, type Participant, serving } from "./implement.js";
import { requireClearNamespace } from "./namespace-keys.js";
import { StoreOpening } from "./opening.js";
import { admitReplicas } from "./replicas.js";
import { answerParticipantSurveys } from "./survey.js";

export interface ParticipantOptions {
  /** How many commands each participant holds at once. Past that it asks for a retry. Default 1024. */
  readonly maxInFlight?: number;
  /** How long to wait for a handler before asking for a retry and freeing its slot. Default 1 min. */
  readonly handlerTimeout?: Duration;
  /** How long a barrier row is kept after the engine confirms that its saga has ended. Default 30 days. */
  readonly keepRowsFor?: Duration;
  /** Whether such a row keeps its payloads meanwhile, for a saga that a restore brings back to life. Default false. */
  readonly keepPayloads?: boolean;
  /** The average pause between passes of pruning. Default 10 min. */
  readonly pruneEvery?: Duration;
  /** How long an event that every subscriber has handled stays in its stream, for timelines. Default 7 days. */
  readonly keepEventsFor?: Duration;
  /** The size of the stream of events, if this start makes it. Default 1 GiB, or less where that does not fit. */
  readonly maxEventBytes?: number;
  /** How many events may lead up to one that is still handled. Default 16. */
  readonly maxHops?: number;
  /** For the streams of events that this start makes. Default 3 on a cluster, otherwise 1. */
  readonly replicas?: number;
  /** Where their metrics and their readiness show. */
  readonly monitor?: Monitor;
}

const participantOptions: OptionNames<ParticipantOptions> = {
  maxInFlight: true,
  handlerTimeout: true,
  keepRowsFor: true,
  keepPayloads: "boolean",
  pruneEvery: true,
  keepEventsFor: true,
  maxEventBytes: true,
  maxHops: true,
  replicas: true,
  monitor: true,
};

export interface RunningParticipants {
  /** Takes no more commands, and resolves once those already taken are answered. Closes neither bus nor stores. */
  stop(): Promise<void>;
  report(): ActorReport[];
}

/** Serves participants on their queue groups. Resolves once the broker, if it is there, has their subscriptions. */
export async function startParticipants(
  bus: Bus,
  participants: readonly Participant[],
  options: ParticipantOptions = {},
): Promise<RunningParticipants> {
  checkOptions("startParticipants()", options, participantOptions);
  const { maxInFlight = 1024, handlerTimeout = "1m", keepRowsFor = "30d", pruneEvery = "10m", monitor } = options;
  const { keepPayloads, keepEventsFor = "7d", maxEventBytes, maxHops = defaultMaxHops, replicas } = options;
  checkParticipants(participants);
  for (const [name, count = 1] of Object.entries({ maxInFlight, maxEventBytes, maxHops, replicas })) {
    if (!Number.isSafeInteger(count) || count < 1)
      throw new SkaldError("invalid", `${name} must be a whole number from 1`);
  }
  const limits = { maxInFlight, handlerTimeoutMs: toPositiveMs(handlerTimeout, "handlerTimeout") };
  const keepMs = toMs(keepRowsFor, "keepRowsFor");
  const everyMs = toPositiveMs(pruneEvery, "pruneEvery");
  const keeping = { keepRowsMs: keepMs, keepEventsMs: toMs(keepEventsFor, "keepEventsFor"), pruneEveryMs: everyMs };
  const settings = { ...limits, ...keeping, maxEventBytes, maxHops, replicas, monitor };
  const services = new Map(participants.map((each) => [each, new EventService(bus, each[serving].registry, settings)]));
  const openings = new Map(participants.map((each) => [each, new StoreOpening(each, bus.logger)]));
  for (const { store } of participants) store.cipher?.adopt(bus.keys);
  const storesPayloads = [...services].some(([{ store }, { usesStreams }]) => store.ledger.durable || usesStreams);
  if (storesPayloads) await requireClearNamespace(bus);
  await Promise.all([...openings.values()].map((opening) => opening.begin()));
  await Promise.all([...services.values()].map((service) => service.prepare()));
  const admitted = await admitReplicas(bus, participants);

  const system = startActors();
  const stopping = new AbortController();
  // Each participant listens for it, and Node warns of a leak from the eleventh listener.
  setMaxListeners(0, stopping.signal);
  const served = new Map<Participant, { actor: ParticipantActor; service: EventService | undefined }>();
  const endings: Promise<unknown>[] = [];
  const withdraw = (participant: Participant): void => {
    const { actor, service } = served.get(participant) ?? {};
    admitted.get(participant)?.stop();
    if (served.delete(participant)) endings.push(Promise.all([actor?.stop(), service?.stop()]));
  };
  for (const [participant, replica] of admitted) {
    const actor = new ParticipantActor(system, bus, participant, replica, limits, monitor);
    served.set(participant, { actor, service: services.get(participant) });
    const pruning = new AbortController();
    stopping.signal.addEventListener("abort", () => pruning.abort());
    endings.push(
      keepPruning(bus, participant, everyMs, {
        keepMs,
        keepPayloads,
        leaves: replica.isOthers,
        signal: pruning.signal,
      }),
    );
    announce(bus, actor.meter.service, stopping.signal);
    void replica.refused.then(({ message }) => {
      bus.logger.error({ participant: participant.name, error: message }, "this replica has stopped serving");
      // Its rows may be the only record of effects that the other replica has fenced, and whose sagas have ended.
      pruning.abort();
      withdraw(participant);
    });
  }
  const report = (): ActorReport[] => {
    const parts = [...served.values()];
    return [
      ...parts.map(({ actor }) => actor.report()),
      ...parts.flatMap(({ service }) => (service?.usesStreams ? service.report() : [])),
    ];
  };
  stopping.signal.addEventListener(
    "abort",
    answerParticipantSurveys(bus, () => [...served.keys()], report, keepMs),
  );
  stopping.signal.addEventListener("abort", answerErasures(bus, served));
  const registries = participants.map((each) => each[serving].registry);
  const health = (): EventReport[] => [...served.values()].flatMap(({ service }) => service?.health() ?? []);
  stopping.signal.addEventListener("abort", answerEventSurveys(bus, registries, health));
  for (const opening of openings.values()) void opening.persist(stopping.signal);
  // An event that is handled in the wrong database is acknowledged all the same.
  for (const [participant, replica] of admitted) replica.whenAdmitted(() => served.get(participant)?.service?.start());
  await bus.flush();
  for (const [participant, replica] of admitted) {
    const hindrance = (): string | undefined =>
      openings.get(participant)?.problem ?? replica.problem ?? services.get(participant)?.problem;
    monitor?.require(`participant ${participant.name}`, bus, () =>
      stopping.signal.aborted ? "is stopping" : hindrance(),
    );
  }

  let stopped: Promise<void> | undefined;
  const stop = async (): Promise<void> => {
    stopping.abort();
    for (const participant of participants) withdraw(participant);
    await Promise.all(endings);
    stopActors(system);
  };
  return { stop: () => (stopped ??= stop()), report };
}

function checkParticipants(participants: readonly Participant[]): void {
  if (!Array.isArray(participants) || !participants.every(isParticipant)) {
    throw new SkaldError("invalid", "startParticipants() needs a list of what implement() returns");
  }
  const names = participants.map(({ name }) => name);
  const twice = names.find((name, index) => names.indexOf(name) !== index);
  if (twice) throw new SkaldError("invalid", `there are two participants named ${twice}`);
}
