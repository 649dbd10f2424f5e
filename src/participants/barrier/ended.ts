import type { LogPosition } from "../../core/protocol.js";
import type { Bus } from "../../transport/bus.js";
import { ask, readPosition } from "../../transport/wire.js";

export interface EndedAnswer {
  /** The ids whose sagas are not live. */
  readonly ended: ReadonlySet<string>;
  /** The present head of each partition that the ids are in. An engine of format 1 gives none. */
  readonly positions: readonly LogPosition[];
  /** Whether the namespace was made in format 1, so that rows without a position may be its own. */
  readonly upgraded: boolean;
}

const answerWithinMs = 5000;

/** An owner answers only if its log contains what was witnessed. If not, it holds its partition, and this throws. */
export async function askEnded(
  bus: Bus,
  saga: string,
  ids: readonly string[],
  witnessed: readonly LogPosition[],
): Promise<EndedAnswer> {
  const subject = bus.subjects.ended(saga);
  const answer = await ask<Record<string, unknown>>(bus, subject, { ids, witnessed }, answerWithinMs);
  const { ended, positions = [], upgraded } = answer;
  if (!Array.isArray(ended) || !Array.isArray(positions)) throw new Error("the answer has no list of ended sagas");
  return { ended: new Set(ended), positions: positions.map(readPosition), upgraded: upgraded === true };
}
