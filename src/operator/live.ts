// Queries the sagas that the logs hold: at each partition's owner, or in its log if it has none that answers.
import pLimit from "p-limit";
import { defaultWarnAfterMs } from "../actors/engine.js";
import type { EngineReport, ListQuestion } from "../actors/surveys.js";
import { SkaldError } from "../core/errors.js";
import { salvageLog } from "../persistence/log/reader.js";
import { unreadable } from "../persistence/lost-sagas.js";
import { partitionOf } from "../persistence/namespace.js";
import { candidates, type Listed, placeOf, type Query, type Selected, select } from "../persistence/selection.js";
import type { Bus } from "../transport/bus.js";
import { ask } from "../transport/wire.js";
import { findEngines } from "./processes.js";
import { countPartitions, reread } from "./stored.js";

export interface Layout {
  readonly partitions: number;
  readonly engines: readonly EngineReport[];
}

export interface LiveSelection extends Selected {
  /** The partitions that no engine answered for. */
  readonly unserved: number[];
  /** What those partitions have lost, if anything. */
  readonly losses: string[];
}

const listTimeoutMs = 10_000;

export async function findLayout(bus: Bus): Promise<Layout> {
  const [partitions, engines] = await Promise.all([countPartitions(bus), findEngines(bus)]);
  return { partitions, engines };
}

export function ownersOf({ engines }: Layout, partition: number): EngineReport[] {
  return engines.filter(({ partitions }) => partitions.some((served) => served.partition === partition));
}

/** Up to `limit` rows of each partition, in no order. It covers every partition or throws. */
export async function selectLive(bus: Bus, layout: Layout, query: Query): Promise<LiveSelection> {
  const unserved: number[] = [];
  const losses: string[] = [];
  const warnAfterMs = layout.engines[0]?.warnAfterMs ?? defaultWarnAfterMs;
  // A log is folded in memory, so few are read at once.
  const fewAtOnce = pLimit(2);
  const selectIn = async (partition: number): Promise<Selected[]> => {
    const keys = query.keys?.filter((key) => partitionOf(key, layout.partitions) === partition);
    if (keys?.length === 0) return [];
    const [owner, rival] = ownersOf(layout, partition);
    try {
      // Of two who claim a partition one is out of date, and only the log knows which.
      if (owner && !rival) return await askOwner(bus, { engine: owner.id, partition, query: { ...query, keys } });
    } catch (error) {
      if (!(error instanceof SkaldError && (error.retryable || error.code === "tooLarge"))) throw error;
    }
    unserved.push(partition);
    return fewAtOnce(async () => {
      const { entries, loss } = await reread(() => salvageLog(bus, partition));
      const hold = layout.engines
        .flatMap(({ troubles }) => troubles)
        .find((it) => it.partition === partition && it.held);
      if (hold || loss) losses.push(`partition ${partition} is ${hold ? "held" : "damaged"}: ${hold?.message ?? loss}`);
      // An owner marks these as it finds them. Without one, it takes a replay to know that they are stuck.
      for (const entry of query.statuses.includes("stuck") ? candidates(entries, { ...query, keys }) : []) {
        if (!entry.ended && unreadable(entry)) entry.status = "stuck";
      }
      return [await select(candidates(entries, { ...query, keys }), query, warnAfterMs)];
    });
  };
  const parts = (await Promise.all(Array.from({ length: layout.partitions }, (_, number) => selectIn(number)))).flat();
  return {
    rows: parts.flatMap(({ rows }) => rows),
    tallies: parts.flatMap(({ tallies }) => tallies),
    more: parts.some(({ more }) => more),
    unserved: unserved.sort((a, b) => a - b),
    losses: losses.sort(),
  };
}

/** Room for a key of the greatest length. */
const bytesPerKey = 400;

async function askOwner(bus: Bus, question: ListQuestion): Promise<Selected[]> {
  const { keys } = question.query;
  if (!keys) return [await askPages(bus, question)];
  const count = Math.max(1, Math.floor(bus.maxPayload / bytesPerKey));
  const parts = [];
  for (let start = 0; start < keys.length; start += count) {
    const query = { ...question.query, keys: keys.slice(start, start + count) };
    parts.push(await askPages(bus, { ...question, query }));
  }
  return parts;
}

async function askPages(bus: Bus, question: ListQuestion): Promise<Selected> {
  const rows: Listed[] = [];
  for (let { query } = question; ; ) {
    const page = await ask<Selected>(bus, bus.subjects.survey("list"), { ...question, query }, listTimeoutMs);
    for (const row of page.rows) rows.push(row);
    const last = page.rows.at(-1);
    if (!last || !page.more || rows.length >= question.query.limit) return { ...page, rows };
    query = { ...query, after: placeOf(last), limit: question.query.limit - rows.length };
  }
}
