// Asks participants for their barriers' rows.
import { participantOf } from "../../core/contract.js";
import type { Outline } from "../../core/definition.js";
import { messageOf, SkaldError } from "../../core/errors.js";
import { isMap } from "../../core/payload.js";
import type { RowSummary } from "../../participants/stores/ledger.js";
import {
  maxRowsPerAnswer,
  type ParticipantsReport,
  type RowsAnswer,
  type RowsQuestion,
} from "../../participants/survey.js";
import type { Bus } from "../../transport/bus.js";
import { decode, encode } from "../../transport/codec.js";
import { findParticipants } from "../processes.js";
import { readDefinitions } from "../stored.js";

export interface NotChecked {
  readonly participant: string;
  readonly reason: string;
}

/** The saga that `skald verify-participant` names in its trials. No engine has ever run it. */
export const trialSaga = "skald-verify";

/** Room for a row whose key, id and step are all long. */
const bytesPerRow = 2000;

export class ParticipantRows {
  /** Those that are served, and those that any definition in the catalog uses. */
  readonly commands: ReadonlySet<string>;
  readonly #bus: Bus;
  readonly #prunedUpTo = new Map<string, number>();
  readonly #failures = new Map<string, string>();
  /** A process that has failed goes to the end. */
  #processes: readonly ParticipantsReport[];

  static async find(bus: Bus): Promise<ParticipantRows> {
    const [definitions, first] = await Promise.all([readDefinitions(bus), findParticipants(bus)]);
    const used = [...definitions.values()].flatMap(({ outline }) => commandsIn(outline));
    const isServed = (command: string): boolean => first.some(({ commands }) => commands.includes(command));
    // A busy process can miss one survey.
    const processes = [...first, ...(used.every(isServed) ? [] : await findParticipants(bus, used))];
    return new ParticipantRows(bus, [...new Map(processes.map((each) => [each.id, each])).values()], used);
  }

  constructor(bus: Bus, processes: readonly ParticipantsReport[], used: readonly string[]) {
    this.#bus = bus;
    this.#processes = processes;
    this.commands = new Set([...used, ...processes.flatMap(({ commands }) => commands)]);
  }

  get checked(): string[] {
    return [...new Set([...this.commands].map(participantOf))].filter((name) => !this.#failures.has(name)).sort();
  }

  get notChecked(): NotChecked[] {
    return [...this.#failures].sort().map(([participant, reason]) => ({ participant, reason }));
  }

  /** Whether all of a command's rows were read. If nobody has tried, its participant now counts as not checked. */
  vouchFor(command: string): boolean {
    if (!this.commands.has(command)) this.#fail(command, "it was not serving when the audit began");
    return !this.#failures.has(participantOf(command));
  }

  prunedUpTo(command: string): number {
    return this.#prunedUpTo.get(command) ?? 0;
  }

  async *pages(command: string): AsyncGenerator<readonly RowSummary[]> {
    for (let after = ""; ; ) {
      const rows = await this.#ask({ command, after });
      const last = rows?.at(-1);
      if (!rows || !last) return;
      yield rows;
      after = last.key;
    }
  }

  /** Nothing if the participant cannot be asked. */
  async lookUp(command: string, keys: readonly string[]): Promise<Map<string, RowSummary> | undefined> {
    const found = new Map<string, RowSummary>();
    const count = Math.max(1, Math.min(maxRowsPerAnswer, Math.floor(this.#bus.maxPayload / bytesPerRow)));
    for (let start = 0; start < keys.length; start += count) {
      const rows = await this.#ask({ command, keys: keys.slice(start, start + count) });
      if (!rows) return undefined;
      for (const row of rows) found.set(row.key, row);
    }
    return found;
  }

  /** Replicas share one database, so any may answer. */
  async #ask(question: Omit<RowsQuestion, "process">): Promise<readonly RowSummary[] | undefined> {
    const { command } = question;
    if (this.#failures.has(participantOf(command))) return undefined;
    const serving = this.#processes.filter(({ commands }) => commands.includes(command));
    const named =
      serving.length > 0 ? serving : this.#processes.filter(({ names }) => names.includes(participantOf(command)));
    let reason = named.length > 0 ? "it runs a release that does not list its rows" : "no process answers for it";
    for (const process of named.filter(({ listsRows }) => listsRows)) {
      try {
        const { rows, prunedUpTo } = await askRows(this.#bus, { ...question, process: process.id });
        this.#prunedUpTo.set(command, Math.max(prunedUpTo, this.prunedUpTo(command)));
        return rows;
      } catch (error) {
        reason = messageOf(error);
        this.#processes = [...this.#processes.filter((other) => other !== process), process];
      }
    }
    this.#fail(command, reason);
    return undefined;
  }

  #fail(command: string, reason: string): void {
    if (!this.#failures.has(participantOf(command))) this.#failures.set(participantOf(command), reason);
  }
}

/** In JSON, which a participant in any language can read. */
async function askRows(bus: Bus, question: RowsQuestion): Promise<RowsAnswer> {
  const { data } = await bus.request(bus.subjects.survey("rows"), encode(question, "json"), bus.timings.rowsAnswerMs);
  const { error, rows, prunedUpTo } = decode(data);
  if (isMap(error)) throw new SkaldError("unavailable", String(error.message));
  if (!Array.isArray(rows) || !rows.every(isRow) || typeof prunedUpTo !== "number") {
    throw new SkaldError("invalid", "its answer is not a list of rows");
  }
  // Such a page would be asked for again for ever.
  if (rows.some(({ key }) => key === question.after)) throw new SkaldError("invalid", "its pages do not move on");
  return { rows, prunedUpTo };
}

function isRow(row: unknown): row is RowSummary {
  const texts = ["command", "key", "saga", "id", "step", "state"];
  return isMap(row) && texts.every((name) => typeof row[name] === "string") && typeof row.startedAt === "number";
}

function commandsIn(outline: readonly Outline[]): string[] {
  return outline.flatMap(({ command, steps = [] }) => [...(command ? [command] : []), ...commandsIn(steps)]);
}
