// Has every process of participants erase its share, and finds out what is left with those that did not.

import { setTimeout as sleep } from "node:timers/promises";
import { isEndedTopic, startTopic } from "../../choreography/event-type.js";
import { isErasedEnd } from "../../choreography/streams/ended-sagas.js";
import { readFlows } from "../../choreography/streams/flows.js";
import { envelopeIn, readEventLetters, readRetries } from "../../choreography/streams/letters.js";
import { participantOf } from "../../core/contract.js";
import type { Remnant } from "../../core/erasure.js";
import { messageOf } from "../../core/errors.js";
import { type EraseAnswer, type ErasedRun, type EraserReport, sentOn } from "../../participants/erasure.js";
import type { Bus } from "../../transport/bus.js";
import { decode } from "../../transport/codec.js";
import { survey } from "../../transport/survey.js";
import { ask } from "../../transport/wire.js";

interface Failure {
  readonly participant: string;
  readonly topic: string;
  readonly body: Uint8Array | undefined;
}

const rowsPerQuestion = 200;
/** A retry is dropped when it next comes due. The early ones come due within this time. */
const awaitRetriesMs = 2000;
const pollMs = 200;

export async function eraseAtParticipants(bus: Bus, runs: readonly ErasedRun[]): Promise<Remnant[]> {
  const needed = runs.flatMap(commandsOf);
  const find = (): Promise<EraserReport[]> => survey(bus, "erase", { withinMs: bus.timings.surveyParticipantsMs });
  const first = await find();
  // A busy process can miss one survey.
  const all = needed.every((name) => first.some(({ commands }) => commands?.includes(name)))
    ? first
    : [...first, ...(await find())];
  const processes = [...new Map(all.map((each) => [each.id, each])).values()];
  const failures = new Map<EraserReport, string>();
  const remnants: Remnant[] = [];
  for (const run of runs) remnants.push(...(await eraseRun(bus, run, processes, failures)));
  // What a participant that could not be asked may have passed on is known from what it has last declared.
  const hasAnswered = (name: string): boolean =>
    processes.some((each) => each.names.includes(name) && !failures.has(each));
  for (const flow of (await readFlows(bus)).filter(({ participant }) => !hasAnswered(participant))) {
    for (const run of runs)
      remnants.push(...sentOn(flow, run).map((each) => ({ saga: run.saga, id: run.id, ...each })));
  }
  for (const giveUpAt = performance.now() + awaitRetriesMs; ; await sleep(pollMs)) {
    const failed = await failuresOf(bus, runs);
    if (failed.length === 0 || performance.now() > giveUpAt) return [...remnants, ...failed];
  }
}

function commandsOf({ rows, searched }: ErasedRun): string[] {
  return [...new Set([...rows.map(({ command }) => command), ...searched])];
}

function participantsOf(run: ErasedRun): string[] {
  return [...new Set(commandsOf(run).map(participantOf))];
}

/** A process that has failed is not asked about further sagas. */
async function eraseRun(
  bus: Bus,
  run: ErasedRun,
  processes: readonly EraserReport[],
  failures: Map<EraserReport, string>,
): Promise<Remnant[]> {
  const { saga, id } = run;
  const found = new Map<string, Remnant>();
  const reached = new Set(processes.flatMap(({ commands = [] }) => commands));
  const askOne = async (process: EraserReport): Promise<void> => {
    try {
      for (let start = 0; start < Math.max(1, run.rows.length) && !failures.has(process); start += rowsPerQuestion) {
        const rows = run.rows.slice(start, start + rowsPerQuestion);
        const question = { ...run, process: process.id, rows, searched: start === 0 ? run.searched : [] };
        const answer = await ask<EraseAnswer>(bus, bus.subjects.survey("erase"), question, bus.timings.rowsAnswerMs);
        for (const command of answer.found ?? []) reached.add(command);
        for (const each of answer.remnants) found.set(`${each.participant} ${each.message}`, { saga, id, ...each });
      }
    } catch (error) {
      failures.set(process, messageOf(error));
    }
  };
  await Promise.all(processes.map(askOne));
  const unreached = participantsOf(run).flatMap((participant): Remnant[] => {
    const serving = processes.filter(({ names }) => names.includes(participant));
    // One success does not make up for a failure, since the processes may divide the commands between databases.
    const failed = serving.find((process) => failures.has(process));
    const missed = commandsOf(run).filter((command) => command.startsWith(`${participant}.`) && !reached.has(command));
    if (missed.length === 0 && !failed) return [];
    const why = failed
      ? `failed to empty its rows: ${failures.get(failed)}`
      : serving.length > 0
        ? `did not answer for ${missed.join(", ")}, so those rows may be as they were: their process is away, of an earlier release, or in another language`
        : "did not answer, so its rows are as they were: it is away, of an earlier release, or in another language";
    return [{ saga, id, where: "participant", participant, message: `${participant} ${why}` }];
  });
  return [...unreached, ...found.values()];
}

/** The streams say what participants still hold of a saga's end or of its start, whether those are there or not. */
async function failuresOf(bus: Bus, runs: readonly ErasedRun[]): Promise<Remnant[]> {
  const byRunId = new Map(runs.map((run) => [run.runId, run]));
  const byStart = new Map(runs.map((run) => [`${startTopic(run.saga)} ${run.id}`, run]));
  const remnants: Remnant[] = [];
  const look = ({ participant, topic, body }: Failure, ofEnd: string, ofStart: string): void => {
    if (!body) return;
    const envelope = isEndedTopic(topic) ? envelopeIn(body) : undefined;
    const ended = envelope && !isErasedEnd(envelope) ? byRunId.get(envelope.eventId) : undefined;
    const run = topic.startsWith(startTopic("")) ? byStart.get(`${topic} ${decode(body).id}`) : ended;
    if (!run) return;
    const message = `${participant} has ${ended ? ofEnd : ofStart}`;
    remnants.push({ saga: run.saga, id: run.id, where: "retries", participant, message });
  };
  for await (const retry of readRetries(bus)) {
    look(
      retry,
      "a retry of its end, which goes within 2 minutes of an erasure that reaches it",
      "a retry of its start",
    );
  }
  for await (const { letter, body } of readEventLetters(bus)) {
    const ofStart = `the dead letter ${letter.letterId} of a start under its id: discard that`;
    look({ ...letter, body }, "a dead letter of its end, and did not answer", ofStart);
  }
  return remnants;
}
