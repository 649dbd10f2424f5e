import { build, type Histogram } from "hdr-histogram-js";

/** Milliseconds, to three significant digits. */
export interface Latency {
  readonly p50: number;
  readonly p90: number;
  readonly p99: number;
  readonly p999: number;
  readonly max: number;
}

/** The work that finished in one stretch of a run. */
export interface Interval {
  /** When the stretch ended, from the start of the run. */
  readonly atSeconds: number;
  readonly perSecond: number;
  readonly outstanding: number;
  /** Absent when nothing finished. */
  readonly latencyMs?: Latency;
}

export interface CurvePoint {
  readonly percentile: number;
  readonly latencyMs: number;
}

const curvePercentiles = [0, 25, 50, 65, 75, 85, 90, 95, 97.5, 99, 99.5, 99.75, 99.9, 99.95, 99.99];

/** Latencies for a whole run and for each stretch of it, in memory that does not grow with their number. */
export class Recorder {
  readonly timeline: Interval[] = [];
  readonly #whole = build({ numberOfSignificantValueDigits: 3 });
  readonly #recent = build({ numberOfSignificantValueDigits: 3 });
  #cutAtMs = 0;

  get count(): number {
    return this.#whole.totalCount;
  }

  record(latencyMs: number): void {
    const latencyUs = Math.max(1, Math.round(latencyMs * 1000));
    this.#whole.recordValue(latencyUs);
    this.#recent.recordValue(latencyUs);
  }

  /** Ends the present stretch. */
  cut(atMs: number, outstanding: number): Interval {
    const interval = {
      atSeconds: Math.round(atMs) / 1000,
      perSecond: perSecond(this.#recent.totalCount, atMs - this.#cutAtMs),
      outstanding,
      latencyMs: latencyOf(this.#recent),
    };
    this.timeline.push(interval);
    this.#recent.reset();
    this.#cutAtMs = atMs;
    return interval;
  }

  latency(): Latency | undefined {
    return latencyOf(this.#whole);
  }

  /** Stops at the last percentile that the number of samples can tell from the maximum. */
  curve(): CurvePoint[] {
    return curvePercentiles
      .filter((percentile) => this.count * (100 - percentile) >= 100)
      .map((percentile) => ({ percentile, latencyMs: msAt(this.#whole, percentile) }));
  }
}

export function perSecond(count: number, elapsedMs: number): number {
  return count === 0 ? 0 : Math.round((count / elapsedMs) * 10_000) / 10;
}

function latencyOf(histogram: Histogram): Latency | undefined {
  if (histogram.totalCount === 0) return undefined;
  const at = (percentile: number): number => msAt(histogram, percentile);
  return { p50: at(50), p90: at(90), p99: at(99), p999: at(99.9), max: at(100) };
}

function msAt(histogram: Histogram, percentile: number): number {
  return Number((histogram.getValueAtPercentile(percentile) / 1000).toPrecision(3));
}
