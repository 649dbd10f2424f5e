/** Runs a piece of work whenever it is asked for or its time comes, never twice at once. */
export class Rerun {
  readonly #work: () => Promise<number>;
  #timer: NodeJS.Timeout | undefined;
  #running: Promise<void> | undefined;
  #again = false;
  #stopped = false;

  /** The work must not reject. It returns how long to wait before the next run, or Infinity. */
  constructor(work: () => Promise<number>) {
    this.#work = work;
  }

  /** Resolves after a run that began after this call. */
  now(): Promise<void> {
    this.#again = true;
    this.#running ??= this.#run();
    return this.#running;
  }

  stop(): void {
    this.#stopped = true;
    clearTimeout(this.#timer);
  }

  async #run(): Promise<void> {
    // Lets the caller finish what it is doing, and gathers the requests of one turn.
    await new Promise(setImmediate);
    clearTimeout(this.#timer);
    let waitMs = Infinity;
    while (this.#again && !this.#stopped) {
      this.#again = false;
      waitMs = await this.#work();
    }
    this.#running = undefined;
    if (waitMs < Infinity && !this.#stopped) this.#timer = setTimeout(() => this.now(), waitMs);
  }
}
