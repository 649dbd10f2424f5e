import { eventsFormat, eventTables } from "../../choreography/stores/sql.js";
import { witnessFormat, witnessTables } from "../../choreography/stores/witness-sql.js";
import { SkaldError } from "../../core/errors.js";
import type { MaybePromise } from "../../runtime/maybe-promise.js";
import { barrierFormat, barrierTables, barrierUpgrades, formatSql } from "./barrier-sql.js";
import type { Driver } from "./driver.js";

/** Tables that are made together, and whose format `skald_format` records under one name. */
export interface TableGroup {
  readonly name: string;
  readonly format: number;
  readonly create: readonly string[];
  /** By the format that a database has, the statements that bring it to the present one. */
  readonly upgrades?: Readonly<Record<number, readonly string[]>>;
}

/** All of Skald's tables. `skald tables` prints them in this order. */
export const tableGroups = {
  barrier: { name: "barrier", format: barrierFormat, create: barrierTables, upgrades: barrierUpgrades },
  events: { name: "events", format: eventsFormat, create: eventTables },
  witness: { name: "witness", format: witnessFormat, create: witnessTables },
} satisfies Record<string, TableGroup>;

export const tableNames: readonly string[] = [
  "skald_format",
  ...Object.values(tableGroups).flatMap(({ create }) =>
    create.flatMap((sql) => /^CREATE TABLE (\w+)/.exec(sql)?.[1] ?? []),
  ),
];

/** Makes or upgrades a group of tables once, however many replicas try at the same moment. */
export async function ensureTables<Tx>(driver: Driver<Tx>, group: TableGroup): Promise<void> {
  await driver.changeTables(async ({ all, run }) => {
    const [found] = await all(formatSql.find, group.name);
    for (const statement of changesFor(group, found && Number(found.version))) await run(statement);
  });
}

/** The statements that bring a group from a format, or from nothing, to the present one, and record that. */
export function changesFor({ name, format, create, upgrades }: TableGroup, found: number | undefined): string[] {
  if (found === format) return [];
  if (found === undefined) return [...create, `INSERT INTO skald_format (name, version) VALUES ('${name}', ${format})`];
  const upgrade = upgrades?.[found];
  if (upgrade) return [...upgrade, `UPDATE skald_format SET version = ${format} WHERE name = '${name}'`];
  const problem = `this database's ${name} has format ${found}, and this Skald knows only format ${format}`;
  throw new SkaldError("invalid", problem);
}

/** Callers share one attempt at a time, and once one has succeeded they get no promise. */
export function untilDone(work: () => Promise<void>): () => MaybePromise<void> {
  let done = false;
  let attempt: Promise<void> | undefined;
  return () => {
    if (done) return;
    attempt ??= work()
      .then(() => {
        done = true;
      })
      .finally(() => {
        attempt = undefined;
      });
    return attempt;
  };
}
