import colors from "picocolors";
import prettyMs from "pretty-ms";
import { commandName } from "../../core/contract.js";
import { findStep, type SagaDefinition } from "../../core/definition.js";
import type { SagaEvent } from "../../core/events.js";
import type { Answer, HistoryLine } from "../../core/protocol.js";
import { jsonLine, printable } from "./output.js";

type Color = "green" | "red" | "yellow" | "dim";

/** The events that tell the story. The rest only announce one of these. */
const words: Partial<Record<SagaEvent["type"], readonly [word: string, color: Color]>> = {
  stepDone: ["done", "green"],
  stepSkipped: ["skipped", "dim"],
  stepDeferred: ["pending", "dim"],
  stepRejected: ["rejected", "red"],
  stepFenced: ["fenced", "yellow"],
  attemptFailed: ["retrying", "yellow"],
  settleStarted: ["settling", "yellow"],
  compensationStarted: ["undoing", "yellow"],
  stepUndone: ["undone", "yellow"],
  stepStuck: ["stuck", "red"],
  stepRetried: ["retried", "yellow"],
  halted: ["stuck", "red"],
  resumed: ["resumed", "yellow"],
  signalled: ["signalled", "dim"],
  intervened: ["operator", "yellow"],
};

/** What happened to a saga, a line for each event in the answer's `history`. The definition adds each step's command. */
export function traceOf(answer: Answer<unknown>, definition?: SagaDefinition): string[] {
  const rows = (answer.history ?? []).flatMap((line, index, history) => {
    const style = words[line.type as SagaEvent["type"]];
    if (!style || repeatsRejection(line, history[index - 1])) return [];
    const step = definition && findStep(definition, line.step ?? "");
    const command = step && "command" in step ? commandName(step.command) : "";
    const note = line.code ?? (step?.kind === "pivot" && line.type === "stepDone" ? "the pivot: no way back now" : "");
    return [{ style, step: printable(line.step ?? ""), command, note, ms: Math.max(0, line.at - answer.startedAt) }];
  });
  const width = (column: "step" | "command"): number => Math.max(0, ...rows.map((row) => row[column].length));
  const [stepWidth, commandWidth] = [width("step"), width("command")];
  return rows.map(({ style: [word, color], step, command, note, ms }) => {
    const time = colors.dim(prettyMs(ms).padStart(7));
    const columns = [step.padEnd(stepWidth), command.padEnd(commandWidth), printable(note)];
    return `${time}  ${colors[color](word.padEnd(9))}  ${columns.filter(Boolean).join("  ")}`.trimEnd();
  });
}

function repeatsRejection(line: HistoryLine, before: HistoryLine | undefined): boolean {
  return line.type === "compensationStarted" && before?.type === "stepRejected" && before.step === line.step;
}

/** A saga's status in one line, with its output, its failure or the step that it is at. */
export function outcomeOf({ status, step, reason, output, failure }: Answer<unknown>): string {
  if (status === "completed") return `${colors.green(status)}${output === undefined ? "" : ` ${jsonLine(output)}`}`;
  if (status === "compensated" && failure) {
    const data = failure.data === undefined || jsonLine(failure.data) === "{}" ? "" : ` ${jsonLine(failure.data)}`;
    return `${colors.yellow(status)}: ${printable(`${failure.code} at ${failure.step}`)}${data}`;
  }
  const where = printable(`${step ? ` at ${step}` : ""}${reason ? `: ${reason}` : ""}`);
  return (status === "stuck" ? colors.red(status) : status) + where;
}
