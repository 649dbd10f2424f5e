import type { Payload } from "../../core/payload.js";
import { pruningRules } from "./pruning-rules.js";
import { type Rule, rules, skipped } from "./rules.js";
import { Broken, type Target, Trial } from "./trial.js";

export interface Samples {
  readonly accepted: Payload;
  readonly rejected: Payload | undefined;
  readonly undoable: boolean;
}

export interface Finding {
  readonly rule: string;
  readonly text: string;
  readonly result: "kept" | "broken" | "skipped";
  readonly problem?: string;
  readonly key?: string;
  readonly transcript?: readonly string[];
}

/** Tries a live participant's command against each rule, with real commands. */
export class Verification {
  /** The keys of trials whose effect may remain, also when a trial was cut short by an error. */
  readonly left: string[] = [];
  readonly #target: Target;
  readonly #samples: Samples;

  constructor(target: Target, samples: Samples) {
    this.#target = target;
    this.#samples = samples;
  }

  /** The signal ends it between trials, each of which is undone first. */
  async *findings(signal: AbortSignal): AsyncGenerator<Finding> {
    for (const rule of [...rules, ...pruningRules]) {
      const finding = await this.#try(rule, signal);
      yield { rule: rule.name, text: rule.text, ...finding };
      // Not even a plain run got a verdict. More trials would only wait, and leave more in doubt.
      if (rule === rules[0] && finding.transcript?.length === 0) return;
    }
  }

  async #try({ needs, rounds = 1, play }: Rule, signal: AbortSignal): Promise<Omit<Finding, "rule" | "text">> {
    const { accepted, rejected, undoable } = this.#samples;
    const sample = needs === "rejection" ? rejected : accepted;
    if (sample === undefined || (needs === "undo" && !undoable)) return { result: "skipped" };
    // Each round of a command that cannot be undone leaves an effect behind.
    for (let round = 0; round < (undoable ? rounds : 1); round++) {
      if (signal.aborted) throw new Error("interrupted before every rule was tried");
      const trial = new Trial(this.#target, sample);
      try {
        if ((await play(trial, undoable)) === skipped) return { result: "skipped" };
      } catch (error) {
        if (!(error instanceof Broken)) throw error;
        return { result: "broken", problem: error.message, key: trial.key, transcript: [...trial.transcript] };
      } finally {
        if (undoable && trial.mayHaveLanded) await trial.send("undo").catch(() => {});
        if (trial.mayHaveLanded) this.left.push(trial.key);
      }
    }
    return { result: "kept" };
  }
}
