// An engine's answers to the questions that operators put to every process.
import { SkaldError } from "../core/errors.js";
import { DataLoss } from "../persistence/data-loss.js";
import { candidates, type Query, type Selected, select } from "../persistence/selection.js";
import type { ActorReport } from "../runtime/worker.js";
import { encode } from "../transport/codec.js";
import { answerSurvey, type FromProcess } from "../transport/survey.js";
import { answerActorSurvey } from "./actor-tree.js";
import { awaitedWords } from "./cluster/hearing.js";
import type { Heartbeat } from "./cluster/membership.js";
import type { Ownership } from "./cluster/ownership.js";
import type { EngineContext } from "./context.js";
import { requireWritable } from "./saga/admission.js";

/** An engine knows which others should answer too. */
export interface PeerList extends FromProcess {
  readonly peers: readonly string[];
}

/** The answer to the survey `status`. */
export interface EngineReport extends PeerList {
  readonly state: Heartbeat["state"] | "starting";
  readonly startedAt: number;
  readonly definitions: readonly string[];
  readonly warnAfterMs: number;
  readonly partitions: readonly PartitionReport[];
  /** Why a partition cannot be opened or written. */
  readonly troubles: readonly { readonly partition: number; readonly message: string; readonly held?: true }[];
  /** Why it takes no partition, if its definitions do not go with another engine's. */
  readonly conflict?: string;
  /** The id of the key with which it encrypts, and that of one which another engine uses and it lacks. */
  readonly key?: string;
  readonly lackedKey?: string;
}

export interface PartitionReport {
  readonly partition: number;
  readonly mailbox: number;
  readonly sending: number;
  readonly archiveBacklog: number;
  readonly logQueueBytes: number;
}

/** The answer to the survey `actors`. */
export interface TreeReport extends PeerList {
  readonly tree: ActorReport;
}

/** The survey `list`, which only the engine that it names answers. */
export interface ListQuestion {
  readonly engine: string;
  readonly partition: number;
  readonly query: Query;
}

const maxRowsPerAnswer = 4000;

/** Returns a function that ends the answering. */
export function answerSurveys(context: EngineContext, ownership: Ownership, tree: () => ActorReport): () => void {
  const { bus, id, definitions, warnAfterMs } = context;
  const startedAt = Date.now();
  const peerList = (): PeerList => ({
    id,
    peers: ownership.membership.peers().flatMap(({ engine, state }) => (state === "leaving" ? [] : [engine])),
  });
  const status = (): EngineReport => ({
    ...peerList(),
    state: ownership.starting ? "starting" : ownership.heartbeat().state,
    startedAt,
    definitions: definitions.labels,
    warnAfterMs,
    partitions: partitionsOf(ownership),
    troubles: troublesOf(ownership),
    conflict: ownership.conflict,
    key: bus.keys.current,
    lackedKey: ownership.lackedKey,
  });
  const stops = [
    answerSurvey(bus, "status", status),
    answerSurvey(bus, "actors", (): TreeReport => ({ ...peerList(), tree: fitTree(tree(), bus.maxPayload / 2) })),
    answerActorSurvey(context, ownership),
    answerSurvey(bus, "list", (question) =>
      question.engine === id ? list(context, ownership, question as unknown as ListQuestion) : undefined,
    ),
  ];
  return () => {
    for (const stop of stops) stop();
  };
}

function partitionsOf({ owned }: Ownership): PartitionReport[] {
  return [...owned].flatMap(([number, { partition, store }]) =>
    partition
      ? {
          partition: number,
          mailbox: partition.sagas.backlog,
          sending: partition.sender.size,
          archiveBacklog: store.archive.backlog,
          logQueueBytes: store.log.queuedBytes,
        }
      : [],
  );
}

function troublesOf({ owned }: Ownership): EngineReport["troubles"] {
  return [...owned].flatMap(([partition, { fault, store, partition: served }]) => {
    if (fault) return { partition, message: fault.message, held: fault instanceof DataLoss || undefined };
    const error = store.log.trouble?.error ?? store.archive.trouble ?? (served && store.archive.index.damage);
    const awaited = served?.hearing.awaited.map((name) => `some sagas wait, because ${awaitedWords(name)}`) ?? [];
    return [...(error ? [error.message] : []), ...awaited].map((message) => ({ partition, message }));
  });
}

/** With many partitions the tree goes without its sagas' own actors, whose supervisors still count them. */
function fitTree(tree: ActorReport, maxBytes: number): ActorReport {
  const prune = (node: ActorReport, depth: number): ActorReport => ({
    ...node,
    children: depth === 0 ? undefined : node.children?.map((child) => prune(child, depth - 1)),
  });
  return encode(tree).length <= maxBytes ? tree : prune(tree, 2);
}

async function list(
  { bus, warnAfterMs }: EngineContext,
  { owned }: Ownership,
  { partition: number, query }: ListQuestion,
): Promise<Selected> {
  if (!Array.isArray(query?.statuses) || !(query.limit >= 0)) {
    throw new SkaldError("invalid", "query must have statuses and a limit");
  }
  const store = owned.get(number)?.partition?.store;
  if (!store) throw new SkaldError("unavailable", `this engine does not serve partition ${number}`);
  const limit = Math.min(query.limit, maxRowsPerAnswer);
  let selected = await select(candidates(store.entries, query), { ...query, limit }, warnAfterMs);
  while (selected.rows.length > 1 && encode(selected).length > bus.maxPayload) {
    selected = { ...selected, rows: selected.rows.slice(0, selected.rows.length / 2), more: true };
  }
  // The rows may show decisions that are still being written.
  if (!store.log.idle || store.log.signal.aborted) {
    requireWritable(store.log);
    await store.log.append();
  }
  return selected;
}
