export type FindingKind =
  /** A participant has rows of a saga that has no journal, and is too young to have expired. */
  | "noSaga"
  /** A participant has run, undone or fenced a step, and the journal does not know it. */
  | "journalBehind"
  /** One id was run twice within the retention. */
  | "secondRun"
  /** The journal has a step as done, and its participant does not. */
  | "noRow"
  /** The journal has a step as undone or as never done, and its participant has not taken it back. */
  | "effectStands"
  | "unreadable";

/** One disagreement between a journal and the participants' rows. */
export interface Finding {
  readonly kind: FindingKind;
  readonly saga: string;
  readonly id: string;
  readonly partition: number;
  /** What each side says. */
  readonly message: string;
  /** What to do. */
  readonly advice: string;
  /** The steps concerned. A step has no `row` if its participant has none. */
  readonly steps: readonly FoundStep[];
}

export interface FoundStep {
  readonly step: string;
  readonly command: string;
  /** The idempotency key that the handler was given. */
  readonly key: string;
  readonly row?: string;
}

export type Disagreement = Pick<Finding, "kind" | "message" | "steps">;

/** The kinds in which the journal has forgotten what happened, so that a release must make the saga stuck. */
export const forgottenKinds: readonly FindingKind[] = ["noSaga", "journalBehind", "secondRun"];

const advice: Record<FindingKind, string> = {
  noSaga: "A repeated start may run it again. Finish or reverse these effects by hand.",
  journalBehind:
    "Left to itself, the saga could undo what has to stay. Finish or reverse it by hand, by what the rows say.",
  secondRun: "An effect may have landed twice. Compare the two runs by their keys, and reverse one by hand.",
  noRow:
    "The participant's database was restored or replaced. Bring back a newer copy, or redo the effect by hand. " +
    "An undo of this step gets stuck: see to it by hand, then use skald resolve.",
  effectStands: "Reverse the effect by hand. No engine will.",
  unreadable: "Its rows could not be compared. Finish it by hand, then use skald abandon.",
};

export function adviceOn(kind: FindingKind, held: boolean): string {
  if (!held || !forgottenKinds.includes(kind)) return advice[kind];
  return `Run skald release, which keeps the id taken and makes a saga that has not ended stuck. ${afterRelease}`;
}

const afterRelease = "Then finish or reverse its effects by hand, and use skald abandon.";
