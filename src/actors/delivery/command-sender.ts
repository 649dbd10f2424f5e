import type { CommandStep, SagaDefinition } from "../../core/definition.js";
import { findStep } from "../../core/definition.js";
import { messageOf } from "../../core/errors.js";
import type { Replied } from "../../core/inputs.js";
import type { Effect } from "../../core/pending.js";
import type { Reply } from "../../core/protocol.js";
import type { SagaState } from "../../core/state.js";
import type { Message, Subscription } from "../../transport/bus.js";
import { decode } from "../../transport/codec.js";
import { isNoResponders } from "../../transport/requester.js";
import { readReply } from "../../transport/wire.js";
import { CommandDelivery, type DeliveryHost } from "./command-delivery.js";

/** `delivery` is absent for a late reply, which a stuck or settling saga may still want. */
export type OnReply = (sagaKey: string, input: Replied, delivery: CommandDelivery | undefined) => void;

const none: readonly CommandDelivery[] = [];

/** Keeps one partition's commands in flight until they have verdicts. The journal is their outbox. */
export class CommandSender {
  readonly #base: DeliveryHost;
  readonly #onReply: OnReply;
  readonly #deliveries = new Map<string, readonly CommandDelivery[]>();
  readonly #subscription: Subscription;
  readonly #unwatch: () => void;

  constructor(base: DeliveryHost, onReply: OnReply) {
    const { bus, outages } = base.context;
    this.#base = base;
    this.#onReply = onReply;
    this.#subscription = bus.subscribe(bus.subjects.replies(base.partition), (message) => this.#receive(message));
    this.#unwatch = outages.onEnd((kind) => {
      // A dropped connection takes commands and replies with it. A clock that stepped has moved every pause.
      if (kind !== "reconnected" && kind !== "clockStepped") return;
      // Each repeat frees a slot for a delivery from the queue, which must not be repeated in its turn.
      for (const delivery of this.#all())
        if (!delivery.tried && (delivery.sent || kind === "clockStepped")) delivery.attempt();
    });
  }

  /** How many sagas have a command in flight. */
  get size(): number {
    return this.#deliveries.size;
  }

  deliveriesOf(sagaKey: string): readonly CommandDelivery[] {
    return this.#deliveries.get(sagaKey) ?? none;
  }

  /** Makes a saga's deliveries those that its state asks for. */
  reconcile(
    sagaKey: string,
    state: SagaState,
    effects: readonly Effect[],
    definition: SagaDefinition | undefined,
  ): void {
    const before = this.deliveriesOf(sagaKey);
    const after: CommandDelivery[] = [];
    const fresh: CommandDelivery[] = [];
    // Both lists follow the order of the tasks, so one pass matches them.
    let next = 0;
    for (const effect of effects) {
      if (effect.type !== "send" || !definition) continue;
      const { task, op } = effect;
      let index = next;
      while (index < before.length && before[index]?.message.key !== task.key) index++;
      let delivery = before[index];
      if (delivery?.message.op === op && delivery.since === task.since) {
        while (next < index) before[next++]?.close();
        next++;
      } else {
        delivery = new CommandDelivery(
          this.#base,
          sagaKey,
          state,
          task,
          op,
          (findStep(definition, task.step) as CommandStep).command,
        );
        fresh.push(delivery);
      }
      after.push(delivery);
    }
    while (next < before.length) before[next++]?.close();
    if (after.length > 0) this.#deliveries.set(sagaKey, after);
    else if (before.length > 0) this.#deliveries.delete(sagaKey);
    for (const delivery of fresh) delivery.attempt();
  }

  stop(): void {
    this.#unwatch();
    this.#subscription.unsubscribe();
    // Queued ones first: closing a sent delivery frees a slot, and the next in the queue would leave.
    for (const delivery of this.#all()) if (delivery.queued) delivery.close();
    for (const delivery of this.#all()) delivery.close();
    this.#deliveries.clear();
  }

  *#all(): Generator<CommandDelivery> {
    for (const deliveries of this.#deliveries.values()) yield* deliveries;
  }

  #receive(message: Message): void {
    const address = this.#base.context.bus.subjects.parseReply(message.subject);
    if (!address) return;
    const { sagaKey, commandKey: key, op } = address;
    const delivery = this.deliveriesOf(sagaKey).find(({ message }) => message.key === key && message.op === op);
    if (isNoResponders(message)) {
      if (delivery?.sent) delivery.unheard();
      return;
    }
    let reply: Reply;
    try {
      reply = readReply(decode(message.data));
    } catch (error) {
      reply = { outcome: "retry", message: `the reply is malformed: ${messageOf(error)}` };
    }
    if (reply.outcome === "retry") {
      delivery?.fail(reply.message, reply.afterMs);
      return;
    }
    if (reply.outcome === "pending") {
      const known = delivery?.deferred ?? true;
      delivery?.defer();
      if (known) return;
    } else {
      delivery?.answered();
    }
    this.#onReply(delivery?.sagaKey ?? sagaKey, { type: "replied", key, op, reply }, delivery);
  }
}
