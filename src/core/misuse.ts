// How the builder's types refuse a misplaced step.

/** No argument has this type, so the compiler's error quotes the rule. */
export interface Misuse<Rule extends string> {
  readonly misuse: Rule;
}

export type Unless<Found, Rule extends string> = [Found] extends [never] ? unknown : Misuse<Rule>;
