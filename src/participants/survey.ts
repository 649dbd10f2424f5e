import { commandName } from "../core/contract.js";
import type { ActorReport } from "../runtime/worker.js";
import type { Bus } from "../transport/bus.js";
import { answerSurvey, type FromProcess, processId } from "../transport/survey.js";
import type { Participant } from "./implement.js";

/** One process's answer to the survey `participants`. */
export interface ParticipantsReport extends FromProcess {
  readonly names: readonly string[];
  /** Each as `<participant>.<command>`. */
  readonly commands: readonly string[];
  readonly actors: readonly ActorReport[];
}

/** Lets an operator see who is listening without sending a command. Returns a function that ends it. */
export function answerParticipantSurvey(
  bus: Bus,
  participants: readonly Participant[],
  report: () => ActorReport[],
): () => void {
  const id = processId();
  const names = participants.map(({ name }) => name);
  const commands = participants.flatMap(({ contract }) => Object.values(contract).map(commandName));
  return answerSurvey(bus, "participants", (): ParticipantsReport => ({ id, names, commands, actors: report() }));
}
