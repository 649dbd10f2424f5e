// Sagas as Mermaid flowcharts.
import type { StepView } from "./steps.js";
import type { Tone } from "./words.js";

/** Draws one part of a chart. Its node names must begin with `prefix`, which no other part has. */
export type ChartPart = (prefix: string) => string[];

const styles: Record<Tone, string> = {
  good: "fill:#dcf5e3,stroke:#1a7f43,color:#111",
  busy: "fill:#dcebff,stroke:#1f62c9,color:#111",
  warn: "fill:#fdf0cd,stroke:#9a6700,color:#111",
  bad: "fill:#ffe0dd,stroke:#c4281c,color:#111",
  quiet: "stroke-dasharray:4 3",
};

export function flowchart(parts: readonly ChartPart[]): string {
  const lines = parts.flatMap((part, index) => part(`p${index}_`));
  const used = Object.entries(styles).filter(([tone]) => lines.some((line) => line.endsWith(` ${tone}`)));
  const classes = used.map(([tone, style]) => `classDef ${tone} ${style}`);
  return ["flowchart TD", ...indented([...lines, ...classes])].join("\n");
}

/** A label in which users' text stays text. */
export function label(...lines: (string | false | undefined)[]): string {
  const escaped = (text: string): string => text.replace(/[^\p{L}\p{N} .,_/-]/gu, (sign) => `#${sign.codePointAt(0)};`);
  return `"${lines.flatMap((line) => (line ? escaped(line) : [])).join("<br/>")}"`;
}

function indented(lines: readonly string[]): string[] {
  return lines.map((line) => `  ${line}`);
}

const kindWords: Partial<Record<StepView["kind"], string>> = {
  undoOnly: "undo only",
  wait: "waits for a signal",
  failIf: "fails the saga if it holds",
  firstOf: "first of",
  pivot: "pivot, the point of no return",
};
const shapes: Partial<Record<StepView["kind"], string>> = {
  pivot: "{{ }}",
  wait: "([ ])",
  sleep: "([ ])",
  check: "( )",
  failIf: "{ }",
};

/** With `withState`, each step is coloured by what has become of it. */
export function sagaChart(title: string, steps: readonly StepView[], withState: boolean): ChartPart {
  return (prefix) => {
    let count = 0;
    const draw = (views: readonly StepView[], inOrder: boolean, link?: string): string[] => {
      const names = views.map(() => `${prefix}${count++}`);
      const nodes = views.flatMap((view, index) => node(view, names[index] as string));
      const arrows = views.slice(1).map(({ pivot, noReturn }, index) => {
        const arrow = link ?? (views[index]?.kind === "undoOnly" ? "-.->" : "-->");
        return `${names[index]} ${noReturn && !pivot ? "==>|no return|" : arrow} ${names[index + 1]}`;
      });
      return inOrder ? [...nodes, ...arrows] : nodes;
    };
    const node = (view: StepView, name: string): string[] => {
      const { kind, conditional, command, state, tone, steps } = view;
      const what = `${kindWords[kind] ?? kind}${conditional ? ", conditional" : ""}`;
      if (steps) {
        const heading = kind === "parallel" ? kind : `${what} ${view.name}`;
        const sideBySide = kind === "parallel" || steps[0]?.kind === "item";
        return [
          `subgraph ${name} [${label(heading)}]`,
          ...indented([
            "direction TB",
            ...draw(steps, !sideBySide, kind === "firstOf" ? "-.->|otherwise|" : undefined),
          ]),
          "end",
        ];
      }
      const [open, close] = (shapes[kind] ?? "[ ]").split(" ");
      const box = `${name}${open}${label(view.name, command, what, withState && state)}${close}`;
      return withState ? [box, `class ${name} ${tone}`] : [box];
    };
    return [`subgraph ${prefix}saga [${label(title)}]`, ...indented(["direction TB", ...draw(steps, true)]), "end"];
  };
}
