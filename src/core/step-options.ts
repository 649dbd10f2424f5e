// Ties the options that the builder checks at run time to those that its types declare.
import type { Builder, BuilderState } from "./builder-types.js";

type OptionsAt<Method extends Exclude<keyof Builder<BuilderState>, "state">, Index extends number> = Parameters<
  Builder<BuilderState>[Method]
>[Index];

/** The options that each kind of step takes. */
export interface StepOptions {
  compensable: OptionsAt<"compensable", 3>;
  check: OptionsAt<"check", 3>;
  pivot: OptionsAt<"pivot", 3>;
  retryable: OptionsAt<"retryable", 3>;
  undoOnly: OptionsAt<"undoOnly", 3>;
  wait: OptionsAt<"waitFor", 2>;
  sleep: OptionsAt<"sleep", 2>;
  failIf: OptionsAt<"failIf", 2>;
  firstOf: OptionsAt<"firstOf", 2>;
  parallel: OptionsAt<"parallel", 1>;
  each: OptionsAt<"each", 3>;
  saga: OptionsAt<"saga", 3>;
}
