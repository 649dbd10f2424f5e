import type { HandleOptions } from "../participants/barrier/barrier.js";
import { type Contender, type Interleaved, interleave } from "./interleaving.js";
import type { Arrival, Delayed, Stage } from "./stage.js";

/** Keeps one message of a schedule back until another comes, and has the two handled at once. */
export class Overlap {
  /** Set once the two have met. */
  played: Interleaved | undefined;
  #first: { readonly contender: Contender; readonly delayed: Delayed } | undefined;

  constructor(
    readonly places: readonly string[],
    readonly switches: readonly number[],
  ) {}

  /** Returns nothing unless the attempt is one of the two. */
  take(
    stage: Stage,
    { subject, participant, what, place }: Arrival,
    handle: (hooks: HandleOptions) => Promise<unknown>,
  ): Promise<void> | undefined {
    if (place === undefined || !this.places.includes(place) || !stage.coverage.databaseOf(participant)) return;
    const contender = { subject, participant, what, handle };
    if (!this.#first) {
      // If the other does not come before time must pass, it depends on this one.
      const isDue = (): boolean => stage.queue.length === 0;
      this.#first = { contender, delayed: { isDue, release: () => handle({ checkpoint() {} }), state: () => place } };
      stage.delayed.push(this.#first.delayed);
      return Promise.resolve();
    }
    const { contender: first, delayed } = this.#first;
    if (!stage.delayed.includes(delayed)) return;
    stage.delayed.splice(stage.delayed.indexOf(delayed), 1);
    stage.tell(subject, `OVERLAP: ${what} is handled at the same time as ${first.what} of ${first.subject.id}`);
    return interleave(stage, [first, contender], this.switches).then((played) => {
      this.played = played;
    });
  }
}
