import { isDeepStrictEqual } from "node:util";
import { admit } from "../core/admit.js";
import { decide } from "../core/decide.js";
import { defaultLimits, type Limits } from "../core/decision.js";
import { type CommandStep, findStep, type SagaDefinition } from "../core/definition.js";
import type { Delay } from "../core/delayed-start.js";
import { advance, beginDelivery, type DeliveryEvent, expiresAt, lateReply, misfit } from "../core/delivery.js";
import type { Delivery } from "../core/delivery-state.js";
import { type Duration, toPositiveMs } from "../core/duration.js";
import type { SagaEvent } from "../core/events.js";
import { replay } from "../core/evolve.js";
import type { SagaInput } from "../core/inputs.js";
import { noPauses, type Pauses, pausedMs } from "../core/pauses.js";
import { toPayload } from "../core/payload.js";
import { commandFor, type Effect, pending, type Send } from "../core/pending.js";
import type { CommandMessage, DeadLetter, Op, Reply } from "../core/protocol.js";
import { type SagaState, unstarted } from "../core/state.js";
import { dueAtOf, expiryOf, type Outage } from "../core/timers.js";
import { eventsIn, packDecision } from "../persistence/journal.js";
import type { MaybePromise } from "../runtime/maybe-promise.js";
import type { Decision, DecisionMemory, Question } from "./decision-memory.js";
import { deliveryKey, type Moment, sagaKey } from "./saga-key.js";
import { SimulatedLimits } from "./simulated-limits.js";
import type { Story } from "./story.js";

/** The engine's settings for steps that set no times of their own. */
export interface TimeOptions {
  /** Default 2 min. */
  readonly stepTimeout?: Duration;
  /** Default 24 h. */
  readonly retryFor?: Duration;
}

export function limitsOf({ stepTimeout, retryFor }: TimeOptions): Limits {
  return {
    stepTimeoutMs: toPositiveMs(stepTimeout ?? defaultLimits.stepTimeoutMs, "stepTimeout"),
    retryForMs: toPositiveMs(retryFor ?? defaultLimits.retryForMs, "retryFor"),
  };
}

/** One op on its way. An operator's retry begins another, and a restart of the engine does not. */
export interface Sending {
  readonly send: Send;
  delivery: Delivery;
  /** The attempt that the machine has asked for last, until a network takes it. */
  attempt: CommandMessage | undefined;
  /** Whether it waits for a permit of its command's limit. */
  inLine: boolean;
}

export interface Timer {
  /** Absent for the saga's own deadline. */
  readonly step: string | undefined;
  readonly dueAt: number;
}

/** One saga on the real core, driven as the engine drives it, with an array for its journal. */
export class SimulatedSaga {
  readonly journal: SagaEvent[] = [];
  readonly letters: DeadLetter[] = [];
  readonly limits: Limits;
  /** Whoever drives the saga calls its `grant`. */
  readonly permits: SimulatedLimits;
  definition: SagaDefinition | undefined;
  state: SagaState;
  effects: readonly Effect[] = [];
  sendings: readonly Sending[] = [];
  /** Whether other sagas may hold its key, so that it waits to be fed `turnCame`. */
  hasRivals = false;
  readonly #story: Story;
  readonly #outages: Outage[] = [];
  readonly #memory: DecisionMemory | undefined;
  #pauses = noPauses;

  constructor(
    definition: SagaDefinition,
    id: string,
    limits: Limits,
    story: Story,
    permits = new SimulatedLimits(),
    memory?: DecisionMemory,
  ) {
    this.permits = permits;
    this.#memory = memory;
    this.definition = definition;
    this.state = memory?.unstarted(definition.name, id) ?? unstarted(definition.name, id);
    this.limits = limits;
    this.#story = story;
  }

  get sends(): Send[] {
    return this.sendings.map(({ send }) => send);
  }

  /** The next deadline, if no op were repeated before it. */
  get nextTimer(): Timer | undefined {
    let next: Timer | undefined;
    for (const effect of this.effects) {
      if (effect.type === "letter" || effect.type === "turn") continue;
      const dueAt =
        effect.type === "send"
          ? expiresAt((this.#sendingOf(effect.task.key, effect.op) as Sending).delivery)
          : dueAtOf(this.state, effect, this.#pauses);
      if (dueAt < (next?.dueAt ?? Infinity)) next = { step: effect.task?.step, dueAt };
    }
    return next;
  }

  /** Its part of a state's key. */
  key(moment: Moment): unknown {
    return [
      sagaKey(this.state, this.#pauses, this.#outages, moment),
      this.sendings.map(({ delivery, attempt }) => [deliveryKey(delivery, moment), attempt !== undefined]),
      this.letters.map((letter) => ({ ...letter, at: moment.dependence.clock && letter.at })),
    ];
  }

  async start(input: unknown, runId: string, ref?: string, delay?: Delay): Promise<void> {
    const sent = toPayload(input, "input");
    await this.feed({ type: "start", runId, input: sent, sent, ref, delay });
  }

  /** Throws what the engine would answer a refused request with. */
  async feed(input: SagaInput): Promise<void> {
    const question = this.#question(input);
    this.#follow(this.#memory?.find(question) ?? this.#work(question, await admit(this.definition, this.state, input)));
  }

  /** What the saga is told when that timer is due. */
  expiryOf({ step, dueAt }: Timer): SagaInput {
    return expiryOf(
      { task: this.state.tasks.find((task) => task.step === step), dueAt },
      this.#outages,
      this.#story.now,
    );
  }

  setPauses(pauses: Pauses): void {
    this.#pauses = pauses;
    for (const sending of this.sendings) this.#applyPauses(sending);
  }

  /** Tells a delivery that its time to repeat or to expire has come. */
  wake(sending: Sending): void {
    const input = this.#advance(sending, { type: "due" });
    if (input) this.#decide(input);
  }

  /** Returns the error if the reply does not fit the contract, which counts as a failed attempt. */
  answer(message: CommandMessage, reply: Reply): MaybePromise<unknown> {
    this.permits.answered(message.key, message.op, this.#story.now);
    return this.#take(message, reply);
  }

  #take(message: CommandMessage, reply: Reply): MaybePromise<unknown> {
    const { key, op } = message;
    const sending = this.#sendingOf(key, op);
    const input = sending ? this.#advance(sending, { type: "replied", reply }) : lateReply(key, op, reply);
    if (!input) return;
    const question = this.#question(input);
    const known = this.#memory?.find(question);
    return known ? this.#follow(known) : this.#takeNew(message, question);
  }

  async #takeNew(message: CommandMessage, question: Question): Promise<unknown> {
    let admitted: SagaInput;
    try {
      admitted = await admit(this.definition, this.state, question.input);
    } catch (error) {
      await this.#take(message, misfit(error));
      return error;
    }
    return this.#follow(this.#work(question, admitted));
  }

  /** Forgets all but the journal, as a crash does. */
  restart(downForMs = 0): void {
    this.state = this.#memory?.replayed(this.state, () => this.#replay()) ?? this.#replay();
    this.#outages.push({ from: this.#story.now - downForMs, to: this.#story.now });
    this.permits.crash();
    for (const sending of this.sendings) this.#begin(sending);
    this.#decide({ type: "woke" });
  }

  /** Takes a decision's events into the journal. */
  record(events: readonly SagaEvent[], state: SagaState, effects: readonly Effect[] = pending(state)): void {
    this.journal.push(...events);
    this.state = state;
    this.effects = effects;
    this.sendings = this.effects.filter((effect) => effect.type === "send").map((send) => this.#continue(send));
    for (const event of events) this.#story.event(state.id, event);
  }

  #replay(): SagaState {
    const journal = this.journal.map((event) => packDecision([event]).toString("latin1")).join("");
    const state = replay(this.state.saga, this.state.id, eventsIn(journal));
    if (isDeepStrictEqual(state, this.state)) return state;
    throw new Error("the journal replays to another state than the live one");
  }

  #sendingOf(key: string, op: Op): Sending | undefined {
    return this.sendings.find(({ send }) => send.task.key === key && send.op === op);
  }

  #continue(send: Send): Sending {
    const known = this.#sendingOf(send.task.key, send.op);
    if (known?.delivery.since === send.task.since) return Object.assign(known, { send });
    return this.#begin({ send } as Sending);
  }

  #begin(sending: Sending): Sending {
    const { task, op } = sending.send;
    sending.delivery = beginDelivery(task, op, {
      address: task.command ?? "",
      stepTimeoutMs: this.limits.stepTimeoutMs,
      warnAfterMs: Infinity,
      backAt: this.#outages.at(-1)?.to ?? -Infinity,
      cappedBackoff: false,
    });
    sending.inLine = false;
    this.#applyPauses(sending);
    return sending;
  }

  #applyPauses(sending: Sending): void {
    this.#advance(sending, {
      type: "pausesChanged",
      pausedMs: pausedMs(this.#pauses, this.state.saga, sending.send.task),
    });
  }

  /** Returns what the saga is to be told. */
  #advance(sending: Sending, event: DeliveryEvent): SagaInput | undefined {
    const { delivery, actions } = advance(sending.delivery, event, this.#story.now, 1);
    const { task, op } = sending.send;
    sending.delivery = delivery;
    let input: SagaInput | undefined;
    for (const action of actions) {
      if (action.type === "send") sending.attempt = commandFor(this.state, task, op, action.attempt);
      else if (action.type === "tell") input = action.input;
    }
    if (delivery.stage !== "queued") sending.inLine = false;
    else if (!sending.inLine) this.#queue(sending);
    return input;
  }

  /** Few attempts are in flight here, so only a command's own limit can make one wait. */
  #queue(sending: Sending): void {
    const { task, op } = sending.send;
    const send = (): unknown => this.#advance(sending, { type: "turn" });
    const limit = this.definition && (findStep(this.definition, task.step) as CommandStep | undefined)?.command?.limit;
    if (!limit) {
      send();
      return;
    }
    sending.inLine = true;
    const isWaiting = (): boolean => sending.inLine && this.sendings.includes(sending);
    this.permits.join(task.command ?? "", limit, { key: task.key, op, isWaiting, send });
  }

  #decide(input: SagaInput): undefined {
    const question = this.#question(input);
    return this.#follow(this.#memory?.find(question) ?? this.#work(question, input));
  }

  #question(input: SagaInput): Question {
    return { definition: this.definition, state: this.state, input, now: this.#story.now };
  }

  #work(question: Question, admitted: SagaInput): Decision {
    const { stepTimeoutMs, retryForMs } = this.limits;
    const rules = { stepTimeoutMs, retryForMs, definition: this.definition };
    const { events, state } = decide(rules, this.state, admitted, this.#story.now);
    const decision = { events, state, effects: pending(state) };
    this.#memory?.add(question, decision);
    return decision;
  }

  #follow({ events, state, effects }: Decision): undefined {
    this.record(events, state, effects);
    if (!this.hasRivals && this.effects.some(({ type }) => type === "turn")) return this.#decide({ type: "turnCame" });
    const [letter] = state.unsentLetters;
    if (!letter) return;
    this.letters.push(letter);
    this.#decide({ type: "letterSent", letterId: letter.letterId });
  }
}
