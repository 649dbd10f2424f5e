import { createHash } from "node:crypto";

/**
 * Fit for a subject and for a provider's idempotency header, whatever an item's key holds.
 * Participants store these: changing the rule would run the steps of live sagas again.
 */
export function commandKey(runId: string, step: string): string {
  const token = step.includes(".") ? `_${createHash("sha256").update(step).digest("base64url").slice(0, 22)}` : step;
  return `${runId}-${token}`;
}
