import { type CurvePoint, type Interval, type Latency, perSecond, Recorder } from "./recorder.js";

/** A run ends at `count` or at `durationMs`, whichever comes first. It needs one of them. */
export interface Plan {
  /** The most work outstanding at once. Without `rate`, the loop keeps exactly this much going. */
  readonly concurrency: number;
  /** Sends a second, at a pace that does not wait for answers. */
  readonly rate?: number;
  readonly count?: number;
  readonly durationMs?: number;
}

/** What came of one send. Only work that `finished` counts toward throughput and latency: a refusal is quick too. */
export interface Result {
  readonly kind: string;
  readonly finished: boolean;
}

/** Does the work numbered `index`, from 0. A rejection ends the whole run. */
export type Send = (index: number) => Promise<Result>;

export interface Progress extends Interval {
  readonly sent: number;
  readonly finished: number;
}

export interface LoopOptions {
  /** Stops sending. The run still waits for what is outstanding. */
  readonly signal?: AbortSignal;
  readonly onProgress?: (progress: Progress) => void;
}

export interface Measurement {
  readonly sent: number;
  readonly finished: number;
  /** Sends that fell due under `rate` but were still held back by `concurrency` when the run ended. */
  readonly unsent: number;
  /** From the first send to the last result. */
  readonly seconds: number;
  readonly perSecond: number;
  readonly latencyMs?: Latency;
  readonly outcomes: Readonly<Record<string, number>>;
  readonly curve: readonly CurvePoint[];
  readonly timeline: readonly Interval[];
}

const intervalMs = 500;

export function runLoad(plan: Plan, send: Send, { signal, onProgress }: LoopOptions = {}): Promise<Measurement> {
  const { concurrency, rate, count = Infinity, durationMs = Infinity } = plan;
  if (count === Infinity && durationMs === Infinity) throw new RangeError("a load needs a count or a duration");
  const total = Math.min(count, rate === undefined ? Infinity : Math.ceil((durationMs * rate) / 1000));
  const recorder = new Recorder();
  const outcomes = new Map<string, number>();
  const startedAt = performance.now();
  const now = (): number => performance.now() - startedAt;
  let sent = 0;
  let outstanding = 0;
  let unsent = 0;
  let sending = true;
  let failure: { error: unknown } | undefined;
  let pacer: NodeJS.Timeout | undefined;

  return new Promise((resolve, reject) => {
    const ticker = setInterval(() => {
      const interval = recorder.cut(now(), outstanding);
      onProgress?.({ ...interval, sent, finished: recorder.count });
      pump();
    }, intervalMs);
    signal?.addEventListener("abort", pump);
    pump();

    function pump(): void {
      while (sending) {
        const nowMs = now();
        const dueMs = rate === undefined ? nowMs : (sent * 1000) / rate;
        const full = outstanding >= concurrency;
        // A send that is late only because our own timer was late still goes out.
        const timeUp = nowMs >= durationMs && (rate === undefined || full);
        if (sent >= total || timeUp || failure || signal?.aborted) {
          sending = false;
          const fellDue = rate === undefined ? 0 : Math.min(total, Math.floor((nowMs * rate) / 1000));
          if (full) unsent = Math.max(0, fellDue - sent);
        } else if (full) {
          return;
        } else if (dueMs > nowMs) {
          pacer ??= setTimeout(pace, Math.min(dueMs - nowMs, intervalMs));
          return;
        } else {
          void sendOne(sent++, dueMs);
        }
      }
      if (outstanding === 0) end();
    }

    function pace(): void {
      pacer = undefined;
      pump();
    }

    /** Latency runs from when the send fell due, so a stall counts against all the work that it held up. */
    async function sendOne(index: number, dueMs: number): Promise<void> {
      outstanding++;
      try {
        const { kind, finished } = await send(index);
        if (finished) recorder.record(now() - dueMs);
        outcomes.set(kind, (outcomes.get(kind) ?? 0) + 1);
      } catch (error) {
        failure ??= { error };
      }
      outstanding--;
      pump();
    }

    function end(): void {
      clearInterval(ticker);
      clearTimeout(pacer);
      signal?.removeEventListener("abort", pump);
      const elapsedMs = now();
      const sinceCutMs = elapsedMs - (recorder.timeline.at(-1)?.atSeconds ?? -Infinity) * 1000;
      // A sliver at the end would plot as a spike or a dip that says nothing.
      if (sinceCutMs >= intervalMs / 2) recorder.cut(elapsedMs, 0);
      if (failure) reject(failure.error);
      else {
        resolve({
          sent,
          finished: recorder.count,
          unsent,
          seconds: Math.round(elapsedMs) / 1000,
          perSecond: perSecond(recorder.count, elapsedMs),
          latencyMs: recorder.latency(),
          outcomes: Object.fromEntries([...outcomes].sort(([, a], [, b]) => b - a)),
          curve: recorder.curve(),
          timeline: recorder.timeline,
        });
      }
    }
  });
}
