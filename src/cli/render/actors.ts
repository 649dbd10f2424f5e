import colors from "picocolors";
import type { ActorReport } from "../../runtime/worker.js";
import { printable } from "./output.js";
import { columns } from "./screen.js";

export function actorsText(trees: readonly ActorReport[]): string {
  const rows = trees.flatMap((tree) => rowsOf(tree, "", ""));
  return columns(rows, ["ACTOR", "MAILBOX", "RESTARTS", "COUNTS"]).join("\n");
}

/** What is no actor stands in brackets. */
function rowsOf(
  { name, mailbox, restarts, counts, children = [] }: ActorReport,
  lead: string,
  rest: string,
): string[][] {
  const facts = Object.entries(counts ?? {}).map(([what, count]) => `${what} ${count.toLocaleString("en")}`);
  const title = mailbox === undefined ? colors.bold(`[${printable(name)}]`) : printable(name);
  return [
    [lead + title, String(mailbox ?? ""), String(restarts ?? ""), printable(facts.join(", "))],
    ...children.flatMap((child, index) =>
      index === children.length - 1
        ? rowsOf(child, `${rest}└─ `, `${rest}   `)
        : rowsOf(child, `${rest}├─ `, `${rest}│  `),
    ),
  ];
}
