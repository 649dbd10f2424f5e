import { summaryOf } from "../../core/answer.js";
import type { Decided } from "../../core/decide.js";
import type { Rules } from "../../core/decision.js";
import { SkaldError } from "../../core/errors.js";
import { evolve } from "../../core/evolve.js";
import type { SagaInput } from "../../core/inputs.js";
import { splitSagaKey } from "../../core/names.js";
import { type Effect, pending } from "../../core/pending.js";
import { type SagaState, unstarted } from "../../core/state.js";
import type { Recorded } from "../../persistence/nact-engine.js";
import type { PersistentBehaviour, PersistentContext } from "./actor-system.js";
import type { Ruling } from "./decider.js";

/** A message to a saga. Answers go by callback, since nact's `query` can hand one caller another's answer. */
export interface Envelope {
  /** A function is asked only when its turn has come, and sees the state as it is then. */
  readonly input: SagaInput | ((state: SagaState) => SagaInput);
  /** Called once the decision is durable. */
  readonly done?: (decided: Decided) => void;
  readonly refused?: (error: unknown) => void;
}

export interface SagaHost {
  rulesFor(state: SagaState): Rules;
  /** Throws a `SkaldError` to refuse the input. */
  decide(rules: Rules, state: SagaState, input: () => SagaInput): Promise<Ruling>;
  /** The actor holds this state now, durable or not. */
  holds(state: SagaState): void;
  /** Does what a durable state asks for. */
  perform(decided: Decided, effects: readonly Effect[], rules: Rules): void;
  /** The actor has finished with its oldest envelope. */
  finished(): void;
  /** The actor has thrown, and is being stopped. Only its journal can be trusted now. */
  crashed(error: unknown): void;
}

/** One saga: it decides, persists the decision as one record, and only then acts on it. */
export function sagaBehaviour(key: string, host: SagaHost): PersistentBehaviour<SagaState, Envelope> {
  const handle = async (
    state: SagaState,
    { input, done, refused }: Envelope,
    context: PersistentContext,
  ): Promise<SagaState> => {
    const rules = host.rulesFor(state);
    let decided: Ruling = { state, events: [] };
    let refusal: SkaldError | undefined;
    try {
      decided = await host.decide(rules, state, () => (typeof input === "function" ? input(state) : input));
      refusal = decided.refusal;
    } catch (error) {
      if (!(error instanceof SkaldError)) throw error;
      refusal = error;
    }
    host.holds(decided.state);
    const effects = pending(decided.state);
    if (decided.events.length > 0) {
      await context.persist({
        events: decided.events,
        state: decided.state,
        summary: summaryOf(decided.state, effects),
      });
    }
    host.perform(decided, effects, rules);
    if (refusal) refused?.(refusal);
    else done?.(decided);
    host.finished();
    return decided.state;
  };
  const { saga, id } = splitSagaKey(key);
  return { initialState: unstarted(saga, id), replay, handle, crashed: (error) => host.crashed(error) };
}

function replay(state: SagaState, { events }: Pick<Recorded, "events">): SagaState {
  return evolve(state, events);
}
