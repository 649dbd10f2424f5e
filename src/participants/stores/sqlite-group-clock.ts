/** Times the members of a group that wait. They do so one after another, so one marker and one timer serve them all. */
export class GroupClock {
  readonly #graceMs: number;
  readonly #overdue: Error;
  #began = 0;
  /** Set from the beginning of a wait until the event loop has turned. */
  #marker: NodeJS.Immediate | undefined;
  #timer: NodeJS.Timeout | undefined;
  #giveUp: ((error: Error) => void) | undefined;

  constructor(graceMs: number, overdue: Error) {
    this.#graceMs = graceMs;
    this.#overdue = overdue;
  }

  beginWait(): void {
    this.#began = performance.now();
    this.#marker ??= setImmediate(() => {
      this.#marker = undefined;
    });
  }

  /** Within one turn a member has waited for nothing, however long other databases' commits took between its awaits. */
  get waitedMs(): number {
    return this.#marker ? 0 : performance.now() - this.#began;
  }

  /** Rejects with `overdue` if the work outlasts the grace, which begins anew for each member. */
  withinGrace(working: Promise<unknown>): Promise<unknown> {
    return new Promise((resolve, reject) => {
      this.#giveUp = reject;
      this.#timer = this.#timer?.refresh() ?? setTimeout(() => this.#giveUp?.(this.#overdue), this.#graceMs);
      working.then(resolve, reject);
    });
  }

  stop(): void {
    clearImmediate(this.#marker);
    clearTimeout(this.#timer);
  }
}
