// Who is running, by their own word.
import type { SagaActorReport } from "../actors/actor-tree.js";
import type { EngineReport, PeerList, TreeReport } from "../actors/surveys.js";
import { SkaldError } from "../core/errors.js";
import { checkId, checkName, sagaKey } from "../core/names.js";
import type { ParticipantsReport } from "../participants/survey.js";
import type { ActorReport } from "../runtime/worker.js";
import type { Bus } from "../transport/bus.js";
import { NoAnswer } from "../transport/requester.js";
import { survey } from "../transport/survey.js";
import { ask } from "../transport/wire.js";

/** The engines that others hear from, and that have not answered. */
export function silentAmong(answers: readonly PeerList[]): string[] {
  const named = new Set(answers.flatMap(({ peers }) => peers));
  return [...named].filter((peer) => !answers.some(({ id }) => id === peer));
}

function askEngines<T extends PeerList>(bus: Bus, topic: string): Promise<T[]> {
  return survey<T>(bus, topic, {
    withinMs: bus.timings.surveyEnginesMs,
    enough: (answers) => silentAmong(answers).length === 0,
  });
}

export function findEngines(bus: Bus): Promise<EngineReport[]> {
  return askEngines(bus, "status");
}

/** Stops early once every one of the `wanted` commands has been named. */
export function findParticipants(bus: Bus, wanted?: readonly string[]): Promise<ParticipantsReport[]> {
  return survey<ParticipantsReport>(bus, "participants", {
    withinMs: bus.timings.surveyParticipantsMs,
    enough: (answers) => !!wanted?.every((command) => answers.some(({ commands }) => commands.includes(command))),
  });
}

export interface ActorTrees {
  /** One for each engine, then one for each process of participants. */
  readonly trees: readonly ActorReport[];
  readonly silent: readonly string[];
}

export async function actorTrees(bus: Bus): Promise<ActorTrees> {
  const [engines, participants] = await Promise.all([askEngines<TreeReport>(bus, "actors"), findParticipants(bus)]);
  const trees = [
    ...engines.map(({ tree }) => tree),
    ...participants.map(({ id, actors }) => ({
      name: `participants ${id}`,
      children: actors,
    })),
  ];
  return { trees, silent: silentAmong(engines) };
}

/** Asks without going through the saga's mailbox, which may be the very thing that is held up. */
export async function sagaActor(bus: Bus, saga: string, id: string): Promise<SagaActorReport> {
  const key = sagaKey(checkName(saga, "the saga's name"), checkId(id));
  try {
    return await ask<SagaActorReport>(bus, bus.subjects.survey("actor"), { key }, bus.timings.surveyFirstAnswerMs);
  } catch (error) {
    if (!(error instanceof NoAnswer) || error.why === "disconnected") throw error;
    throw new SkaldError("unavailable", `no engine answers for ${key}`);
  }
}
