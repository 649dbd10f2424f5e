const minDelayMs = 100;
const maxDelayMs = 60_000;
const maxAttemptMs = 10_000;
const maxPollMs = 10 * 60_000;

/** How long an attempt may stay silent before it is sent again. */
export function attemptMs(stepTimeoutMs: number): number {
  return Math.min(stepTimeoutMs / 4, maxAttemptMs);
}

/**
 * The pause after a failed attempt. It grows with the op's age and not with a count, so a restart does not reset it.
 * `random` lies between 0 and 1.
 */
export function backoffMs(ageMs: number, random: number, capped = true): number {
  const ceilingMs = Math.min(Math.max(ageMs / 2, 2 * minDelayMs), capped ? maxDelayMs : Infinity);
  return (ceilingMs * (1 + random)) / 2;
}

/** The pause before a participant that answered `pending` is asked again, in case its `complete` was lost. */
export function pollMs(ageMs: number, attemptMs: number, random: number, capped = true): number {
  return (Math.min(Math.max(ageMs / 2, attemptMs), capped ? maxPollMs : Infinity) * (1 + random)) / 2;
}
