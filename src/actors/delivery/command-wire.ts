import { type DeliveryEvent, lateReply } from "../../core/delivery.js";
import { messageOf } from "../../core/errors.js";
import type { Replied } from "../../core/inputs.js";
import type { Op, Reply } from "../../core/protocol.js";
import type { Message, Subscription } from "../../transport/bus.js";
import { encode } from "../../transport/codec.js";
import { isNoResponders } from "../../transport/requester.js";
import type { EngineContext } from "../context.js";
import type { BatchSource } from "./command-batches.js";
import type { CommandDelivery } from "./command-delivery.js";
import { checkedReply, replyIn } from "./replies.js";

/** Who is told what comes back. `body` is a reply as it came. */
export interface Deliveries {
  deliveriesOf(sagaKey: string): readonly CommandDelivery[];
  drive(delivery: CommandDelivery, event: DeliveryEvent): void;
  /** Whether it matters which owner's attempt a reply to this delivery answers. */
  needsOwnReply(delivery: CommandDelivery): boolean;
  /** `isOwn` says that the reply is known to answer an attempt of this owner. */
  answered(delivery: CommandDelivery, reply: Reply, body: Uint8Array | undefined, isOwn: boolean): void;
  /** A verdict that no delivery waits for. */
  answeredLate(sagaKey: string, input: Replied, body: Uint8Array | undefined): void;
}

/** Puts one partition's attempts on the network, alone or in batches, and finds the delivery for each reply. */
export class CommandWire implements BatchSource {
  readonly #context: EngineContext;
  readonly #partition: number;
  readonly #owner: string;
  readonly #deliveries: Deliveries;
  readonly #subscription: Subscription;

  constructor(context: EngineContext, partition: number, owner: string, deliveries: Deliveries) {
    const { bus } = context;
    this.#context = context;
    this.#partition = partition;
    this.#owner = owner;
    this.#deliveries = deliveries;
    this.#subscription = bus.subscribe(bus.subjects.replies(partition), (message) => this.#receive(message));
  }

  send(delivery: CommandDelivery): void {
    if (!this.#context.batches.add(this, delivery)) this.sendAlone(delivery);
  }

  sendAlone(delivery: CommandDelivery): void {
    const { bus, batches } = this.#context;
    const { message, queue, encoding, sagaKey } = delivery;
    const owner = this.#deliveries.needsOwnReply(delivery) ? this.#owner : undefined;
    const reply = bus.subjects.reply(this.#partition, message.op, message.key, sagaKey, owner);
    queue.limiter?.use(reply);
    try {
      const data = encode(delivery.command, encoding);
      bus.publish(queue.subject, data, reply, batches.headersFor(delivery, reply, data.length));
    } catch (error) {
      queue.limiter?.refund(reply);
      const problem = `the command could not be sent: ${messageOf(error)}`;
      const unsent: Reply = { outcome: "retry", code: "unsent", message: problem };
      this.#deliveries.drive(delivery, { type: "replied", reply: unsent });
    }
  }

  takeReply(sent: CommandDelivery, member: unknown): void {
    const { sagaKey, state } = sent;
    const { reply, body } = checkedReply(member);
    const delivery = sent.closed ? this.#awaiting(sagaKey, state.key, state.op) : sent;
    if (delivery) this.#deliveries.answered(delivery, reply, body, true);
    else this.#tellLate(sagaKey, lateReply(state.key, state.op, reply), body);
  }

  stop(): void {
    const { bus, flow, batches } = this.#context;
    batches.forget(this);
    const prefix = bus.subjects.replies(this.#partition).slice(0, -">".length);
    for (const limiter of flow.limiters.values()) limiter.listenFor(prefix);
    this.#subscription.unsubscribe();
  }

  #receive(message: Message): void {
    const { bus, flow, batches } = this.#context;
    const address = bus.subjects.parseReply(message.subject);
    if (!address) return;
    const { sagaKey, commandKey: key, op } = address;
    const delivery = this.#awaiting(sagaKey, key, op);
    if (delivery) batches.hear(delivery.queue, message);
    // The delivery may be gone, as after a cancel, while its attempt still holds a permit.
    const limiters = flow.limiters.values();
    if (isNoResponders(message)) {
      for (const limiter of limiters) limiter.refund(message.subject);
      if (delivery) this.#deliveries.drive(delivery, { type: "unheard" });
      return;
    }
    const reply = replyIn(message.data);
    const turnedAway = reply.outcome === "retry" && reply.code === "busy";
    for (const limiter of limiters) limiter[turnedAway ? "refund" : "answered"](message.subject);
    if (delivery) this.#deliveries.answered(delivery, reply, message.data, address.owner === this.#owner);
    else this.#tellLate(sagaKey, lateReply(key, op, reply), message.data);
  }

  #awaiting(sagaKey: string, key: string, op: Op): CommandDelivery | undefined {
    return this.#deliveries.deliveriesOf(sagaKey).find(({ state }) => state.key === key && state.op === op);
  }

  #tellLate(sagaKey: string, input: Replied | undefined, body: Uint8Array | undefined): void {
    if (input) this.#deliveries.answeredLate(sagaKey, input, body);
  }
}
