// Sagas whose journals are lost, behind or unreadable. Each shows as stuck, and keeps its id.
import { hash, randomBytes } from "node:crypto";
import { summaryOf } from "../core/answer.js";
import { messageOf } from "../core/errors.js";
import type { SagaEvent } from "../core/events.js";
import { replay } from "../core/evolve.js";
import { definitionLabel } from "../core/labels.js";
import { lostEvents, standInEvents } from "../core/lost.js";
import { splitSagaKey } from "../core/names.js";
import { pending } from "../core/pending.js";
import { presentTask, type SagaState } from "../core/state.js";
import type { Archive } from "./archive/archive.js";
import { journalBytes, packDecision, stateIn, unpackDecisions } from "./journal.js";
import type { Log } from "./log/log.js";
import { StoredSaga, wholeRecord } from "./log/records.js";

export interface Forgotten {
  readonly key: string;
  /** What the participants' rows say of it. */
  readonly message?: string;
}

type Journaled = Pick<StoredSaga, "key" | "journal" | "startedAt" | "step" | "status">;

/** Why a saga's journal cannot be replayed, if it cannot. */
export function unreadable(entry: Journaled): string | undefined {
  try {
    return stateIn(entry).runId === "" ? "it has no start" : undefined;
  } catch (error) {
    return messageOf(error);
  }
}

/** Stands for the run id that an unreadable journal does not give. Subscribers tell one saga's end from another's by it. */
export function unreadableRunId({ key, startedAt }: Journaled): string {
  return `unreadable-${hash("sha256", `${key}\n${startedAt}`).slice(0, 24)}`;
}

/** A live saga's decisions, or for an unreadable one a stand-in, which is stuck and says why. */
export function readableDecisions(entry: Journaled): SagaEvent[][] {
  const problem = unreadable(entry);
  if (problem === undefined) return unpackDecisions(entry.journal);
  const { startedAt: at, step } = entry;
  const message = `the saga's journal cannot be replayed: ${problem}`;
  return [[...standInEvents(unreadableRunId(entry), at), { type: "halted", step, cause: "lost", message, at }]];
}

export function readableState(entry: Journaled): SagaState {
  try {
    const state = stateIn(entry);
    if (state.runId !== "") return state;
  } catch {
    // The stand-in says why.
  }
  const { saga, id } = splitSagaKey(entry.key);
  return replay(saga, id, readableDecisions(entry).flat());
}

/** Before a stand-in's first decision: puts the stand-in in an unreadable journal's place, with those bytes as its input. */
export function setAside(entry: StoredSaga): boolean {
  if (unreadable(entry) === undefined) return false;
  const [[started, ...rest]] = readableDecisions(entry) as [[SagaEvent, ...SagaEvent[]]];
  const input = { unreadableJournal: journalBytes(entry.journal).toString("base64") };
  entry.journal = packDecision([{ ...started, input } as SagaEvent, ...rest]).toString("latin1");
  return true;
}

interface Salvaged {
  readonly entries: Map<string, StoredSaga>;
  readonly archive: Archive;
  readonly log: Log;
}

/**
 * Takes out the entries that the archive has the ends of, and returns their keys. The log gets those ends, and may
 * forget them only once a checkpoint names the index that holds them.
 */
export async function dropArchived({ entries, archive, log }: Salvaged): Promise<string[]> {
  const keys: string[] = [];
  for (const { key, startedAt } of entries.values()) {
    const archived = archive.index.mayHold(key) ? await archive.index.find(key) : undefined;
    if (archived?.startedAt !== startedAt) continue;
    entries.delete(key);
    await log.append(wholeRecord(archived));
    keys.push(key);
  }
  return keys;
}

/** Makes these sagas stuck in memory, unless the archive has their ends. The caller writes the entries. */
export async function markLost(
  { entries, archive }: Salvaged,
  lost: readonly Forgotten[],
  loss: string,
): Promise<number> {
  let stuck = 0;
  for (const [key, message = `its journal may lack decisions, since ${loss}`] of new Map(
    lost.map((each) => [each.key, each.message]),
  )) {
    const known = entries.get(key);
    if (known ? known.ended || unreadable(known) : await archive.index.find(key)) continue;
    const entry = known ?? standInEntry(key);
    const before = stateIn(entry);
    const step = before.halt?.step ?? presentTask(before)?.step ?? "";
    entry.journal += packDecision(lostEvents(step, message, Date.now())).toString("latin1");
    const state = stateIn(entry);
    entry.summarize(summaryOf(state, pending(state)));
    entries.set(entry.key, entry);
    stuck++;
  }
  return stuck;
}

function standInEntry(key: string): StoredSaga {
  const at = Date.now();
  const events = standInEvents(randomBytes(12).toString("base64url"), at);
  const { saga, id } = splitSagaKey(key);
  const { version, fingerprint } = replay(saga, id, events);
  const entry = new StoredSaga(key, definitionLabel(saga, version, fingerprint), at, undefined);
  entry.journal = packDecision(events).toString("latin1");
  return entry;
}
