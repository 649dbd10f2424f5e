import colors from "picocolors";
import prettyMs from "pretty-ms";
import { commandName } from "../../core/contract.js";
import { findStep, type SagaDefinition } from "../../core/definition.js";
import { startStep } from "../../core/delayed-start.js";
import type { SagaEvent } from "../../core/events.js";
import { isoOf } from "../../core/instant.js";
import type { Answer, HistoryLine } from "../../core/protocol.js";
import { wordOf } from "../../operator/timeline.js";
import { relative, toneOf } from "../../operator/words.js";
import { jsonLine, printable } from "./output.js";
import { paint } from "./screen.js";

/** These only announce or follow an event that tells the story. */
const untold: readonly string[] = [
  "started",
  "stepStarted",
  "stepExposed",
  "undoStarted",
  "letterRaised",
  "letterSent",
  "ended",
] satisfies SagaEvent["type"][];

/** What happened to a saga, a line for each event in the answer's `history`. The definition adds each step's command. */
export function traceOf(answer: Answer<unknown>, definition?: SagaDefinition): string[] {
  const rows = (answer.history ?? []).flatMap((line, index, history) => {
    const word = wordOf(line.type);
    if (!word || untold.includes(line.type) || repeatsRejection(line, history[index - 1])) return [];
    const step = definition && findStep(definition, line.step ?? "");
    const command = step && "command" in step ? commandName(step.command) : "";
    const note = line.code ?? (step?.kind === "pivot" && line.type === "stepDone" ? "the pivot: no way back now" : "");
    return [{ word, step: printable(line.step ?? ""), command, note, ms: Math.max(0, line.at - answer.startedAt) }];
  });
  const width = (column: "word" | "step" | "command"): number => Math.max(0, ...rows.map((row) => row[column].length));
  const [wordWidth, stepWidth, commandWidth] = [width("word"), width("step"), width("command")];
  return rows.map(({ word, step, command, note, ms }) => {
    const time = colors.dim(prettyMs(ms).padStart(7));
    const columns = [step.padEnd(stepWidth), command.padEnd(commandWidth), printable(note)];
    return `${time}  ${paint(word.padEnd(wordWidth), toneOf(word))}  ${columns.filter(Boolean).join("  ")}`.trimEnd();
  });
}

function repeatsRejection(line: HistoryLine, before: HistoryLine | undefined): boolean {
  return line.type === "compensationStarted" && before?.type === "stepRejected" && before.step === line.step;
}

/** A saga's status in one line, with its output, its failure or the step that it is at. */
export function outcomeOf({ status, step, reason, output, failure, startAt }: Answer<unknown>): string {
  if (status === "running" && step === startStep && startAt !== undefined) {
    return `begins at ${isoOf(startAt)}, ${relative(startAt, Date.now())}`;
  }
  if (status === "completed") return `${colors.green(status)}${output === undefined ? "" : ` ${jsonLine(output)}`}`;
  if (status === "compensated" && failure) {
    const data = failure.data === undefined || jsonLine(failure.data) === "{}" ? "" : ` ${jsonLine(failure.data)}`;
    return `${colors.yellow(status)}: ${printable(`${failure.code} at ${failure.step}`)}${data}`;
  }
  const where = printable(`${step ? ` at ${step}` : ""}${reason ? `: ${reason}` : ""}`);
  return (status === "stuck" ? colors.red(status) : status) + where;
}
