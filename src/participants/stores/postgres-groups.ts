import { outsideScopes } from "../../runtime/handler-scope.js";
import { endOfTurn } from "../../runtime/maybe-promise.js";
import type { Job } from "./job.js";
import { Pace } from "./pace.js";

/** A session keeps track of 64 subtransactions cheaply, and a job may use some of its own. */
const maxGroupSize = 32;
/** How long jobs gather behind a group that is at work, before they take another connection. */
const gatherForMs = 20;
/** A group's jobs run one after another, so work that takes longer than this is better off on a connection of its own. */
const slowMs = 100;

/** How a group ended, if it did not commit. */
export interface GroupFailure<Tx> {
  readonly culprit: Job<Tx> | undefined;
  /** Set if the failure is the culprit's own, so that it would fail alone too. */
  readonly own?: { readonly error: unknown };
}

export interface GroupRunner<Tx> {
  /** Settles the jobs, or tells why it has not. It never rejects. */
  together(jobs: readonly Job<Tx>[]): Promise<GroupFailure<Tx> | undefined>;
  /** Settles the job. It never rejects. */
  alone(job: Job<Tx>): Promise<void>;
}

/** Gathers jobs into shared transactions. With nothing at work a job begins at once, so only load makes groups. */
export class PostgresGroups<Tx> {
  readonly #runner: GroupRunner<Tx>;
  readonly #pace = new Pace();
  /** By key: two jobs on one row must not share, because all rows are claimed before any job runs. */
  #gathered = new Map<string | Job<Tx>, Job<Tx>>();
  /** Until when others gather behind each group at work. A lone job that takes long is no sign of load. */
  readonly #atWork = new Map<readonly Job<Tx>[], number>();
  /** The jobs of groups at work, other than the first of each. */
  #followers = 0;
  #timer: NodeJS.Timeout | undefined;

  constructor(runner: GroupRunner<Tx>) {
    this.#runner = runner;
  }

  get backlog(): number {
    return this.#gathered.size + this.#followers;
  }

  add(job: Job<Tx>): void {
    const { kind, key = job } = job.sharing as { kind: string; key?: string };
    outsideScopes(() => {
      if (this.#pace.wasSlowLately(kind) || this.#gathered.has(key)) return void this.#alone(job);
      const { size } = this.#gathered.set(key, job);
      if (size === maxGroupSize) void this.#send();
      else if (size === 1 && this.#isBusy) this.#timer = setTimeout(() => this.#send(), gatherForMs);
      else if (size === 1) void endOfTurn().then(() => this.#send());
    });
  }

  get #isBusy(): boolean {
    const now = performance.now();
    return [...this.#atWork.values()].some((until) => now < until);
  }

  async #send(): Promise<void> {
    const jobs = [...this.#gathered.values()];
    if (jobs.length === 0) return;
    this.#gathered = new Map();
    clearTimeout(this.#timer);
    this.#atWork.set(jobs, jobs.length === 1 ? performance.now() + gatherForMs : Infinity);
    this.#followers += jobs.length - 1;
    await (jobs.length === 1 ? this.#alone(jobs[0] as Job<Tx>) : this.#together(jobs));
    this.#followers -= jobs.length - 1;
    this.#atWork.delete(jobs);
    if (!this.#isBusy) void this.#send();
  }

  async #together(jobs: readonly Job<Tx>[]): Promise<void> {
    const failure = await this.#runner.together(jobs);
    for (const { sharing, tookMs } of jobs) if (sharing && tookMs >= slowMs) this.#pace.observe(sharing.kind, false);
    if (!failure) return;
    const { culprit, own } = failure;
    for (const job of jobs) {
      // Work that fails often would make every group do all twice.
      if (job.sharing && (job === culprit || !culprit)) this.#pace.observe(job.sharing.kind, false);
      if (job === culprit && own) job.reject(own.error);
      else void this.#runner.alone(job);
    }
  }

  async #alone(job: Job<Tx>): Promise<void> {
    await this.#runner.alone(job);
    if (job.sharing) this.#pace.observe(job.sharing.kind, job.tookMs < slowMs);
  }
}
