// The core is pure, so a saga in the same state makes the same of the same input. Neighbouring schedules share most of
// their decisions. They then share the states that come of them too, so what is derived from a state is derived once.
import type { Decided } from "../core/decide.js";
import type { SagaDefinition } from "../core/definition.js";
import type { SagaInput } from "../core/inputs.js";
import { getOrMake } from "../core/memo.js";
import { type Payload, samePayload } from "../core/payload.js";
import type { Effect } from "../core/pending.js";
import { type SagaState, unstarted } from "../core/state.js";

export interface Decision extends Decided {
  readonly effects: readonly Effect[];
}

export interface Question {
  readonly definition: SagaDefinition | undefined;
  readonly state: SagaState;
  /** As it was before its schema parsed it. */
  readonly input: SagaInput;
  readonly now: number;
}

/** Those of older schedules are seldom asked for again. */
const maxDecisions = 10_000;

export class DecisionMemory {
  readonly #unstarted = new Map<string, SagaState>();
  readonly #decisions = new Map<SagaState, { question: Question; decision: Decision }[]>();
  readonly #replayed = new Map<SagaState, SagaState>();
  #size = 0;

  unstarted(saga: string, id: string): SagaState {
    return getOrMake(this.#unstarted, `${saga}/${id}`, () => unstarted(saga, id));
  }

  find({ definition, state, input, now }: Question): Decision | undefined {
    return this.#decisions
      .get(state)
      ?.find(
        ({ question }) =>
          question.now === now &&
          question.definition === definition &&
          samePayload(question.input as Payload, input as Payload),
      )?.decision;
  }

  add(question: Question, decision: Decision): void {
    // It holds definitions, which cannot be compared as payloads.
    if (question.input.type === "migrate") return;
    if (++this.#size % maxDecisions === 0) for (const map of [this.#decisions, this.#replayed]) map.clear();
    getOrMake(this.#decisions, question.state, () => []).push({ question, decision });
  }

  /** The state that the journal behind this one replays to. */
  replayed(state: SagaState, replay: () => SagaState): SagaState {
    return getOrMake(this.#replayed, state, replay);
  }
}

/** Derives a value once for each object, which must never change. */
export function onceEach<Source extends object, T>(derive: (source: Source) => T): (source: Source) => T {
  const derived = new WeakMap<Source, T>();
  return (source) => getOrMake(derived, source, derive);
}
