// The core is pure, so a saga in the same state makes the same of the same input. Neighbouring schedules share most of
// their decisions. They then share the states that come of them too, so what is derived from a state is derived once.
import type { Decided } from "../core/decide.js";
import type { SagaDefinition } from "../core/definition.js";
import type { SagaInput } from "../core/inputs.js";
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
    const name = `${saga}/${id}`;
    return this.#unstarted.get(name) ?? (this.#unstarted.set(name, unstarted(saga, id)).get(name) as SagaState);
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
    const known = this.#decisions.get(question.state);
    if (known) known.push({ question, decision });
    else this.#decisions.set(question.state, [{ question, decision }]);
  }

  /** The state that the journal behind this one replays to. */
  replayed(state: SagaState, replay: () => SagaState): SagaState {
    return this.#replayed.get(state) ?? (this.#replayed.set(state, replay()).get(state) as SagaState);
  }
}

/** Derives a value once for each object, which must never change. */
export function onceEach<Source extends object, T>(derive: (source: Source) => T): (source: Source) => T {
  const derived = new WeakMap<Source, T>();
  return (source) => derived.get(source) ?? (derived.set(source, derive(source)).get(source) as T);
}
