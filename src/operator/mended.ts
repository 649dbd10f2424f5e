// What came of an operator's request to a saga, in the words that the command line and the console share.
import type { ErrorCode } from "../core/errors.js";
import type { Intervention } from "../core/inputs.js";
import type { Answer, Receipt, Status } from "../core/protocol.js";
import type { Tone } from "./words.js";

export type MendResult =
  | Receipt["result"]
  /** A cancel has taken effect, and every undo is done. */
  | "undone"
  | "refused"
  /** It was recorded for some of the saga's stuck steps, and not for the others. */
  | "partial"
  /** No answer came, so it may or may not have been recorded. */
  | "unconfirmed"
  | "unsent";

export interface Mended {
  readonly saga: string;
  readonly id: string;
  readonly result: MendResult;
  readonly why: string;
  readonly status?: Status;
  readonly error?: { readonly code: ErrorCode; readonly message: string };
}

/** The sagas of one bulk action that fared alike. */
export interface MendedGroup {
  readonly result: MendResult;
  readonly words: string;
  readonly tone: Tone;
  readonly sagas: readonly Mended[];
}

const participles = { retry: "retried", resolve: "resolved", cancel: "cancelled", abandon: "abandoned" };

export function mendedFrom({ saga, id, status, step, receipt }: Answer): Mended {
  if (!receipt) return { saga, id, status, result: "unconfirmed", why: "an engine of an earlier release took it" };
  const { result, why } = receipt;
  const mended = { saga, id, status, result, why };
  if (result !== "undoing" && result !== "settling") return mended;
  // A repeat gets the first receipt, and the saga may have moved on since.
  if (status === "compensated") return { ...mended, result: "undone", why: "nothing of it stands" };
  if (status === "completed") return { ...mended, result: "unaffected", why: "it had passed its pivot, and completed" };
  if (status === "compensating") return { ...mended, result: "undoing", why: "its undos are under way" };
  return status === "stuck" ? { ...mended, why: `${why}, but it is stuck at ${step}` } : mended;
}

/** A repeat that reached no engine says nothing of what the attempt before it has done. */
export function afterRepeat(earlier: Mended | undefined, repeat: Mended): Mended {
  return repeat.result === "unsent" && (earlier?.result === "unconfirmed" || earlier?.result === "partial")
    ? earlier
    : repeat;
}

/** Whether the operator has what they asked for, or needs to do nothing more to get it. */
export function isAchieved({ result, status }: Mended): boolean {
  if (result === "unaffected") return status === "compensating" || status === "compensated" || status === "abandoned";
  return result === "applied" || result === "undone" || (result === "undoing" && status !== "stuck");
}

export function mendedWords(type: Intervention["type"], mended: Mended): string {
  const { result, why, status } = mended;
  const done = participles[type];
  const words: Record<MendResult, string> = {
    applied: status === "stuck" ? `${done}, but still stuck` : done,
    undone: "cancelled and undone",
    undoing: status === "stuck" ? `cancelled: ${why}` : "cancelled, and being undone",
    settling: `still settling, so not cancelled yet: ${why}`,
    unaffected: `${isAchieved(mended) ? "not affected" : `not ${done}`}: ${why}`,
    refused: `not ${done}: ${why}`,
    partial: `only partly ${done}: ${why}`,
    unconfirmed: `perhaps ${done}: ${why}`,
    unsent: `not ${done}: ${why}`,
  };
  return words[result];
}

export function mendedTone(mended: Mended): Tone {
  if (isAchieved(mended)) return mended.status === "stuck" ? "warn" : "good";
  return mended.result === "settling" || mended.result === "unconfirmed" ? "warn" : "bad";
}

/** The largest group first. */
export function groupMended(type: Intervention["type"], results: readonly Mended[]): MendedGroup[] {
  const groups = new Map<string, MendedGroup & { sagas: Mended[] }>();
  for (const mended of results) {
    const words = mendedWords(type, mended);
    const group = groups.get(words) ?? { result: mended.result, words, tone: mendedTone(mended), sagas: [] };
    groups.set(words, group);
    group.sagas.push(mended);
  }
  return [...groups.values()].sort((a, b) => b.sagas.length - a.sagas.length);
}
