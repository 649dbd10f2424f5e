// An owner's share of an erasure: its partition's log, its pages of the archive, and its own memory.
import { setTimeout as sleep } from "node:timers/promises";
import { allHaveHeard } from "../../choreography/streams/subscriber-lag.js";
import type { Remnant } from "../../core/erasure.js";
import { SkaldError } from "../../core/errors.js";
import { sagaKey, splitSagaKey } from "../../core/names.js";
import { Field, type StoredSaga } from "../../persistence/log/records.js";
import type { PartitionStore } from "../../persistence/partition-store.js";
import type { Bus } from "../../transport/bus.js";
import type { EraseRequest, EraseTarget, Pending } from "../../transport/erase-request.js";
import { requireWritable } from "../saga/admission.js";
import type { Partition } from "../saga/partition.js";
import { Jobs } from "./jobs.js";

export interface PartitionErasure {
  readonly keys: readonly string[];
  readonly remnants: readonly Remnant[];
}

const archivedWithinMs = 20_000;
const heardWithinMs = 3000;
const pollMs = 20;
const jobsOf = new WeakMap<PartitionStore, Jobs<PartitionErasure>>();

const whyLeft = {
  denied:
    "the archive denies deletes, as those of earlier releases do. Skald shows its payloads no more, but the stream " +
    "itself gives them to whoever may read it",
  torn: "the archive has the beginning of a page that was never finished, which may hold its payloads",
};

export async function eraseIn(
  { context, store, reads }: Partition,
  request: EraseRequest,
): Promise<PartitionErasure | Pending> {
  requireWritable(store.log);
  if (store.archive.trouble) throw store.archive.trouble;
  const jobs = jobsOf.get(store) ?? new Jobs();
  jobsOf.set(store, jobs);
  return jobs.answer(request, () => erase(context.bus, store, request).finally(() => reads.forget()));
}

async function erase(
  bus: Bus,
  store: PartitionStore,
  { erase: target, by, reason }: EraseRequest,
): Promise<PartitionErasure> {
  const only = target.id === undefined ? undefined : sagaKey(target.saga, target.id);
  const isWanted = (key: string, ref: string | null | undefined): boolean => matches(target, key, ref);
  const inLog = [...store.entries.values()].filter(({ key, ref }) => isWanted(key, ref));
  const live = inLog.filter(({ ended }) => !ended);
  if (only && live[0])
    throw new SkaldError("conflict", `${only} is ${live[0].status}, and only an ended saga can be erased`);
  const remnants = live.map(({ key, status }): Remnant => {
    return { ...splitSagaKey(key), where: "live", message: `it is ${status}, and only an ended saga can be erased` };
  });
  for (const entry of inLog.filter(({ ended }) => ended)) await archive(store, entry);
  if (inLog.length > live.length) await awaitSubscribers(bus, store.log.checkpoint.archive.newest[0]);
  // This throws if the saga's page is lost, which must not pass for there being no such saga.
  if (only && !(await store.archive.index.find(only))) {
    await store.log.append();
    throw new SkaldError("notFound", `there is no saga ${only}`);
  }
  const erasure = { by, reason, at: Date.now() };
  const { records, left, lost } = await store.erase(
    (record) => isWanted(record[Field.key], record[Field.ref]),
    erasure,
  );
  for (const { key, why, until } of left) {
    const message = whyLeft[why];
    remnants.push({ ...splitSagaKey(key), where: "archive", message, ...(Number.isFinite(until) && { until }) });
  }
  // By its id, the index has shown which page has the saga.
  for (const [seq] of only ? [] : lost) {
    const message = `the archive has lost page ${seq}, which may have had sagas with that ref`;
    remnants.push({ saga: target.saga ?? "*", id: "*", where: "archive", message });
  }
  return { keys: [...new Set(records.map((record) => record[Field.key]))], remnants };
}

function matches({ saga, id, ref }: EraseTarget, key: string, itsRef: string | null | undefined): boolean {
  if (id !== undefined) return key === sagaKey(saga, id);
  return itsRef === ref && (saga === undefined || splitSagaKey(key).saga === saga);
}

/** A saga that is erased right after its end is still heard by the subscribers that are there. Nobody waits for the others. */
async function awaitSubscribers(bus: Bus, seq: number): Promise<void> {
  const giveUpAt = performance.now() + heardWithinMs;
  while (!(await allHaveHeard(bus, seq)) && performance.now() < giveUpAt) await sleep(5 * pollMs);
}

/** Has the log forget an ended saga now. One with a dead letter to send is not ready for that yet. */
async function archive(store: PartitionStore, entry: StoredSaga): Promise<void> {
  const giveUpAt = performance.now() + archivedWithinMs;
  while (store.entries.get(entry.key) === entry) {
    if (performance.now() > giveUpAt) throw new SkaldError("unavailable", `${entry.key} could not be archived yet`);
    await store.log.append();
    await store.archive.flush();
    if (store.entries.get(entry.key) === entry) await sleep(pollMs);
  }
}
