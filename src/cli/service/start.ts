import { startEngine } from "../../actors/engine.js";
import type { OpenApp } from "../../app.js";
import { startParticipants } from "../../participants/start.js";
import type { Monitor } from "../../telemetry/monitor.js";
import type { Bus } from "../../transport/bus.js";
import type { Lifetime } from "../lifetime.js";
import { keepLargeHeapTight } from "./heap.js";
import { type EngineFlags, engineOptionsOf } from "./options.js";

/** Participants start first and stop last, so that the engine's commands always find them. */
export async function startService(
  bus: Bus,
  { sagas, participants }: OpenApp,
  flags: EngineFlags,
  { signal, defer }: Lifetime,
  monitor?: Monitor,
): Promise<void> {
  if (participants.length > 0) {
    const running = await startParticipants(bus, participants, { monitor, replicas: flags.replicas });
    defer(() => running.stop());
  }
  if (sagas.length > 0) {
    defer(keepLargeHeapTight());
    const engine = await startEngine(bus, { sagas, ...engineOptionsOf(flags), signal, monitor });
    defer(() => engine.stop());
  }
  signal.throwIfAborted();
  const names = {
    sagas: sagas.map(({ name, version }) => `${name} v${version}`),
    participants: participants.map(({ name }) => name),
  };
  bus.logger.info({ namespace: bus.subjects.namespace, ...names }, "serving");
}
