const takenPerFree = 3;

/**
 * Whether one of several users of a pool may take another place. Each must leave a third as many free as it holds, so
 * one alone gets three quarters. One that holds none always gets one, even beyond the pool, so however many of them
 * hang, the rest go on.
 */
export function mayTakePlace(taken: number, free: number): boolean {
  return taken === 0 || taken + 1 <= takenPerFree * (free - 1);
}
