import { setTimeout as sleep } from "node:timers/promises";
import { endsWait } from "../../core/answer.js";
import { SkaldError } from "../../core/errors.js";
import { checkName, sagaKey } from "../../core/names.js";
import type { Answer } from "../../core/protocol.js";
import { partitionOf } from "../../persistence/namespace.js";
import { Tally } from "../../telemetry/tally.js";
import type { Message, Subscription } from "../../transport/bus.js";
import { decode } from "../../transport/codec.js";
import { NoAnswer } from "../../transport/requester.js";
import { type EndedRequest, readEndedRequest, readRequest, type SagaRequest } from "../../transport/requests.js";
import type { Verb } from "../../transport/subjects.js";
import { traceOf } from "../../transport/trace-context.js";
import { answer, ask, refuse } from "../../transport/wire.js";
import type { EngineContext } from "../context.js";
import { handle } from "./owned-partition.js";
import type { Ownership } from "./ownership.js";

const verbs: readonly Verb[] = [
  "start",
  "get",
  "cancel",
  "signal",
  "complete",
  "admin.retry",
  "admin.resolve",
  "admin.inspect",
];
const holdPollMs = 50;
const maxOpenRequests = 100_000;
const maxDrainMs = 1000;

/** Takes any request, and has it answered by the owner of its saga's partition: this engine or another. */
export class Gateway {
  readonly tallies: Tally[] = [];
  readonly #context: EngineContext;
  readonly #ownership: Ownership;
  readonly #subscriptions: Subscription[];
  readonly #open = new Set<Message>();
  #stopping = false;

  constructor(context: EngineContext, ownership: Ownership) {
    const { bus } = context;
    this.#context = context;
    this.#ownership = ownership;
    const listen = (subject: string, verb: Verb | "ended"): Subscription => {
      const tally = new Tally(verb, subject, "engines");
      this.tallies.push(tally);
      return bus.subscribe(subject, (message) => this.#take(verb, message, tally), tally.queue);
    };
    this.#subscriptions = [
      ...verbs.map((verb) => listen(bus.subjects.request(verb, "*"), verb)),
      listen(bus.subjects.ended("*"), "ended"),
    ];
  }

  get openRequests(): number {
    return this.#open.size;
  }

  /** The ids among these whose sagas are not live. */
  async endedAmong({ saga, ids }: EndedRequest): Promise<string[]> {
    const groups = new Map<number, string[]>();
    for (const id of ids) {
      const number = this.#partitionOf(saga, id);
      groups.set(number, [...(groups.get(number) ?? []), id]);
    }
    const asked = [...groups].map(
      ([number, ids]) => this.#route(number, { saga, ids }) as Promise<{ ended: string[] }>,
    );
    return (await Promise.all(asked)).flatMap(({ ended }) => ended);
  }

  /** Takes no more requests, and leaves the rest to the other engines. */
  async stopListening(): Promise<void> {
    this.#stopping = true;
    const drained = Promise.allSettled(this.#subscriptions.map((subscription) => subscription.drain()));
    if (this.#context.bus.connected) await Promise.race([drained, sleep(maxDrainMs, undefined, { ref: false })]);
    for (const subscription of this.#subscriptions) subscription.unsubscribe();
  }

  /** Answers whatever is still open, so that no caller waits out a timeout. */
  async finish(): Promise<void> {
    for (const end = performance.now() + maxDrainMs; this.#open.size > 0 && performance.now() < end; ) await sleep(10);
    for (const message of this.#open)
      refuse(this.#context.bus, message, new SkaldError("unavailable", "the engine is stopping"));
    this.#open.clear();
  }

  async #take(verb: Verb | "ended", message: Message, tally: Tally): Promise<void> {
    const { bus } = this.#context;
    const began = performance.now();
    this.#open.add(message);
    try {
      if (this.#open.size > maxOpenRequests) throw new SkaldError("busy", "too many requests are waiting for answers");
      const { subject } = message;
      const saga = checkName(subject.slice(subject.lastIndexOf(".") + 1), "the saga's name");
      const body = decode(message.data);
      const result =
        verb === "ended"
          ? { ended: await this.endedAmong(readEndedRequest(saga, body)) }
          : await this.#serve(readRequest(verb, saga, body, traceOf(message)));
      if (this.#open.delete(message)) answer(bus, message, result);
      tally.count(performance.now() - began);
    } catch (error) {
      this.#open.delete(message);
      refuse(bus, message, error);
      tally.count(performance.now() - began, error instanceof SkaldError ? error.code : "unavailable");
    }
  }

  async #serve(request: SagaRequest): Promise<object> {
    const number = this.#partitionOf(request.saga, request.id);
    const waitUntil = performance.now() + request.waitMs;
    let result = (await this.#route(number, request)) as Answer;
    // An owner answers early when it hands its partition over, and a forwarded wait comes in slices.
    while (request.action.type !== "inspect" && !endsWait(result) && !this.#stopping) {
      const waitMs = Math.floor(waitUntil - performance.now());
      if (waitMs < 1) break;
      try {
        const later = await this.#route(number, { ...request, action: { type: "get" }, waitMs });
        result = { ...(later as Answer), created: result.created };
      } catch {
        await sleep(holdPollMs);
      }
    }
    return result;
  }

  #partitionOf(saga: string, id: string): number {
    return partitionOf(sagaKey(saga, id), this.#context.namespace.partitions);
  }

  #route(number: number, request: SagaRequest | EndedRequest): Promise<object> {
    const partition = this.#ownership.owned.get(number)?.partition;
    return partition ? handle(partition, request) : this.#forward(number, request);
  }

  /** Tries again only while nobody has heard the request, so that it is carried out at most once. */
  async #forward(number: number, request: SagaRequest | EndedRequest): Promise<object> {
    const { bus } = this.#context;
    const { holdRequestMs, forwardTimeoutMs, waitSliceMs } = bus.timings;
    const waitMs = "waitMs" in request ? Math.min(request.waitMs, waitSliceMs) : 0;
    for (const giveUpAt = performance.now() + holdRequestMs; performance.now() < giveUpAt; await sleep(holdPollMs)) {
      const owned = this.#ownership.owned.get(number);
      if (owned?.partition) return handle(owned.partition, request);
      const cause = this.#ownership.faults.get(number) ?? owned?.store.log.trouble?.error;
      if (cause) throw new SkaldError("unavailable", `partition ${number} cannot be opened: ${cause.message}`);
      if (owned && !owned.released) continue;
      try {
        return await ask(bus, bus.subjects.forward(number), { ...request, waitMs }, forwardTimeoutMs + waitMs);
      } catch (error) {
        if (!(error instanceof NoAnswer && error.why === "noResponders") || this.#stopping) throw error;
      }
    }
    throw new SkaldError("unavailable", `partition ${number} has no owner yet`);
  }
}
