import { messageOf } from "../../core/errors.js";
import { splitSagaKey } from "../../core/names.js";
import { isScheduled } from "../../core/schedule.js";
import type { StoredSaga } from "../../persistence/log/records.js";
import type { PartitionStore } from "../../persistence/partition-store.js";
import { recordStarted } from "../../persistence/schedules.js";
import { retry } from "../../runtime/retry.js";
import type { Bus } from "../../transport/bus.js";
import { retryWhileUnavailable } from "../../transport/jetstream/api.js";

/**
 * Hands an ended saga to the archive. A schedule's saga stays in the log until its tick's claim is cleared: were its id
 * to expire first, the engine that finds the claim would start it again.
 */
export function archiveEnded(bus: Bus, { archive, entries, log }: PartitionStore, entry: StoredSaga): void {
  const { key, ref } = entry;
  if (!isScheduled(key, ref)) {
    archive.add(entry);
    return;
  }
  const { signal } = log;
  const clearClaim = (): Promise<void> =>
    retryWhileUnavailable(signal, () => recordStarted(bus, ref, splitSagaKey(key).id));
  // Nothing else would archive the saga, so even an error that needs a person is tried again.
  const mayRepeat = (error: unknown, failures: number): boolean => {
    if (failures === 1 && !signal.aborted) logFailure(error);
    return true;
  };
  const logFailure = (error: unknown): void =>
    bus.logger.error({ ...splitSagaKey(key), error: messageOf(error) }, "a saga cannot be archived");
  retry(clearClaim, { mayRepeat, signal, firstPauseMs: 500, maxPauseMs: 30_000, ref: false })
    .then(() => entries.get(key) === entry && !signal.aborted && archive.add(entry))
    .catch((error) => signal.aborted || logFailure(error));
}
