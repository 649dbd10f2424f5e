// The quota by which engines share a command's limits. Each engine changes only its own account, by compare-and-set.
import type { CommandLimit } from "./contract.js";

/** So many permits count until then. */
export type Holding = readonly [until: number, count: number];

export interface Account {
  readonly engine: string;
  readonly rate: readonly Holding[];
  readonly concurrency: readonly Holding[];
  /** Its place in the line of engines that have attempts waiting, which lapses at `until` unless it is renewed. */
  readonly waiting?: { readonly since: number; readonly until: number };
}

/** Leave to send one attempt. */
export interface Permit {
  sentAt: number;
  answeredAt: number | undefined;
}

/** An attempt is taken to reach the provider within this time, unless its answer proves that it did sooner. */
const maxTravelMs = 500;

/**
 * A permit counts against the rate for a whole period after the provider can last have seen its call. Counting from
 * the sending would let a delayed call and a prompt one fall into the same period.
 */
function rateEnd({ rate }: CommandLimit, { sentAt, answeredAt = Infinity }: Permit): number {
  return rate ? Math.min(answeredAt, sentAt + maxTravelMs) + rate.perMs : 0;
}

/** A silent attempt may still be at work. */
function concurrencyEnd({ concurrency, maxCallMs }: CommandLimit, { sentAt, answeredAt }: Permit): number {
  return concurrency && answeredAt === undefined ? sentAt + maxTravelMs + maxCallMs : 0;
}

/** When a permit stops counting against the rate, and against the concurrency. */
export function endsOf(limit: CommandLimit, permit: Permit): [rate: number, concurrency: number] {
  return [rateEnd(limit, permit), concurrencyEnd(limit, permit)];
}

export function isSpent(limit: CommandLimit, permit: Permit, now: number): boolean {
  return rateEnd(limit, permit) <= now && concurrencyEnd(limit, permit) <= now;
}

export function holdingsOf(
  limit: CommandLimit,
  permits: readonly Permit[],
  now: number,
): Pick<Account, "rate" | "concurrency"> {
  const rateEnds = permits.map((permit) => rateEnd(limit, permit));
  const concurrencyEnds = permits.map((permit) => concurrencyEnd(limit, permit));
  return {
    rate: grouped(rateEnds, limit.rate?.perMs ?? 1, now),
    concurrency: grouped(concurrencyEnds, limit.maxCallMs, now),
  };
}

/** Rounds the ends up to a hundredth of their span, so that an account stays small under any limit. */
function grouped(ends: readonly number[], spanMs: number, now: number): Holding[] {
  const stepMs = Math.ceil(spanMs / 100);
  const counts = new Map<number, number>();
  for (const end of ends) {
    const until = Math.ceil(end / stepMs) * stepMs;
    if (end > now) counts.set(until, (counts.get(until) ?? 0) + 1);
  }
  return [...counts];
}

/** The accounts without what has lapsed, which is how a dead engine's permits come back. */
export function liveAccounts(accounts: readonly Account[], now: number): Account[] {
  return accounts
    .map(({ engine, rate, concurrency, waiting }) => ({
      engine,
      rate: rate.filter(([until]) => until > now),
      concurrency: concurrency.filter(([until]) => until > now),
      waiting: waiting && waiting.until > now ? waiting : undefined,
    }))
    .filter(({ rate, concurrency, waiting }) => rate.length > 0 || concurrency.length > 0 || waiting);
}

/** How many permits this account may take. Only the engine that has waited longest may take any. */
export function freePermits(limit: CommandLimit, own: Account, others: readonly Account[]): number {
  const since = own.waiting?.since ?? Infinity;
  const isAhead = ({ engine, waiting }: Account): boolean =>
    waiting !== undefined && (waiting.since < since || (waiting.since === since && engine < own.engine));
  if (others.some(isAhead)) return 0;
  const taken = (kind: "rate" | "concurrency"): number =>
    [own, ...others].flatMap((account) => account[kind]).reduce((sum, [, count]) => sum + count, 0);
  const { rate, concurrency = Infinity } = limit;
  return Math.max(0, Math.min((rate?.calls ?? Infinity) - taken("rate"), concurrency - taken("concurrency")));
}

/** When the next permit comes back without anybody's doing. */
export function nextLapse(accounts: readonly Account[]): number {
  return Math.min(...accounts.flatMap(({ rate, concurrency }) => [...rate, ...concurrency].map(([until]) => until)));
}
