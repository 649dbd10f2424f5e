// The screens of `skald show` and `skald history`.
import colors from "picocolors";
import type { Explanation, Listener } from "../../operator/explanation.js";
import { stepOffers } from "../../operator/offers.js";
import type { StepView } from "../../operator/steps.js";
import type { TimelineLine } from "../../operator/timeline.js";
import { mostUrgentFirst } from "../../operator/urgency.js";
import { relative, toneOf } from "../../operator/words.js";
import type { ConnectionFlags } from "../connection.js";
import { jsonLine, printable } from "./output.js";
import { columns, commandLine, paint, shorten } from "./screen.js";

export interface SagaTextFlags extends ConnectionFlags {
  readonly allItems?: boolean;
}

const maxItems = 10;
const maxPayloadLength = 300;
const maxEventPayloadLength = 100;

export function sagaText(saga: Explanation, flags: SagaTextFlags, now: number, shape?: string): string {
  const name = colors.bold(printable(`${saga.saga}/${saga.id}`));
  const headline = paint(printable(saga.headline), toneOf(saga.stalled ? "stalled" : saga.status));
  const facts = columns(
    [...factsOf(saga, flags, now), ...verdictFacts(saga, shape)].map(([label, text]) => [colors.dim(label), text]),
  );
  return [[`${name} (v${saga.version})   ${headline}`], stepLines(saga.steps, flags), facts]
    .filter((section) => section.length > 0)
    .map((section) => section.join("\n"))
    .join("\n\n");
}

function stepLines(steps: readonly StepView[], { allItems }: SagaTextFlags): string[] {
  const rows: string[][] = [];
  let rule: { index: number; text: string } | undefined;
  const add = (view: StepView, indent: string): void => {
    const { kind, state, tone, present, command, detail } = view;
    if (view.noReturn) rule = { index: rows.length, text: view.pivot ? "pivot" : "point of no return" };
    const name = kind === "item" ? `[${view.name}]` : view.name;
    const what = command ?? (kind === "wait" ? "signal" : kind === "sleep" ? kind : "");
    rows.push([`${present ? ">" : " "} ${paint(state, tone)}`, indent + printable(name), what, printable(detail)]);
    const members = view.steps ?? [];
    const shown = kind === "each" && !allItems ? mostTelling(members) : members;
    for (const member of shown) add(member, `${indent}  `);
    const hidden = members.length - shown.length;
    if (hidden > 0) rows.push(["", colors.dim(`${indent}  …`), "", colors.dim(`${hidden} more: see --all-items`)]);
  };
  for (const view of steps) add(view, "");
  const lines = columns(rows);
  return rule ? lines.toSpliced(rule.index, 0, colors.dim(`  ──── ${rule.text} ────`)) : lines;
}

function mostTelling(items: readonly StepView[]): StepView[] {
  const chosen = new Set(mostUrgentFirst(items).slice(0, maxItems));
  return items.filter((item) => chosen.has(item));
}

function factsOf(saga: Explanation, flags: SagaTextFlags, now: number): [string, string][] {
  const { ref, output, failure, lastError, holding, listeners, deadlineAt, next } = saga;
  const payload = (value: unknown): string => shorten(jsonLine(value), maxPayloadLength);
  const names = shorten(printable(holding.join(", ")), maxPayloadLength);
  const command = next?.command ? `: ${colors.bold(commandLine(next.command, flags))}` : "";
  const data = failure?.data === undefined ? "" : ` ${payload(failure.data)}`;
  const facts: [string, string | undefined | false | 0][] = [
    ["Ref", ref && printable(ref)],
    ["Output", output !== undefined && payload(output)],
    ["Failure", failure && printable(`${failure.code} at ${failure.step}`) + data],
    ["Last error", lastError && `${relative(Math.min(lastError.at, now), now)}: ${printable(lastError.message)}`],
    ["Holding", names && names + (saga.committed ? " (past the point of no return, so never undone)" : "")],
    ["Deadline", deadlineAt && `${relative(deadlineAt, now)}, unless it is past its point of no return by then`],
    ...listeners.map((listener, index): [string, string] => [index === 0 ? "Listening" : "", listenerText(listener)]),
    ["Engine", next && !saga.engine && paint("none answers for this saga, so this was read from its journal", "warn")],
    ["Next", next && printable(next.text) + command],
    ["Or", next?.otherwise && `${next.otherwise.text}: ${commandLine(next.otherwise.command, flags)}`],
  ];
  return facts.filter((fact): fact is [string, string] => !!fact[1]);
}

/** What each verdict on the first stuck step would record. `shape` is that of its output. */
function verdictFacts(saga: Explanation, shape: string | undefined): [string, string][] {
  const verdicts = saga.lost || saga.held ? [] : (stepOffers(saga)[0]?.verdicts ?? []);
  return verdicts.map(({ verdict, claim, consequence, takesOutput }) => {
    const output = takesOutput && shape && shape !== "{}" ? ` Its --output is ${shape}` : "";
    return [`If ${verdict}`, printable(`${claim}. ${consequence}${output}`)];
  });
}

function listenerText({ command, listening }: Listener): string {
  if (listening === "yes") return `${command}: ${paint("yes", "good")}`;
  if (listening === "no") return `${command}: ${paint("no", "bad")}, nobody was at the last attempt`;
  return `${command}: unknown (no Skald participant answers for it, but one in another language would not)`;
}

export function timelineText(lines: readonly TimelineLine[]): string {
  const rows = lines.map(({ at, word, tone, step, note, payload }, index) => {
    const data = payload === undefined ? "" : colors.dim(shorten(jsonLine(payload), maxEventPayloadLength));
    const time = colors.dim(new Date(at).toISOString());
    return [String(index + 1), time, paint(word, tone), printable(step), `${printable(note)} ${data}`.trim()];
  });
  return columns(rows, ["SEQ", "TIME", "EVENT", "STEP", "DETAIL"]).join("\n");
}
