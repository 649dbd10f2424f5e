import { setTimeout as sleep } from "node:timers/promises";
import { endsWait } from "../../core/answer.js";
import { SkaldError } from "../../core/errors.js";
import { checkName, sagaKey } from "../../core/names.js";
import type { Answer } from "../../core/protocol.js";
import { partitionOf } from "../../persistence/namespace.js";
import { memoryBudget } from "../../runtime/memory.js";
import { Tally } from "../../telemetry/tally.js";
import type { Message, Subscription } from "../../transport/bus.js";
import { decode } from "../../transport/codec.js";
import { NoAnswer } from "../../transport/requester.js";
import {
  type EndedAnswer,
  type EndedRequest,
  type PartitionRequest,
  readEndedRequest,
  readReleaseRequest,
  readRequest,
  type SagaRequest,
} from "../../transport/requests.js";
import type { Verb } from "../../transport/subjects.js";
import { traceOf } from "../../transport/trace-context.js";
import { answer, ask, refuse } from "../../transport/wire.js";
import type { EngineContext } from "../context.js";
import { Erasures } from "../erasure/erasures.js";
import { close, complete } from "./late-effects.js";
import { orInOutbox } from "./outboxes.js";
import type { Ownership } from "./ownership.js";
import { holding, weighRequest } from "./request-memory.js";

const verbs: readonly Verb[] = [
  "start",
  "get",
  "cancel",
  "signal",
  "complete",
  "admin.retry",
  "admin.resolve",
  "admin.abandon",
  "admin.migrate",
  "admin.inspect",
];
type Topic = Verb | "ended" | "admin.close" | "admin.release" | "admin.erase";

/** A release writes all of its partition's sagas again. */
const releaseTimeoutMs = 120_000;
const holdPollMs = 50;
/** Not counting those that wait for a saga, which have a budget of their own. */
const maxOpenRequests = 100_000;
const maxDrainMs = 1000;

/** Takes any request, and has it answered by the owner of its saga's partition: this engine or another. */
export class Gateway {
  readonly tallies: Tally[] = [];
  readonly #context: EngineContext;
  readonly #ownership: Ownership;
  readonly #erasures: Erasures;
  readonly #subscriptions: Subscription[];
  readonly #open = new Set<Message>();
  #waiting = 0;
  #waitingBytes = 0;
  #stopping = false;

  constructor(context: EngineContext, ownership: Ownership) {
    const { bus } = context;
    this.#context = context;
    this.#ownership = ownership;
    this.#erasures = new Erasures(context, (number, request) => this.#route(number, request));
    const listen = (subject: string, verb: Topic): Subscription => {
      const tally = new Tally(verb, subject, "engines");
      this.tallies.push(tally);
      return bus.subscribe(subject, (message) => this.#take(verb, message, tally), tally.queue);
    };
    this.#subscriptions = [
      ...verbs.map((verb) => listen(bus.subjects.request(verb, "*"), verb)),
      listen(bus.subjects.ended("*"), "ended"),
      listen(bus.subjects.close("*"), "admin.close"),
      listen(bus.subjects.release("*"), "admin.release"),
      listen(bus.subjects.erase(), "admin.erase"),
    ];
  }

  get openRequests(): number {
    return this.#open.size;
  }

  /** The ids among these whose sagas are not live. */
  async #endedAmong({ saga, ids, witnessed }: EndedRequest): Promise<EndedAnswer> {
    const groups = new Map<number, string[]>();
    for (const id of ids) {
      const number = this.#partitionOf(saga, id);
      groups.set(number, [...(groups.get(number) ?? []), id]);
    }
    const asked = [...groups].map(
      ([number, ids]) => this.#route(number, { saga, ids, witnessed }) as Promise<EndedAnswer>,
    );
    const answers = await Promise.all(asked);
    return {
      ended: answers.flatMap(({ ended }) => ended),
      positions: answers.flatMap(({ positions }) => positions),
      upgraded: this.#context.namespace.upgraded || undefined,
      key: this.#context.bus.keys.current,
    };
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

  async #take(verb: Topic, message: Message, tally: Tally): Promise<void> {
    const { bus } = this.#context;
    const began = performance.now();
    this.#open.add(message);
    try {
      if (this.#open.size - this.#waiting > maxOpenRequests)
        throw new SkaldError("busy", "too many requests are waiting for answers");
      const result = await this.#carryOut(verb, message);
      if (this.#open.delete(message)) answer(bus, message, result);
      tally.count(performance.now() - began);
    } catch (error) {
      this.#open.delete(message);
      refuse(bus, message, error);
      tally.count(performance.now() - began, error instanceof SkaldError ? error.code : "unavailable");
    }
  }

  #carryOut(verb: Topic, message: Message): Promise<object> {
    const { subject } = message;
    const last = subject.slice(subject.lastIndexOf(".") + 1);
    if (verb === "admin.erase") return this.#erasures.answer(decode(message.data));
    if (verb === "admin.release")
      return this.#route(this.#partitionNamed(last), readReleaseRequest(decode(message.data)));
    const saga = checkName(last, "the saga's name");
    const body = decode(message.data);
    if (verb === "ended") return this.#endedAmong(readEndedRequest(saga, body));
    const { bus } = this.#context;
    const admit = (request: SagaRequest): Promise<object> => this.#admit(request, message.data.length);
    if (verb === "admin.close") return close(bus, saga, body);
    if (verb === "complete") return complete(bus, admit, saga, body);
    const request = readRequest(verb, saga, body, traceOf(message));
    // The last request of a wait has a `waitMs` of 0.
    return verb === "get" && "waitMs" in body ? orInOutbox(bus, request, admit(request)) : admit(request);
  }

  #partitionNamed(token: string): number {
    const { partitions } = this.#context.namespace;
    if (/^\d+$/.test(token) && Number(token) < partitions) return Number(token);
    throw new SkaldError("invalid", `the partitions are numbered from 0 to ${partitions - 1}`);
  }

  /** Nothing tells when a caller has gone away, so waits may fill their budget. What a request asks is done all the same. */
  #admit(request: SagaRequest, size: number): Promise<object> {
    const bytes = weighRequest(request.action, size);
    if (request.waitMs === 0) return holding(bytes, () => this.#serve(request));
    if (this.#waitingBytes + bytes > memoryBudget.waits) return holding(bytes, () => this.#serveAtOnce(request));
    this.#waiting++;
    this.#waitingBytes += bytes;
    return this.#serve(request).finally(() => {
      this.#waiting--;
      this.#waitingBytes -= bytes;
    });
  }

  async #serveAtOnce(request: SagaRequest): Promise<object> {
    const result = (await this.#serve({ ...request, waitMs: 0 })) as Answer;
    // A caller who is answered asks again at once, and one who is refused pauses first.
    if (request.action.type !== "get" || endsWait(result)) return result;
    throw new SkaldError("busy", "too many callers are waiting for sagas");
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
        result = { ...(later as Answer), created: result.created, receipt: result.receipt };
      } catch {
        await sleep(holdPollMs);
      }
    }
    return result;
  }

  #partitionOf(saga: string, id: string): number {
    return partitionOf(sagaKey(saga, id), this.#context.namespace.partitions);
  }

  #route(number: number, request: PartitionRequest): Promise<object> {
    const owned = this.#ownership.owned.get(number);
    return owned?.answering ? owned.handle(request) : this.#forward(number, request);
  }

  /** Tries again only while nobody has heard the request, so that it is carried out at most once. */
  async #forward(number: number, request: PartitionRequest): Promise<object> {
    const { bus } = this.#context;
    const { holdRequestMs, forwardTimeoutMs, waitSliceMs } = bus.timings;
    const waitMs = "waitMs" in request ? Math.min(request.waitMs, waitSliceMs) : 0;
    const timeoutMs = "forgotten" in request ? releaseTimeoutMs : forwardTimeoutMs + waitMs;
    for (const giveUpAt = performance.now() + holdRequestMs; performance.now() < giveUpAt; await sleep(holdPollMs)) {
      const owned = this.#ownership.owned.get(number);
      if (owned?.answering) return owned.handle(request);
      const cause = owned?.store.log.trouble?.error;
      if (cause) throw new SkaldError("unavailable", `partition ${number} cannot be opened: ${cause.message}`);
      if (owned && !owned.handingOver) continue;
      try {
        return await ask(bus, bus.subjects.forward(number), { ...request, waitMs }, timeoutMs);
      } catch (error) {
        if (!(error instanceof NoAnswer && error.why === "noResponders") || this.#stopping) throw error;
      }
    }
    throw new SkaldError("unavailable", `partition ${number} has no owner yet`);
  }
}
