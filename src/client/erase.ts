import { randomUUID } from "node:crypto";
import { hostname } from "node:os";
import type { ErasureReport } from "../core/erasure.js";
import { checkOptions } from "../core/options.js";
import { type Pending, readEraseRequest } from "../transport/erase-request.js";

export interface EraseOptions {
  /** It stays in the journal, so keep personal data out of it. */
  readonly reason: string;
  /** Default: this host's name. */
  readonly by?: string;
}

/** Asks until the engine has finished. */
export async function eraseThrough(
  ask: (body: object) => Promise<ErasureReport | Pending>,
  target: object,
  options: EraseOptions,
): Promise<ErasureReport> {
  checkOptions("erase()", options, { by: true, reason: true });
  const author = { by: options?.by ?? hostname(), reason: options?.reason, requestId: randomUUID() };
  const body = { ...readEraseRequest({ ...target, ...author }).erase, ...author };
  for (;;) {
    const answer = await ask(body);
    if (!("pending" in answer)) return answer;
  }
}
