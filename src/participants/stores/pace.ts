/** How many quick transactions of a kind make up for one that held others up. */
const runsToMakeUp = 32;

/** Remembers which kinds of work are fit to have others wait for them, because they have been quick of late. */
export class Pace {
  readonly #quickRuns = new Map<string, number>();

  /** A kind that has never run is not. */
  isQuick(kind: string): boolean {
    return (this.#quickRuns.get(kind) ?? 0) > 0;
  }

  wasSlowLately(kind: string): boolean {
    return (this.#quickRuns.get(kind) ?? 0) < 0;
  }

  observe(kind: string, quick: boolean): void {
    const runs = this.#quickRuns.get(kind) ?? 0;
    if (!quick) this.#quickRuns.set(kind, 1 - runsToMakeUp);
    else if (runs <= 0) this.#quickRuns.set(kind, runs + 1);
  }
}
