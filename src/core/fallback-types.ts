// The builder inside `firstOf`, as the compiler sees it.
import type { Command } from "./contract.js";
import type { StepContext } from "./definition.js";
import type { Duration } from "./duration.js";
import type { StepMark } from "./marks.js";
import type { Unless } from "./misuse.js";
import type { Parsed, Sent } from "./schema.js";

type Kind = "compensable" | "check" | "pivot" | "retryable";

/** What the builder knows after some of the alternatives. */
export interface Tried {
  readonly input: unknown;
  readonly item: unknown;
  /** The results that an alternative can read. Those of earlier alternatives are there for `rejections`. */
  readonly seen: unknown;
  /** The kinds of step that may come next. */
  readonly kinds: Kind;
  /** One member for each alternative so far. */
  readonly result: unknown;
  readonly marks: unknown;
}

type Context<T extends Tried> = StepContext<T["input"], { [Key in keyof T["seen"]]: T["seen"][Key] }, T["item"]>;

interface Options<T extends Tried, C extends Command, Exposed> {
  /** This alternative is passed over unless this holds. */
  readonly when?: (context: Context<T>) => boolean;
  /** Picks what callers may read of this step's output, under `exposed`. */
  readonly expose?: (output: Parsed<C["output"]>) => Exposed;
  /** How long it may stay silent before it is settled. Default: the engine's step timeout. */
  readonly timeout?: Duration;
  /** How long its settle or undo may go on, or a retryable step its retries. Default: the engine's. */
  readonly retryFor?: Duration;
  /** Rejections that fail the saga at once, with no further alternative tried. */
  readonly final?: readonly (keyof C["rejects"])[];
}

type Lacks = { compensable: never; check: "retryFor"; pivot: never; retryable: "timeout" | "final" };
type Marks = { compensable: "reversible"; check: "reversible"; pivot: "pivot" | "passed"; retryable: "passed" };

interface Demands<C extends Command> {
  compensable: Unless<Extract<C["undoable"], false>, "a compensable step needs a command declared undoable">;
  check: unknown;
  pivot: unknown;
  retryable: Unless<keyof C["rejects"], "a retryable step needs a command that declares no rejections">;
}

type Add<T extends Tried, K extends Kind> = <const Name extends string, C extends Command, Exposed = never>(
  name: Name &
    Unless<Extract<Name, keyof T["seen"]>, "two steps cannot have the same name"> &
    Unless<Exclude<K, T["kinds"]>, "alternatives are all of one kind, which must be allowed where firstOf stands">,
  command: C & Demands<C>[K],
  input: (context: Context<T>) => Sent<C["input"]>,
  options?: Omit<Options<T, C, Exposed>, Lacks[K]>,
) => Alternatives<{
  input: T["input"];
  item: T["item"];
  seen: T["seen"] & { [_ in Name]: undefined };
  kinds: K;
  result: T["result"] | { by: Name; output: Parsed<C["output"]> };
  marks: T["marks"] | Marks[K] | StepMark<Name, Exposed, keyof C["rejects"]>;
}>;

/** Each method adds the step that is tried if all before it were rejected or never ran. */
export interface Alternatives<T extends Tried> {
  /** For the compiler only. */
  readonly tried?: T;
  readonly compensable: Add<T, "compensable">;
  readonly check: Add<T, "check">;
  readonly pivot: Add<T, "pivot">;
  readonly retryable: Add<T, "retryable">;
}
