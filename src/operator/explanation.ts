import type { KeyQueue } from "../core/key-queue.js";
import type { Pause } from "../core/pauses.js";
import type { AnswerFields, Op } from "../core/protocol.js";
import type { Reason } from "../core/reasons.js";
import type { StepView } from "./steps.js";

export interface Listener {
  readonly command: string;
  /** `unknown` is what a participant in another language gets, unless NATS has said that nobody is there. */
  readonly listening: "yes" | "no" | "unknown";
}

export interface Explanation extends AnswerFields {
  readonly headline: string;
  readonly stalled: boolean;
  /** The pauses that hold it up. */
  readonly paused?: readonly (Pause & { readonly target: string })[];
  /** While it waits for its key: the sagas that have it. */
  readonly queued?: KeyQueue & { readonly heldBy: readonly { readonly saga: string; readonly id: string }[] };
  readonly held: boolean;
  /** Whether its journal is lost, behind or unreadable. */
  readonly lost: boolean;
  readonly committed: boolean;
  readonly since: number;
  readonly steps: readonly StepView[];
  readonly stuckSteps: readonly {
    readonly step: string;
    readonly op?: Op;
    readonly pivot: boolean;
    readonly fallsBack?: true;
  }[];
  readonly lastError?: Reason & { readonly step: string; readonly at: number };
  /** The compensable steps of a live saga whose effects stand, or may. */
  readonly holding: readonly string[];
  readonly listeners: readonly Listener[];
  /** The saga's own deadline, while it can still act. */
  readonly deadlineAt?: number;
  /** The first time limit of any kind that will pass. */
  readonly nextDeadlineAt?: number;
  readonly engine?: string;
  readonly next?: Advice;
}

/** What an operator should do next. */
export interface Advice {
  readonly text: string;
  /** The arguments of a `skald` command that follows from the text. */
  readonly command?: SkaldCall;
  /** The way out if that cannot work. */
  readonly otherwise?: { readonly text: string; readonly command: SkaldCall };
}

export interface SkaldCall {
  readonly verb: string;
  readonly operands: readonly string[];
  readonly flags?: readonly string[];
}
