import { randomUUID } from "node:crypto";
import { SkaldError } from "../core/errors.js";
import { checkId, checkName } from "../core/names.js";

/** One saga, or all that have a ref. */
export type EraseTarget =
  | { readonly saga: string; readonly id: string; readonly ref?: undefined }
  | { readonly saga?: string; readonly id?: undefined; readonly ref: string };

export interface EraseRequest {
  readonly erase: EraseTarget;
  readonly by: string;
  readonly reason: string;
  /** An erasure may take longer than a request can wait. A repeat under this id asks how it stands. */
  readonly requestId: string;
}

export const pendingAfterMs = 1000;

/** The answer while the work goes on. */
export interface Pending {
  readonly pending: true;
}

/** Every erasure of a page's sagas must fit in one message. */
const maxLengths = { by: 200, reason: 500 };

export function readEraseRequest(body: Record<string, unknown>): EraseRequest {
  const [by, reason] = (["by", "reason"] as const).map((field) => {
    const value = body[field];
    if (typeof value === "string" && value.trim() && value.length <= maxLengths[field]) return value.toWellFormed();
    throw new SkaldError("invalid", `${field} is required, as a text of up to ${maxLengths[field]} characters`);
  }) as [string, string];
  return { erase: targetIn(body), by, reason, requestId: checkId(body.requestId ?? randomUUID(), "requestId") };
}

function targetIn({ saga = null, id = null, ref = null }: Record<string, unknown>): EraseTarget {
  if ((id === null) === (ref === null)) throw new SkaldError("invalid", "give either a saga and its id, or a ref");
  if (id !== null) return { saga: checkName(saga, "the saga's name"), id: checkId(id) };
  return { ...(saga !== null && { saga: checkName(saga, "the saga's name") }), ref: checkId(ref, "ref") };
}
