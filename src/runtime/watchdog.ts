// Runs users' synchronous code so that it can be stopped. All the jobs of one turn of the event loop share one timeout.
import { getHeapStatistics } from "node:v8";
import { Stoppable } from "./stoppable.js";
import type { Timings } from "./timings.js";

/** A job was stopped for good. The message completes a sentence about its code. */
export class Runaway extends Error {}

interface Job {
  readonly work: () => unknown;
  readonly endsSlice: ((result: never) => boolean) | undefined;
  readonly label: string | undefined;
  readonly resolve: (result: never) => void;
  readonly reject: (error: unknown) => void;
  /** How often it has been stopped. */
  stops: number;
  /** How many of its last tries in a row had the whole time and used no processor. */
  idleStops: number;
}

/** No job begins later than this in a time slice, so that heartbeats and messages get their turn. */
const sliceMs = 20;
const idleStopsOfBlocked = 3;
/** A native call ends before its timeout can act, and so looks like a frozen process in every try. */
const maxStops = 8;
/** More than the young generation can hold in garbage. */
const minHeapAllowance = 48 * 2 ** 20;
/** One for the process, since its session is never closed. */
let stoppable: Stoppable | undefined;

export class Watchdog {
  readonly #limitMs: number;
  readonly #stoppable: Stoppable;
  #queue: Job[] = [];
  /** Jobs that are tried one at a time, by label. The labels take turns, in the map's order. */
  readonly #paced = new Map<string | undefined, Job[]>();
  /** Labels whose last job was stopped. Their other jobs are likely to run the same code, so they are paced too. */
  readonly #suspects = new Set<string | undefined>();
  /** Labels whose last turn went to an untried job. */
  readonly #owedRetry = new Set<string | undefined>();
  #sliceIsDue = false;

  constructor(limitMs: number) {
    this.#limitMs = limitMs;
    stoppable ??= new Stoppable();
    this.#stoppable = stoppable;
  }

  /**
   * `work` may be stopped anywhere, without its `finally` blocks, and run again. Rejects with a `Runaway` in the end.
   * A result for which `endsSlice` holds reaches its caller before another job begins.
   * Jobs with one `label` run the same code.
   */
  run<Result>(work: () => Result, endsSlice?: (result: Result) => boolean, label?: string): Promise<Result> {
    return new Promise((resolve, reject) => {
      const job = { work, endsSlice, label, resolve, reject, stops: 0, idleStops: 0 };
      (this.#suspects.has(label) ? (this.#paced.get(label) as Job[]) : this.#queue).push(job);
      this.#runSoon();
    });
  }

  /** How long a coming try may keep the thread, if that is longer than the limit. Otherwise 0. */
  get overtimeMs(): number {
    const longestMs = [...this.#paced.values()].flat().reduce((most, job) => Math.max(most, this.#timeFor(job)), 0);
    return longestMs > this.#limitMs ? longestMs : 0;
  }

  /**
   * The time doubles with each stop, so that code which allocates is caught while the heap still has room. It passes the
   * limit only in a process that is starved.
   */
  #timeFor({ stops, idleStops }: Job): number {
    return this.#limitMs * (idleStops > 0 ? 1 : Math.min(2 ** stops / 4, 8));
  }

  #runSoon(): void {
    if (this.#sliceIsDue || this.#queue.length === 0) return;
    this.#sliceIsDue = true;
    setImmediate(() => {
      this.#sliceIsDue = false;
      // A paced try may have taken the jobs away meanwhile.
      if (this.#queue.length > 0) this.#try(this.#queue, this.#limitMs / 4);
      this.#runSoon();
    });
  }

  /** Between two tries, other jobs and the heartbeats get as much time as one try took, up to the limit. */
  #tryAgain(afterMs: number): void {
    setTimeout(() => {
      const [label, lane] = this.#paced.entries().next().value as [string | undefined, Job[]];
      const job = this.#takeNext(label, lane);
      const { stops } = job;
      const began = performance.now();
      this.#try([job], this.#timeFor(job));
      const finished = job.stops === stops;
      const rest = finished ? lane.filter((other) => other.stops > 0) : lane;
      if (finished) this.#queue = this.#queue.concat(lane.filter((other) => other.stops === 0));
      if (finished || rest.length === 0) this.#suspects.delete(label);
      this.#paced.delete(label);
      if (rest.length > 0) this.#paced.set(label, rest);
      this.#runSoon();
      if (this.#paced.size > 0) this.#tryAgain(Math.min(performance.now() - began, this.#limitMs));
    }, afterMs);
  }

  /** Turns alternate: an untried job may be healthy, and a stream of those must not put off every verdict. */
  #takeNext(label: string | undefined, lane: Job[]): Job {
    const untried = this.#owedRetry.delete(label) ? undefined : lane.find(({ stops }) => stops === 0);
    if (untried) this.#owedRetry.add(label);
    const job = untried ?? lane.reduce((most, other) => (other.stops > most.stops ? other : most));
    lane.splice(lane.indexOf(job), 1);
    return job;
  }

  /** Takes the jobs that it begins out of the list. */
  #try(jobs: Job[], timeoutMs: number): void {
    const outcomes: { result?: unknown; error?: unknown; threw: boolean }[] = [];
    const heapBefore = heapInUse();
    // It takes a system call, and only a try that has the whole time is judged by it.
    const cpuBefore = timeoutMs >= this.#limitMs ? process.cpuUsage() : undefined;
    const began = performance.now();
    let begun = 0;
    const runJobs = (): void => {
      do {
        const { work, endsSlice } = jobs[begun++] as Job;
        try {
          const result = work();
          outcomes.push({ result, threw: false });
          if (endsSlice?.(result as never)) return;
        } catch (error) {
          outcomes.push({ error, threw: true });
        }
      } while (begun < jobs.length && performance.now() - began < sliceMs);
    };
    this.#stoppable.run(runJobs, Math.ceil(timeoutMs));
    // If the time ran out, the job that has no outcome is the one that was running.
    for (const [index, job] of jobs.splice(0, Math.max(1, begun)).entries()) {
      const outcome = outcomes[index];
      if (outcome?.threw) job.reject(outcome.error);
      else if (outcome) job.resolve(outcome.result as never);
      else {
        const { user, system } = process.cpuUsage(cpuBefore);
        this.#judge(job, timeoutMs, performance.now() - began, (user + system) / 1000, heapInUse() - heapBefore);
      }
    }
  }

  /** The clock alone proves nothing: it also runs while the process is frozen, or waits for a processor. */
  #judge(job: Job, timeoutMs: number, tookMs: number, cpuMs: number, grownBytes: number): void {
    const limitMs = this.#limitMs;
    const allowance = Math.max(minHeapAllowance, getHeapStatistics().heap_size_limit / 8);
    const hadItsTime = timeoutMs >= limitMs;
    // A timeout that fires late shows that the whole process stood still, and not only this thread.
    const idle = hadItsTime && cpuMs < timeoutMs / 50 && tookMs < timeoutMs + limitMs / 10;
    job.idleStops = idle ? job.idleStops + 1 : 0;
    job.stops++;
    if (grownBytes > allowance) {
      job.reject(new Runaway(`took more than ${Math.round(allowance / 2 ** 20)} MiB of memory`));
    } else if (hadItsTime && (cpuMs >= limitMs / 2 || job.idleStops === idleStopsOfBlocked || job.stops >= maxStops)) {
      job.reject(new Runaway(`did not finish within ${limitMs / 1000}s`));
    } else {
      if (this.#paced.size === 0) this.#tryAgain(Math.min(tookMs, limitMs));
      this.#pace(job);
    }
  }

  #pace(stopped: Job): void {
    const { label } = stopped;
    const lane = this.#paced.get(label) ?? [];
    this.#paced.set(label, lane);
    if (label !== undefined) {
      this.#suspects.add(label);
      for (const job of this.#queue) if (job.label === label) lane.push(job);
      this.#queue = this.#queue.filter((job) => job.label !== label);
    }
    lane.push(stopped);
  }
}

const watchdogs = new WeakMap<Timings, Watchdog>();

/** The partitions of an engine share one, so that their decisions share its slices. */
export function watchdogOf(timings: Timings): Watchdog {
  const watchdog = watchdogs.get(timings) ?? new Watchdog(timings.sagaCodeMs);
  watchdogs.set(timings, watchdog);
  return watchdog;
}

function heapInUse(): number {
  const { used_heap_size, external_memory } = getHeapStatistics();
  return used_heap_size + external_memory;
}
