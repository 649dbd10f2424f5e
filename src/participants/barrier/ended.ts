import type { LogPosition } from "../../core/protocol.js";
import { unlessAborted } from "../../runtime/maybe-promise.js";
import type { Bus } from "../../transport/bus.js";
import { ask, readPosition } from "../../transport/wire.js";

export interface EndedAnswer {
  /** The ids whose sagas are not live. */
  readonly ended: ReadonlySet<string>;
  /** The present head of each partition that the ids are in. The wire lets an answer leave them out. */
  readonly positions: readonly LogPosition[];
  /** Whether the namespace was made in format 1, so that rows without a position may be its own. */
  readonly upgraded: boolean;
}

const answerWithinMs = 5000;

/**
 * An owner answers only if its log contains what was witnessed. If not, it holds its partition, and this throws.
 * It also throws once `signal` aborts, so that an engine which is frozen or cut off does not hold up a stop.
 */
export async function askEnded(
  bus: Bus,
  saga: string,
  ids: readonly string[],
  witnessed: readonly LogPosition[],
  signal?: AbortSignal,
): Promise<EndedAnswer> {
  signal?.throwIfAborted();
  const asking = ask<Record<string, unknown>>(bus, bus.subjects.ended(saga), { ids, witnessed }, answerWithinMs);
  const { ended, positions = [], upgraded } = await unlessAborted(asking, signal);
  if (!Array.isArray(ended) || !Array.isArray(positions)) throw new Error("the answer has no list of ended sagas");
  return { ended: new Set(ended), positions: positions.map(readPosition), upgraded: upgraded === true };
}
