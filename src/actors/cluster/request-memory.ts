import { SkaldError } from "../../core/errors.js";
import { sizeOf } from "../../core/size.js";
import { memoryBudget } from "../../runtime/memory.js";

/** What an open request takes beside its body. */
const overheadBytes = 1024;
/** Up to this weight, as a cancel or a signal with little data has, a request may use twice the share. */
const smallBytes = 4096;

let openBytes = 0;

export function weighRequest(request: object, encodedBytes: number): number {
  return overheadBytes + encodedBytes + sizeOf(request);
}

/** Carries a request out if there is memory to hold it meanwhile. Large requests cannot crowd out small ones. */
export async function holding<T>(bytes: number, carryOut: () => Promise<T>): Promise<T> {
  if (openBytes >= memoryBudget.requests * (bytes > smallBytes ? 1 : 2))
    throw new SkaldError("busy", "too many requests are waiting for answers");
  openBytes += bytes;
  try {
    return await carryOut();
  } finally {
    openBytes -= bytes;
  }
}
