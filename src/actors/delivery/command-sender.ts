import prettyMs from "pretty-ms";
import { type CommandStep, findStep, type SagaDefinition } from "../../core/definition.js";
import { advance, beginDelivery, type DeliveryEvent, misfit, type OutageLoss, wakeAt } from "../../core/delivery.js";
import { SkaldError } from "../../core/errors.js";
import type { Expired, Failed, Replied, SagaInput } from "../../core/inputs.js";
import { pausedMs } from "../../core/pauses.js";
import { commandFor, type Effect, type Send } from "../../core/pending.js";
import type { Reply } from "../../core/protocol.js";
import type { SagaState } from "../../core/state.js";
import type { StoredSaga } from "../../persistence/log/records.js";
import type { PartitionStore } from "../../persistence/partition-store.js";
import { traceHeadersOf } from "../../telemetry/saga-spans.js";
import { awaitedWords, type Hearing } from "../cluster/hearing.js";
import type { OutageKind } from "../cluster/outages.js";
import type { EngineContext } from "../context.js";
import type { SagaSupervisor } from "../saga/saga-supervisor.js";
import type { TimeoutSupervisor } from "../saga/timeout-supervisor.js";
import { CommandDelivery } from "./command-delivery.js";
import { CommandWire, type Deliveries } from "./command-wire.js";
import { LateVerdicts } from "./late-verdicts.js";
import { replyEnvelope } from "./replies.js";

const none: readonly CommandDelivery[] = [];
const turn: DeliveryEvent = { type: "turn" };
const woke: SagaInput = { type: "woke" };

/** Drives the deliveries of one partition on the real clock, queues and network. The journal is their outbox. */
export class CommandSender implements Deliveries {
  readonly #context: EngineContext;
  readonly #store: PartitionStore;
  readonly #sagas: SagaSupervisor;
  readonly #timeouts: TimeoutSupervisor<StoredSaga | CommandDelivery>;
  readonly #hearing: Hearing;
  readonly #deliveries = new Map<string, readonly CommandDelivery[]>();
  readonly #wire: CommandWire;
  readonly #late: LateVerdicts;
  readonly #unwatch: readonly (() => void)[];
  readonly #openedAt = Date.now();

  constructor(
    context: EngineContext,
    store: PartitionStore,
    sagas: SagaSupervisor,
    timeouts: TimeoutSupervisor<StoredSaga | CommandDelivery>,
    hearing: Hearing,
  ) {
    const { outages, flow } = context;
    this.#context = context;
    this.#store = store;
    this.#sagas = sagas;
    this.#timeouts = timeouts;
    this.#hearing = hearing;
    hearing.onHeard.add(() => {
      for (const delivery of this.#all()) {
        const { stage, lastError } = delivery.state;
        // A verdict that would have ended its saga has been refused, and is asked for again.
        const waited = stage === "reported" || (lastError?.code === "unconfirmed" && delivery.witnesses.length > 0);
        if (waited && !hearing.awaits(delivery.sagaKey, delivery.witnesses))
          this.drive(delivery, { type: "outageEnded", lost: "clock" });
      }
    });
    this.#wire = new CommandWire(context, store.log.partition, store.log.writer, this);
    this.#late = new LateVerdicts(context.bus, store, sagas);
    store.log.sagasAtWork = () => this.size;
    const afterPauses = (): void => {
      for (const delivery of this.#all())
        this.drive(delivery, { type: "pausesChanged", pausedMs: this.#pausedMs(delivery) });
    };
    this.#unwatch = [outages.onEnd((kind) => this.#afterOutage(kind)), flow.pauses.onChange(afterPauses)];
  }

  /** How many sagas have a command in flight. */
  get size(): number {
    return this.#deliveries.size;
  }

  deliveriesOf(sagaKey: string): readonly CommandDelivery[] {
    return this.#deliveries.get(sagaKey) ?? none;
  }

  /** Makes a saga's deliveries those that its state asks for. */
  reconcile(sagaKey: string, state: SagaState, effects: readonly Effect[], definition?: SagaDefinition): void {
    const before = this.deliveriesOf(sagaKey);
    const after: CommandDelivery[] = [];
    const fresh: CommandDelivery[] = [];
    const stale: CommandDelivery[] = [];
    // Both lists follow the order of the tasks, so one pass matches them.
    let next = 0;
    for (const effect of effects) {
      if (effect.type !== "send" || !definition) continue;
      const { task, op } = effect;
      let index = next;
      while (index < before.length && before[index]?.state.key !== task.key) index++;
      let delivery = before[index];
      if (delivery?.state.op === op && delivery.state.since === task.since) {
        while (next < index) stale.push(before[next++] as CommandDelivery);
        next++;
        if (task.accepted) delivery.message.accepted = true;
      } else {
        delivery = this.#begin(sagaKey, state, effect, definition);
        fresh.push(delivery);
      }
      after.push(delivery);
    }
    while (next < before.length) stale.push(before[next++] as CommandDelivery);
    this.#close(stale);
    if (after.length > 0) this.#deliveries.set(sagaKey, after);
    else if (before.length > 0) this.#deliveries.delete(sagaKey);
    for (const delivery of fresh) {
      const pausedMs = this.#pausedMs(delivery);
      if (pausedMs === 0) this.#enqueue(delivery);
      else this.drive(delivery, { type: "pausesChanged", pausedMs });
    }
  }

  /** Feeds the machine one event, and does what it asks for. `body` is a reply as it came. */
  drive(delivery: CommandDelivery, event: DeliveryEvent, body?: Uint8Array): void {
    if (delivery.closed) return;
    const { queue, place } = delivery;
    const was = delivery.state.stage;
    const { delivery: state, actions } = advance(delivery.state, event, Date.now(), Math.random());
    delivery.state = state;
    if (place && state.stage !== "queued") {
      if (event !== turn) queue.leave(place);
      delivery.place = undefined;
    }
    if (was === "sent" && state.stage !== "sent") queue.freeSlot();
    this.#timeouts.set(delivery, wakeAt(state));
    for (const action of actions) {
      if (action.type === "send") this.#send(delivery, action.attempt);
      else if (action.type === "warn") this.#warn(delivery);
      else if (action.input.type === "replied") this.#tellReply(delivery, action.input, body);
      else this.#tell(delivery, action.input);
    }
    if (state.stage === "queued" && !delivery.place) this.#enqueue(delivery);
  }

  needsOwnReply(delivery: CommandDelivery): boolean {
    return this.#hearing.isUnheard(delivery.queue.command);
  }

  answered(delivery: CommandDelivery, reply: Reply, body: Uint8Array | undefined, isOwn: boolean): void {
    this.drive(delivery, { type: "replied", reply }, body);
    // An attempt of the previous owner had the barrier check that owner's log, which may be longer than ours.
    if (isOwn && reply.outcome !== "retry") this.#hearing.heardVerdictOn(delivery.queue.command);
  }

  answeredLate(sagaKey: string, input: Replied, body: Uint8Array | undefined): void {
    this.#late.take(sagaKey, input, body);
  }

  stop(): void {
    for (const unwatch of this.#unwatch) unwatch();
    this.#wire.stop();
    this.#close(this.#all());
    this.#deliveries.clear();
  }

  #all(): CommandDelivery[] {
    return [...this.#deliveries.values()].flat();
  }

  #pausedMs({ state: { since, limitMs, halts }, message, queue: { command } }: CommandDelivery): number {
    return pausedMs(this.#context.flow.pauses.pauses, message.saga, {
      kind: undefined,
      command,
      since,
      limitMs,
      halts,
    });
  }

  #begin(sagaKey: string, state: SagaState, { task, op }: Send, definition: SagaDefinition): CommandDelivery {
    const { limits, sendQueues, warnAfterMs, outages } = this.#context;
    const { command } = findStep(definition, task.step) as CommandStep;
    const queue = sendQueues.to(command, op);
    const delivery = beginDelivery(task, op, {
      address: queue.subject,
      stepTimeoutMs: limits.stepTimeoutMs,
      warnAfterMs,
      backAt: Math.max(this.#openedAt, outages.endedAt),
      cappedBackoff: true,
    });
    const headers = traceHeadersOf(state, task.step, op);
    const message = commandFor(state, task, op, 0);
    const owed = this.#hearing.owedBy(definition, state);
    // The command's own participant checks the log for itself.
    const witnesses = owed.length > 0 ? owed.filter((name) => name !== queue.command) : owed;
    return new CommandDelivery(delivery, outages.count, sagaKey, message, command.encoding, headers, queue, witnesses);
  }

  #enqueue(delivery: CommandDelivery): void {
    const onTurn = (): void => {
      this.#reportOutage(delivery, "nothing");
      this.drive(delivery, turn);
    };
    delivery.place = { onTurn };
    delivery.queue.join(delivery.place);
    if (delivery.place) this.#timeouts.set(delivery, wakeAt(delivery.state));
  }

  /** Places are given up first: a freed slot sends the next in the queue, which may be among these. */
  #close(deliveries: readonly CommandDelivery[]): void {
    for (const delivery of deliveries) {
      delivery.close();
      this.#timeouts.set(delivery, Infinity);
      if (delivery.place) delivery.queue.leave(delivery.place);
    }
    for (const { state, queue } of deliveries) if (state.stage === "sent") queue.freeSlot();
  }

  #send(delivery: CommandDelivery, attempt: number): void {
    const { message, sagaKey, witnesses } = delivery;
    const awaited = witnesses.length > 0 ? this.#hearing.awaits(sagaKey, witnesses) : undefined;
    if (awaited !== undefined) {
      this.drive(delivery, {
        type: "replied",
        reply: { outcome: "retry", code: "unconfirmed", message: awaitedWords(awaited) },
      });
      return;
    }
    message.attempt = attempt;
    message.position = this.#store.log.position;
    this.#wire.send(delivery);
  }

  /** No closure here may name the input, or a reply would stay decoded for as long as it waits. */
  #tellReply(delivery: CommandDelivery, input: Replied, body: Uint8Array | undefined): void {
    const refused = (error: unknown): void => {
      const faulty = error instanceof SkaldError && !error.retryable;
      if (faulty) this.drive(delivery, { type: "replied", reply: misfit(error) });
    };
    this.#sagas.send(delivery.sagaKey, replyEnvelope(input, body, refused));
  }

  #tell(delivery: CommandDelivery, input: Failed | Expired): void {
    // By the time that the saga reads this, the step may be at another op, whose own time has hardly begun.
    const inTurn = (): SagaInput => (delivery.closed ? woke : input);
    if (input.type === "expired") this.#sagas.wake(delivery.sagaKey, inTurn);
    else this.#sagas.send(delivery.sagaKey, { input: inTurn });
  }

  #warn({ message: { saga, id, step, op, attempt } }: CommandDelivery): void {
    const { bus, warnAfterMs } = this.#context;
    bus.logger.warn({ saga, id, step, op, attempt }, `stalled: no progress for ${prettyMs(warnAfterMs)}`);
  }

  #afterOutage(kind: OutageKind): void {
    const lost = kind === "reconnected" ? "messages" : kind === "clockStepped" ? "clock" : "nothing";
    for (const delivery of this.#all()) this.#reportOutage(delivery, lost);
  }

  /** Once for each outage: a repeat frees a slot for a delivery from the queue, which must not be repeated in its turn. */
  #reportOutage(delivery: CommandDelivery, lost: OutageLoss): void {
    const outages = this.#context.outages.count;
    if (delivery.outagesSeen === outages) return;
    delivery.outagesSeen = outages;
    this.drive(delivery, { type: "outageEnded", lost });
  }
}
