// What a saga's type says of its steps. The builder collects these marks, and they type the client and the test kit.
import type { Answer, EngineFailureCode } from "./protocol.js";

/** A step, with what it exposes and the rejections that fail its saga. Both are `never` if it has none. */
export interface StepMark<Name extends string = string, Exposed = never, Code = never> {
  readonly step: Name;
  readonly exposed: Exposed;
  readonly code: Code;
}

/** A signal that a saga waits for. */
export interface Signal<Name extends string = string, Data = unknown> {
  readonly name: Name;
  readonly data: Data;
}

type AnyStep = StepMark<string, unknown, unknown>;

/** The marks of an `each` or a child saga, as its parent names them. */
export type Nested<Prefix extends string, Marks> =
  Marks extends Signal<infer Name, infer Data>
    ? Signal<`${Prefix}${Name}`, Data>
    : Marks extends AnyStep
      ? StepMark<`${Prefix}${Marks["step"]}`, Marks["exposed"], Marks["code"]>
      : Marks;

/** The marks of a definition, or of each of several. They are `unknown` for a saga that is given by its name. */
export type MarksOf<Saga> = Saga extends { readonly types?: { marks: infer Marks } } ? Marks : unknown;

/** Stands for the marks of any saga, so that `Handle<Output>` and `Scenario` accept what a typed saga gives. */
// biome-ignore lint/suspicious/noExplicitAny: marks are both read and written, so `unknown` would match none.
export type AnyMarks = any;

export type StepName<Marks> = unknown extends Marks ? string : Extract<Marks, AnyStep>["step"];

export type SignalOf<Marks> = unknown extends Marks
  ? { readonly name: string; readonly data?: unknown }
  : Extract<Marks, Signal>;

export type FailureCode<Marks> = unknown extends Marks
  ? string
  : (Extract<Marks, AnyStep>["code"] & string) | EngineFailureCode;

export type ExposedBy<Marks> = unknown extends Marks
  ? NonNullable<Answer["exposed"]>
  : {
      readonly [Mark in Extract<Marks, AnyStep> as [Mark["exposed"]] extends [never] ? never : Mark["step"]]?: Sendable<
        Mark["exposed"]
      >;
    };

type Sendable<Value> = Value extends undefined ? null : Value;

export type AnswerOf<Output, Marks> = Answer<Output, ExposedBy<Marks>, FailureCode<Marks>>;
