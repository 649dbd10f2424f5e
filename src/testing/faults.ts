// A schedule is a list of faults, each named by what goes wrong and where: "loseReply at run payment".
import { createHash } from "node:crypto";

export type FaultKind =
  | "cancel"
  | "crashEngine"
  | "crashParticipant"
  | "early"
  | "freeze"
  | "lateReply"
  | "lateRequest"
  | "lateVerdict"
  | "loseReply"
  | "loseRequest"
  | "migrate"
  | "pause"
  | "reorder"
  | "repeat"
  | `reject ${string}`;

/** Decides, wherever something can go wrong, whether it does. */
export abstract class Faults {
  /** Those that have struck, in order. */
  readonly struck: string[] = [];
  /** How many faults could have struck. */
  chances = 0;
  readonly #visits = new Map<string, number>();

  /** Numbers a place from its second visit on, so that a fault's name outlives changes elsewhere in the saga. */
  visit(place: string): string {
    const count = (this.#visits.get(place) ?? 0) + 1;
    this.#visits.set(place, count);
    return count === 1 ? place : `${place} #${count}`;
  }

  choose(place: string, kinds: readonly FaultKind[]): FaultKind | undefined {
    this.chances += kinds.length;
    const kind = this.mayStrike(place) ? kinds.find((each) => this.strikes(`${each} at ${place}`)) : undefined;
    if (kind) this.struck.push(`${kind} at ${place}`);
    return kind;
  }

  /** Called between the steps of a schedule, with a function that names its state. */
  reach(_state: () => string): void {}

  /** Whether a fault may still strike inside the handler that a message at this place reaches. */
  mayStrikeInside(_place: string): boolean {
    return true;
  }

  /** Whether a place may be passed without asking what could strike there. */
  spares(_place: string): boolean {
    return false;
  }

  /** A quick test, since at most places nothing strikes. */
  protected mayStrike(_place: string): boolean {
    return true;
  }

  protected abstract strikes(fault: string): boolean;
}

/** The faults that could strike in one step. Each makes a schedule that is one longer. */
export interface Fork {
  /** The state before the step, if it is known. */
  readonly state?: string;
  readonly faults: string[];
}

/** What is noted of the faults that could follow the last planned one. */
type Keeps = "nothing" | "faults" | "faultsByState";

export class PlannedFaults extends Faults {
  readonly #planned: readonly string[];
  readonly #keeps: Keeps;
  readonly #forks: Fork[] = [{ faults: [] }];

  constructor(planned: readonly string[], keeps: Keeps = "nothing") {
    super();
    this.#planned = planned;
    this.#keeps = keeps;
  }

  get forks(): Fork[] {
    return this.#forks.filter(({ faults }) => faults.length > 0);
  }

  override reach(state: () => string): void {
    if (this.#keeps !== "faultsByState" || this.struck.length < this.#planned.length) return;
    this.#forks.push({ state: state(), faults: [] });
  }

  get missed(): string[] {
    return this.#planned.filter((fault) => !this.struck.includes(fault));
  }

  /** A run with no fault counts its `chances`, so it asks everywhere. */
  override spares(place: string): boolean {
    return this.#planned.length > 0 && !this.mayStrike(place);
  }

  override mayStrikeInside(place: string): boolean {
    return this.missed.some((fault) => fault.includes(` at ${place}, `));
  }

  protected override mayStrike(place: string): boolean {
    if (this.struck.length >= this.#planned.length) return this.#keeps !== "nothing";
    return this.#planned.some((fault) => fault.endsWith(place));
  }

  protected strikes(fault: string): boolean {
    if (this.struck.length < this.#planned.length) return this.#planned.includes(fault);
    if (this.#keeps !== "nothing") this.#forks.at(-1)?.faults.push(fault);
    return false;
  }
}

export class RandomFaults extends Faults {
  readonly #seed: string;
  readonly #odds: number;
  readonly #most: number;

  constructor(seed: string, odds: number, most: number) {
    super();
    this.#seed = seed;
    this.#odds = odds;
    this.#most = most;
  }

  protected strikes(fault: string): boolean {
    if (this.struck.length >= this.#most) return false;
    return createHash("sha256").update(`${this.#seed} ${fault}`).digest().readUInt32BE() / 2 ** 32 < this.#odds;
  }
}
