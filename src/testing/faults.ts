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
    const kind = kinds.find((candidate) => this.strikes(`${candidate} at ${place}`));
    if (kind) this.struck.push(`${kind} at ${place}`);
    return kind;
  }

  protected abstract strikes(fault: string): boolean;
}

export class PlannedFaults extends Faults {
  /** The faults that could follow the last planned one. Each makes a schedule that is one longer. */
  readonly next: string[] = [];
  readonly #planned: readonly string[];

  constructor(planned: readonly string[]) {
    super();
    this.#planned = planned;
  }

  get missed(): string[] {
    return this.#planned.filter((fault) => !this.struck.includes(fault));
  }

  protected strikes(fault: string): boolean {
    if (this.struck.length < this.#planned.length) return this.#planned.includes(fault);
    this.next.push(fault);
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
