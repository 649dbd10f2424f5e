import { type Engine, startEngine } from "../../actors/engine.js";
import type { App } from "../../app.js";
import { type RunningParticipants, startParticipants } from "../../participants/start.js";
import type { Monitor } from "../../telemetry/monitor.js";
import type { Bus } from "../../transport/bus.js";
import type { Lifetime } from "../lifetime.js";
import { keepLargeHeapTight, tuneYoungCollections } from "./heap.js";
import { engineOptionsOf, type ServiceFlags } from "./options.js";

/** Each part is absent if the application has nothing for it. */
export interface RunningService {
  participants?: RunningParticipants;
  engine?: Engine;
}

/** Participants start first and stop last, so that the engine's commands always find them. */
export async function startService(
  bus: Bus,
  { sagas = [], schedules = [], participants = [] }: App,
  flags: ServiceFlags,
  { signal, defer }: Lifetime,
  monitor?: Monitor,
): Promise<RunningService> {
  const { replicas, maxEventBytes } = flags;
  const service: RunningService = {};
  tuneYoungCollections();
  if (participants.length > 0) {
    const running = await startParticipants(bus, participants, { monitor, replicas, maxEventBytes });
    defer(() => running.stop());
    service.participants = running;
  }
  if (sagas.length + schedules.length > 0) {
    defer(keepLargeHeapTight());
    const engine = await startEngine(bus, {
      sagas,
      schedules,
      ...engineOptionsOf(flags),
      dataDir: flags.data,
      signal,
      monitor,
    });
    defer(() => engine.stop());
    service.engine = engine;
  }
  signal.throwIfAborted();
  const names = {
    sagas: sagas.map(({ name, version }) => `${name} v${version}`),
    participants: participants.map(({ name }) => name),
  };
  bus.logger.info({ namespace: bus.subjects.namespace, ...names }, "serving");
  return service;
}
