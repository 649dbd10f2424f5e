import { Decision, type Rules } from "./decision.js";
import type { SagaDefinition } from "./definition.js";
import { delayStart, requireSameDelay } from "./delayed-start.js";
import { SkaldError } from "./errors.js";
import type { SagaEvent } from "./events.js";
import type { SagaInput, Start } from "./inputs.js";
import { mayCancel, onCancel, onResolve, onRetry, recordCancel, requireStuck } from "./interventions.js";
import { joinQueue, onTurn, placeInQueue } from "./key-queue.js";
import { concernsLost, isLost, isStandIn, mayAbandon } from "./lost.js";
import { mayMigrate, onMigrate } from "./migration.js";
import { type Payload, samePayload } from "./payload.js";
import { type Pace, plan } from "./plan.js";
import { firstRecordOf, hasRoomForIdleCancel } from "./receipts.js";
import { onAttemptFailed, onReply } from "./replies.js";
import { isNewSignal, onSignal } from "./signals.js";
import { haltIfFull, requireRoomToGrow } from "./size-limits.js";
import { presentTask, type SagaState } from "./state.js";
import { onExpiry } from "./timeouts.js";

export interface Decided {
  /** To be journaled as one record, before anything is done about them. */
  readonly events: readonly SagaEvent[];
  /** The state with those events folded in. */
  readonly state: SagaState;
  /** Its pace has cut it short. It must not be journaled until `decideMore` has finished it. */
  readonly unfinished?: boolean;
}

/**
 * Decides what an input means for a saga. Payloads must have passed `admit`.
 * Throws a `SkaldError` to refuse a request; stale and repeated inputs give no events.
 */
export function decide(rules: Rules, state: SagaState, input: SagaInput, now: number, pace?: Pace): Decided {
  const decision = new Decision(rules, state, now);
  const definition = ownDefinition(state, rules.definition);
  if (input.type === "letterSent") {
    if (state.unsentLetters.some(({ letterId }) => letterId === input.letterId)) decision.emit({ ...input });
  } else if (!checkInput(state, input)) {
    // Nothing to record.
  } else if (input.type === "abandon") {
    const { by, reason, requestId } = input;
    decision.emit({ type: "intervened", action: "abandon", by, reason, requestId });
    decision.emit({ type: "ended", status: "abandoned" });
  } else if (input.type === "migrate") {
    onMigrate(decision, rules.definition as SagaDefinition, input);
  } else if (input.type === "cancel" && !mayCancel(state)) {
    recordCancel(decision, input);
  } else if (definition) {
    if (state.halt?.cause === "definition") decision.resume();
    const adds = input.type === "replied" || input.type === "signal";
    if (adds) requireRoomToGrow(state);
    apply(decision, definition, input);
    if (decision.events.length > 0) plan(decision, definition, pace);
    if (adds) haltIfFull(decision);
  } else {
    hold(decision, input);
  }
  return decision;
}

/** Goes on with an unfinished decision, which it leaves as it is. */
export function decideMore(rules: Rules, sofar: Decided, now: number, pace: Pace): Decided {
  const decision = new Decision(rules, sofar.state, now);
  plan(decision, rules.definition as SagaDefinition, pace);
  return { events: sofar.events.concat(decision.events), state: decision.state, unfinished: decision.unfinished };
}

/** No result may reach a step of another definition than the one that the saga started under, or was moved to. */
export function ownDefinition(state: SagaState, definition: SagaDefinition | undefined): SagaDefinition | undefined {
  if (state.runId === "") return definition;
  return definition?.version === state.version && definition.fingerprint === state.fingerprint ? definition : undefined;
}

export function requireSameInput(state: SagaState, sent: Payload): void {
  if (state.end?.erasedAt !== undefined) {
    throw new SkaldError("conflict", `saga ${state.saga} has run under this id and was erased. The id stays taken`);
  }
  if (samePayload(state.sent, sent)) return;
  throw new SkaldError("conflict", `saga ${state.saga} was already started under this id with another input`);
}

/**
 * The checks that need no definition, and so also hold for a saga that has ended or is held. Returns whether the input is
 * to be acted on, which a repeat or a stale one is not, and throws to refuse it.
 */
export function checkInput(state: SagaState, input: SagaInput): boolean {
  if (state.runId === "") return input.type === "start";
  if (firstRecordOf(state, input)) return false;
  if (isLost(state) && !concernsLost(state, input)) return false;
  switch (input.type) {
    case "start":
      if (isStandIn(state)) return false;
      requireSameInput(state, input.sent);
      requireSameDelay(state, input.delay);
      return false;
    case "abandon":
      return mayAbandon(state);
    case "migrate":
      return mayMigrate(state, input);
    case "cancel":
      return mayCancel(state) || hasRoomForIdleCancel(state);
    case "signal":
      return isNewSignal(state, input);
    case "retry":
    case "resolve":
      requireStuck(state);
      return true;
    default:
      return !state.end;
  }
}

function apply(decision: Decision, definition: SagaDefinition, input: SagaInput): void {
  if (input.type === "start") onStart(decision, definition, input);
  else if (input.type === "replied") onReply(decision, definition, input);
  else if (input.type === "failed") onAttemptFailed(decision, input);
  else if (input.type === "expired") onExpiry(decision, definition, input);
  else if (input.type === "turnCame") onTurn(decision);
  else if (input.type === "signal") onSignal(decision, definition, input);
  else if (input.type === "cancel") onCancel(decision, definition, input);
  else if (input.type === "retry") onRetry(decision, input);
  else if (input.type === "resolve") onResolve(decision, definition, input);
  else if (input.type === "ranAway" && !decision.state.halt) {
    decision.halt(input.step ?? presentTask(decision.state)?.step ?? "", "runaway", input.message);
  } else if (input.type === "crashed" && !decision.state.halt) {
    decision.halt(
      presentTask(decision.state)?.step ?? "",
      "crashed",
      `the saga's actor keeps crashing: ${input.message}`,
    );
  }
}

function onStart(decision: Decision, definition: SagaDefinition, start: Start): void {
  const { runId, input, sent, parsing, ref, trace } = start;
  const { version, fingerprint, deadlineMs: limitMs } = definition;
  // A journal cannot tell an absent payload from null if another field follows it.
  const changed = !parsing && samePayload(input, sent) ? undefined : sent;
  decision.emit({ type: "started", version, fingerprint, runId, input, ref, trace, limitMs, sent: changed, parsing });
  if (start.delay) {
    // It joins its queue later, but only now can its caller hear that it has no key.
    placeInQueue(decision.state, definition);
    delayStart(decision, start.delay);
  } else joinQueue(decision, definition);
}

/** Without its definition no result can be matched to a step, so replies are left for the participant to repeat. */
function hold(decision: Decision, input: SagaInput): void {
  const { state } = decision;
  if (input.type === "start") throw new SkaldError("unavailable", `saga ${state.saga} is not loaded`);
  const message =
    `version ${state.version} of saga ${state.saga} is not loaded with the steps that this saga started under ` +
    `(${state.fingerprint}); it goes on once every engine has that definition again`;
  const isRequest =
    input.type === "cancel" || input.type === "signal" || input.type === "retry" || input.type === "resolve";
  if (isRequest) throw new SkaldError("unavailable", message);
  if (!state.halt) decision.halt(presentTask(state)?.step ?? "", "definition", message);
}
