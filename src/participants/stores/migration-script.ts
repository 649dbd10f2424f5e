import { SkaldError } from "../../core/errors.js";
import { createFormatTable } from "./postgres-tables.js";
import { changesFor, tableGroups, tableNames } from "./tables.js";

/** What a store would run by itself at its start, on SQLite and PostgreSQL alike. */
export function migrationScript({ from, grant }: { from?: string; grant?: string }): string {
  const found = new Map(from?.split(",").map(readFormat));
  const statements = [
    createFormatTable,
    ...Object.values(tableGroups).flatMap((group) => changesFor(group, found.get(group.name))),
    ...(grant ? [`GRANT SELECT, INSERT, UPDATE, DELETE ON ${tableNames.join(", ")} TO ${quoted(grant)}`] : []),
  ];
  return statements.map((statement) => `${statement.replaceAll("\n  ", "\n")};`).join("\n\n");
}

function readFormat(pair: string): [string, number] {
  const [, name = "", format] = /^\s*(\w+)=(\d+)\s*$/.exec(pair) ?? [];
  if (Object.hasOwn(tableGroups, name)) return [name, Number(format)];
  const names = Object.keys(tableGroups).join(", ");
  throw new SkaldError("invalid", `--from takes pairs such as barrier=1, and the names are ${names}`);
}

function quoted(role: string): string {
  return `"${role.replaceAll('"', '""')}"`;
}
