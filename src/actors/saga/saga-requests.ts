// Answers the requests about one partition's sagas, on the engine that owns it.

import { answerOf, hasArrived, hasFinished, historyOf } from "../../core/answer.js";
import { checkInput, type Decided } from "../../core/decide.js";
import { findStep, resultSchema, type SagaDefinition } from "../../core/definition.js";
import type { Draft } from "../../core/drafts.js";
import { SkaldError } from "../../core/errors.js";
import type { SagaEvent } from "../../core/events.js";
import { replay } from "../../core/evolve.js";
import type { SagaInput } from "../../core/inputs.js";
import { isQueued } from "../../core/key-queue.js";
import { isLost } from "../../core/lost.js";
import { Misfit } from "../../core/misfit.js";
import { sagaKey, splitSagaKey } from "../../core/names.js";
import type { Answer, LogPosition } from "../../core/protocol.js";
import { isIntervention, receiptFor } from "../../core/receipts.js";
import { jsonSchemaOf } from "../../core/schema.js";
import type { SagaState } from "../../core/state.js";
import { DataLoss } from "../../persistence/data-loss.js";
import { eventsIn, packDecision, stateIn } from "../../persistence/journal.js";
import { PartitionLost } from "../../persistence/log/log.js";
import type { StoredSaga } from "../../persistence/log/records.js";
import { readableDecisions, readableState, unreadable } from "../../persistence/lost-sagas.js";
import { beginTrace } from "../../telemetry/tracer.js";
import type { EndedAnswer, EndedRequest, SagaRequest } from "../../transport/requests.js";
import type { Attempts } from "../delivery/command-delivery.js";
import { requireRoom, requireWritable } from "./admission.js";
import { migrationOf } from "./migrations.js";
import type { Partition } from "./partition.js";
import { newRunId } from "./run-id.js";

/** The answer to `admin.inspect`. A long journal comes in pages: ask again `from` the number of events so far. */
export interface Inspection {
  readonly events: readonly SagaEvent[];
  readonly eventCount: number;
  readonly attempts: readonly Attempts[];
  readonly engine: string;
  readonly partition: number;
  /** For a request with `step`: the JSON Schema of that step's output or signal. */
  readonly schema?: Record<string, unknown>;
}

const inspectionPageBytes = 128 * 1024;

/** A decoded state is never in a function that waits for long, since the function would keep it alive. */
export async function serve(partition: Partition, request: SagaRequest): Promise<Answer | Inspection> {
  const { action, waitMs, until } = request;
  const key = sagaKey(request.saga, request.id);
  const { store, sagas, reads, waiters } = partition;
  if (action.type === "inspect") {
    const events = await reads.inspected(key, action.from, () => durableEventsOf(partition, key));
    const inspection = inspect(partition, key, events, action.from);
    if (action.step === undefined) return inspection;
    const { definition } = partition.rulesFor(replay(request.saga, request.id, events));
    const schema = definition && resultSchema(findStep(definition, action.step));
    return { ...inspection, schema: schema && jsonSchemaOf(schema) };
  }
  const migration =
    action.type === "migrate"
      ? await migrationOf(partition.context, request.saga, store.entries.get(key)?.label, action)
      : undefined;
  const turn = !sagas.isActive(key) && reads.turnFor(store.entries.get(key));
  if (turn) await turn;
  const known = (): boolean => store.entries.has(key) || sagas.isActive(key);
  // From the end of this look-up to the actor's first message nothing may wait, or two starts could both find nothing.
  const archived = !known() && store.archive.index.mayHold(key) ? await reads.archived(store, key) : undefined;
  const decided = await apply(partition, key, request, known() ? store.entries.get(key) : archived, migration);
  let { state } = decided;
  if (state.runId === "") return notFound(partition, key);
  const created = action.type === "start" ? decided.events[0]?.type === "started" : undefined;
  const receipt = isIntervention(action) ? receiptFor(action, state, decided.events) : undefined;
  if (action.type === "start" && isQueued(state)) state = await placed(partition, key, state);
  if (waitMs === 0 || hasArrived(state, until)) return answerTo(partition, request, state, { created, receipt });
  const released = waiters.wait(key, state, waitMs, until);
  const entry = store.entries.get(key);
  if (!sagas.isActive(key) && entry && store.isDurable(entry)) waiters.park(key, entry);
  return released.then((last) => {
    // A wait that the closing of the log has cut short goes on at the next owner, which gives the history.
    const asked = store.log.signal.aborted ? { ...request, history: false } : request;
    return answerTo(partition, asked, last(), { created, receipt });
  });
}

function answerTo(
  partition: Partition,
  { saga, id, until, history }: SagaRequest,
  state: SagaState,
  { created, receipt }: Pick<Answer, "created" | "receipt">,
): Answer | Promise<Answer> {
  const answer: Draft<Answer> = answerOf(state);
  if (created !== undefined) answer.created = created;
  if (receipt) answer.receipt = receipt;
  if (until !== undefined) answer.reached = hasFinished(state, until);
  return history ? withHistory(partition, sagaKey(saga, id), answer) : answer;
}

async function withHistory(partition: Partition, key: string, answer: Answer): Promise<Answer> {
  return { ...answer, history: historyOf(await durableEventsOf(partition, key)) };
}

function apply(
  partition: Partition,
  key: string,
  request: SagaRequest,
  entry: StoredSaga | undefined,
  migration: SagaInput | undefined,
): Decided | Promise<Decided> {
  requireOpen(partition);
  const { sagas, context } = partition;
  const { action, until } = request;
  const input: SagaInput =
    action.type === "start"
      ? {
          type: "start",
          runId: newRunId(),
          input: action.sent,
          sent: action.sent,
          ref: action.ref,
          delay: action.delay ?? undefined,
          trace: action.trace ?? (entry ? undefined : beginTrace(request.saga)),
        }
      : action.type === "get" || action.type === "inspect"
        ? { type: "woke" }
        : action.type === "migrate"
          ? (migration as SagaInput)
          : action;
  const awake = sagas.isActive(key);
  if (!entry && action.type === "start") {
    if (Date.now() > (action.notAfter ?? Infinity)) throw new SkaldError("unavailable", "the start came too late");
    const definition = context.definitions.forStart(request.saga);
    checkUntil(definition, until);
    return tell(partition, key, input, awake ? 0 : requireRoom(partition, definition));
  }
  const state = awake ? sagas.stateOf(key) : entry && (entry.ended ? stateIn(entry) : readableState(entry));
  if (state && isLost(state) && entry?.status !== "stuck")
    partition.quarantine(key, unreadable(entry as StoredSaga) ?? "");
  if (!state && !awake) return notFound(partition, key);
  if (state?.runId) {
    checkUntil(partition.rulesFor(state).definition, until);
    if (input.type === "woke" || !checkInput(state, input)) return { state, events: [] };
  }
  return tell(partition, key, input);
}

/** A start is answered only once the saga has its place in line, so that a start which follows it is behind it. */
async function placed(partition: Partition, key: string, state: SagaState): Promise<SagaState> {
  const { turns, store } = partition;
  // A new owner may not have woken the saga yet.
  if (!turns.has(key)) await tell(partition, key, { type: "woke" });
  await turns.placed(key);
  // Its turn may have come meanwhile, and a caller who waits must not miss what happened then.
  const entry = store.entries.get(key) ?? (await store.archive.index.find(key));
  requireOpen(partition);
  if (partition.sagas.isActive(key)) return (await tell(partition, key, { type: "woke" })).state;
  return entry ? stateIn(entry) : state;
}

function tell(partition: Partition, key: string, input: SagaInput, reservedBytes = 0): Promise<Decided> {
  const { sagas, store, logger } = partition;
  requireWritable(store.log);
  let reserved = reservedBytes;
  partition.admittedBytes += reserved;
  const release = (): void => {
    partition.admittedBytes -= reserved;
    reserved = 0;
  };
  return new Promise((resolve, reject) => {
    const done = (decided: Decided): void => {
      release();
      resolve(decided);
    };
    const refused = (error: unknown): void => {
      release();
      if (error instanceof Misfit && error.threw)
        logger.warn({ ...splitSagaKey(key), error: error.detail }, "a schema or a queue's key threw");
      reject(error);
    };
    sagas.send(key, { input, done, refused });
  });
}

/**
 * Call after a wait, before reading an entry. While the log is open, a saga without an actor is durable. Closing it stops
 * every actor, and leaves their last decisions in the entries, written or not.
 */
function requireOpen({ store, partition }: Partition): void {
  if (store.log.signal.aborted) throw new PartitionLost(partition);
}

function checkUntil(definition: SagaDefinition | undefined, until: string | undefined): void {
  if (until === undefined || !definition || findStep(definition, until)) return;
  throw new SkaldError(
    "invalid",
    `until names no step of saga ${definition.name}: it has ${[...definition.paths.keys()].join(", ")}`,
  );
}

/** An idle owner may have been fenced without knowing, and the saga started elsewhere. Only a write can tell. */
async function notFound({ store }: Partition, key: string): Promise<never> {
  requireWritable(store.log);
  await store.log.append();
  throw new SkaldError("notFound", `there is no saga ${key}`);
}

async function durableEventsOf(partition: Partition, key: string): Promise<SagaEvent[]> {
  const { store, reads } = partition;
  await reads.turnFor(store.entries.get(key));
  const entry = store.entries.get(key) ?? (await reads.archived(store, key));
  requireOpen(partition);
  if (!entry) return notFound(partition, key);
  const events = entry.ended ? eventsIn(entry.journal) : readableDecisions(entry).flat();
  if (store.isDurable(entry)) return events;
  requireWritable(store.log);
  await store.log.append();
  return events;
}

function inspect(
  { sender, context, partition }: Partition,
  key: string,
  all: readonly SagaEvent[],
  from: number,
): Inspection {
  const events: SagaEvent[] = [];
  let bytes = 0;
  for (const event of all.slice(from)) {
    bytes += packDecision([event]).length;
    if (bytes > inspectionPageBytes && events.length > 0) break;
    events.push(event);
  }
  const attempts = sender.deliveriesOf(key).map((delivery) => delivery.report());
  return { events, eventCount: all.length, attempts, engine: context.id, partition };
}

/** An unknown saga counts as ended only because the log has proved whole, and contains all that the asker has seen. */
export async function endedAmong({ store }: Partition, request: EndedRequest): Promise<EndedAnswer> {
  const { saga, ids, witnessed } = request;
  requireWritable(store.log);
  await store.requireContains(witnessed).catch((error) => {
    throw error instanceof DataLoss ? new SkaldError("unavailable", `the partition is held: ${error.message}`) : error;
  });
  const ended = ids.filter((id) => store.entries.get(sagaKey(saga, id))?.ended ?? true);
  // Makes the ends that we have just seen durable, and proves that no other owner knows better.
  await store.log.append();
  return { ended, positions: [store.log.position as LogPosition] };
}
