// The builder as the compiler sees it. builder.ts is the implementation, and checks the same rules at run time.
import type { Command } from "./contract.js";
import type { SagaDefinition, StepContext } from "./definition.js";
import type { Duration } from "./duration.js";
import type { Alternatives, Tried } from "./fallback-types.js";
import type { Instant } from "./instant.js";
import type { Nested, Signal, StepMark } from "./marks.js";
import type { Unless } from "./misuse.js";
import type { Failure } from "./protocol.js";
import type { Parsed, Schema, Sent } from "./schema.js";
import type { ParsedField } from "./sensitive.js";

type Flat<T> = { [Key in keyof T]: T[Key] } & {};

/** What the builder knows at one place in a saga. */
export interface BuilderState {
  readonly schema: Schema;
  readonly item: unknown;
  readonly place: "saga" | "parallel" | "each";
  /** The results that a step here can read. */
  readonly seen: unknown;
  /** The results of the steps added in this scope. */
  readonly own: unknown;
  /** What the steps so far imply: "step", "reversible", "pivot", "passed", and a mark for each step and signal. */
  readonly marks: unknown;
}

type Context<P extends BuilderState> = StepContext<Parsed<P["schema"]>, Flat<P["seen"]>, P["item"]>;

type Then<P extends BuilderState, Results, Marks> = Builder<{
  schema: P["schema"];
  item: P["item"];
  place: P["place"];
  seen: P["place"] extends "parallel" ? P["seen"] : P["seen"] & Results;
  own: P["own"] & Results;
  marks: P["marks"] | Marks;
}>;

type Inside<P extends BuilderState, Place extends BuilderState["place"], Item> = Builder<{
  schema: P["schema"];
  item: Item;
  place: Place;
  seen: P["seen"];
  own: unknown;
  marks: Extract<P["marks"], "passed"> | "step";
}>;

type NoneTried<P extends BuilderState> = Alternatives<{
  input: Parsed<P["schema"]>;
  item: P["item"];
  seen: P["seen"];
  kinds: [Passed<P>] extends [never]
    ?
        | "compensable"
        | "check"
        | (P["place"] extends "saga" ? "pivot" | "retryable" : "reversible" extends P["marks"] ? never : "retryable")
    : "retryable";
  result: never;
  marks: never;
}>;

/** `undefined` if an option can make the step end without an output. */
type Missing<Given> = [Given] extends [never] ? never : undefined;

type Fresh<P extends BuilderState, Name extends string> = Name &
  Unless<Extract<Name, keyof P["seen"] | keyof P["own"]>, "two steps cannot have the same name">;
type Passed<P extends BuilderState> = Extract<P["marks"], "passed">;
type Grouped<P extends BuilderState> = Exclude<P["place"], "saga">;
type NeverRejects<C extends Command, Rule extends string> = C & Unless<keyof C["rejects"], Rule>;
type Input<P extends BuilderState, C extends Command> = (context: Context<P>) => Sent<C["input"]>;

interface Conditional<P extends BuilderState, When> {
  /** The step runs only if this holds. Otherwise its result is `undefined`, and it is never undone. */
  readonly when?: (context: Context<P>) => When;
}

interface CommandOptions<P extends BuilderState, C extends Command, When, Exposed> extends Conditional<P, When> {
  /** Picks what callers may read of this step's output, under `exposed`. */
  readonly expose?: (output: Parsed<C["output"]>) => Exposed;
}

interface Timed {
  /** How long the outcome may stay unknown. Default: the engine's step timeout. */
  readonly timeout?: Duration;
}

interface Persistent {
  /** How long this step's retries, undo or settle may go on before the saga is stuck. Default: the engine's. */
  readonly retryFor?: Duration;
}

interface Accepting<Code> {
  /** Rejections that the saga goes on from, with `undefined` as the step's result. */
  readonly accept?: readonly Code[];
}

interface Capped {
  /** How many branches run, or are undone, at once. Default 16. */
  readonly concurrency?: number;
}

export interface Builder<P extends BuilderState> {
  /** For the compiler only. */
  readonly state?: P;

  /** A step that is undone if the saga fails later, or if its own outcome stays unknown. */
  compensable<
    const Name extends string,
    C extends Command,
    When extends boolean = never,
    const Code extends keyof C["rejects"] = never,
    Exposed = never,
  >(
    name: Fresh<P, Name> & Unless<Passed<P>, "a compensable step cannot follow the pivot or a retryable step">,
    command: C & Unless<Extract<C["undoable"], false>, "a compensable step needs a command declared undoable">,
    input: Input<P, C>,
    options?: CommandOptions<P, C, When, Exposed> & Timed & Persistent & Accepting<Code>,
  ): Then<
    P,
    { [_ in Name]: Parsed<C["output"]> | Missing<When | Code> },
    "step" | "reversible" | StepMark<Name, Exposed, Exclude<keyof C["rejects"], Code>>
  >;

  /** A step that may be rejected and has no effect to undo. */
  check<
    const Name extends string,
    C extends Command,
    When extends boolean = never,
    const Code extends keyof C["rejects"] = never,
    Exposed = never,
  >(
    name: Fresh<P, Name> & Unless<Passed<P>, "a check cannot follow the pivot or a retryable step">,
    command: C,
    input: Input<P, C>,
    options?: CommandOptions<P, C, When, Exposed> & Timed & Accepting<Code>,
  ): Then<
    P,
    { [_ in Name]: Parsed<C["output"]> | Missing<When | Code> },
    "step" | "reversible" | StepMark<Name, Exposed, Exclude<keyof C["rejects"], Code>>
  >;

  /** The point of no return. If its outcome stays unknown it is settled, never guessed. */
  pivot<const Name extends string, C extends Command, When extends boolean = never, Exposed = never>(
    name: Fresh<P, Name> &
      Unless<Passed<P>, "a saga has one pivot at most, before its retryable steps"> &
      Unless<Grouped<P>, "the pivot must stand alone, outside parallel and each">,
    command: C,
    input: Input<P, C>,
    options?: CommandOptions<P, C, When, Exposed> & Timed & Persistent,
  ): Then<
    P,
    { [_ in Name]: Parsed<C["output"]> | Missing<When> },
    "step" | "pivot" | "passed" | StepMark<Name, Exposed, keyof C["rejects"]>
  >;

  /** A step that is repeated until it is done. Nothing is undone once one has begun. */
  retryable<const Name extends string, C extends Command, When extends boolean = never, Exposed = never>(
    name: Fresh<P, Name> &
      Unless<
        P["place"] extends "saga" ? never : Extract<P["marks"], "reversible">,
        "a group cannot mix retryable steps with steps that may be rejected or undone"
      >,
    command: NeverRejects<C, "a retryable step needs a command that declares no rejections">,
    input: Input<P, C>,
    options?: CommandOptions<P, C, When, Exposed> & Persistent,
  ): Then<P, { [_ in Name]: Parsed<C["output"]> | Missing<When> }, "step" | "passed" | StepMark<Name, Exposed>>;

  /** Runs a command only when the saga compensates, to undo work that was committed before the saga began. */
  undoOnly<const Name extends string, C extends Command>(
    name: Fresh<P, Name> & Unless<Extract<P["marks"], "step">, "an undo-only step must come before every other step">,
    command: NeverRejects<C, "an undo-only step needs a command that declares no rejections">,
    input: (context: Context<P> & { readonly failure: Failure }) => Sent<C["input"]>,
    options?: Persistent,
  ): Then<P, unknown, "reversible" | StepMark<Name>>;

  /** Fails the saga if the condition holds. What was done is undone, as after a rejection. */
  failIf<const Name extends string, const Code extends string = Name>(
    name: Fresh<P, Name> & Unless<Passed<P>, "failIf cannot follow the pivot or a retryable step">,
    condition: (context: Context<P>) => boolean,
    options?: {
      /** The failure's code. Default: the step's name. */
      readonly code?: Code;
      /** Builds the failure's data, which callers and undos can read. */
      readonly data?: (context: Context<P>) => unknown;
    },
  ): Then<P, unknown, "step" | "reversible" | StepMark<Name, never, NoInfer<Code>>>;

  /** Tries steps one after another, until one is done. The result is `{by, output}`: its name and its output. */
  firstOf<const Name extends string, Group extends Tried, When extends boolean = never>(
    name: Fresh<P, Name>,
    alternatives: (first: NoneTried<P>) => Alternatives<Group>,
    options?: Conditional<P, When>,
  ): Then<
    P,
    { [_ in Name]: Group["result"] | Missing<When> },
    "step" | StepMark<Name> | Nested<`${Name}.`, Group["marks"]>
  >;

  /** Waits for the signal of this name. Its data is the step's result. */
  waitFor<const Name extends string, S extends Schema, When extends boolean = never, Optional extends boolean = false>(
    name: Fresh<P, Name>,
    schema: S,
    options: Conditional<P, When> & {
      readonly timeout: Duration;
      /** Whether to go on without the signal at the timeout, with `undefined` as the result. */
      readonly optional?: Optional;
      /** Fields of the signal's data that operators must ask to see. */
      readonly sensitive?: readonly ParsedField<NoInfer<S>>[];
    },
  ): Then<
    P,
    { [_ in Name]: Parsed<S> | Missing<When | Extract<Optional, true>> },
    "step" | StepMark<Name> | Signal<Name, Sent<S>>
  >;

  /** Waits durably, for any length of time. */
  sleep<const Name extends string>(
    name: Fresh<P, Name>,
    duration: Duration | ((context: Context<P>) => Duration),
    options?: Conditional<P, boolean>,
  ): Then<P, unknown, "step" | StepMark<Name>>;

  /** Waits durably until a date. One that has passed ends the wait at once. */
  sleepUntil<const Name extends string>(
    name: Fresh<P, Name>,
    date: Instant | ((context: Context<P>) => Instant),
    options?: Conditional<P, boolean>,
  ): Then<P, unknown, "step" | StepMark<Name>>;

  /** Runs steps side by side. None of them can read another's result. */
  parallel<Group extends BuilderState>(
    steps: (group: Inside<P, "parallel", P["item"]>) => Builder<Group>,
    options?: Capped,
  ): Then<P, Group["own"], Group["marks"]>;

  /** Runs steps for every item of a list. The result lists each item's results, in the items' order. */
  each<const Name extends string, Item, Group extends BuilderState, When extends boolean = never>(
    name: Fresh<P, Name>,
    items: (context: Context<P>) => readonly Item[],
    steps: (item: Inside<P, "each", Item>) => Builder<Group>,
    options?: Conditional<P, When> &
      Capped & {
        /** Names an item in step names, as in `sellers[acme].reserve`. Default: its index. */
        readonly key?: (item: Item, index: number) => string | number;
      },
  ): Then<
    P,
    { [_ in Name]: Flat<Group["own"]>[] | Missing<When> },
    StepMark<Name> | Nested<`${Name}[${string}].`, Group["marks"]>
  >;

  /** Runs another saga's steps as part of this one. Its pivot, if it has one, is this saga's pivot. */
  saga<const Name extends string, ChildInput, Output, Marks, When extends boolean = never>(
    name: Fresh<P, Name>,
    child: SagaDefinition<ChildInput, Output, Marks> &
      Unless<
        [Passed<P>] extends [never] ? never : Extract<Marks, "reversible" | "pivot">,
        "after the pivot, a child saga may have retryable steps only"
      > &
      Unless<
        [Grouped<P>] extends [never] ? never : Extract<Marks, "pivot">,
        "the pivot must stand alone, outside parallel and each"
      >,
    input: (context: Context<P>) => NoInfer<ChildInput>,
    options?: Conditional<P, When>,
  ): Then<P, { [_ in Name]: Output | Missing<When> }, "step" | StepMark<Name> | Nested<`${Name}.`, Marks>>;

  /** Ends the definition, and says what a completed saga gives its caller. */
  returns<Output = undefined>(
    this: Unless<Grouped<P>, "only the saga itself returns, not a group inside it">,
    output?: (context: Context<P>) => Output,
  ): SagaDefinition<Sent<P["schema"]>, Output, P["marks"]>;
}

export type EmptySaga<S extends Schema> = Builder<{
  schema: S;
  item: undefined;
  place: "saga";
  seen: unknown;
  own: unknown;
  marks: never;
}>;
