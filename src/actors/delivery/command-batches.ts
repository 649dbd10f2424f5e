import { randomUUID } from "node:crypto";
import { deal, fitsBatch, inMessages, readReplyBatch } from "../../transport/batches.js";
import type { Bus, Headers, Message, Subscription } from "../../transport/bus.js";
import { encode, looksRepaired } from "../../transport/codec.js";
import { isNoResponders, NoAnswer } from "../../transport/requester.js";
import type { CommandDelivery } from "./command-delivery.js";
import { ReplicaPoll } from "./replica-poll.js";
import type { SendQueue } from "./send-queue.js";

/** What a batch needs of the partition that a command comes from. */
export interface BatchSource {
  sendAlone(delivery: CommandDelivery): void;
  /** The reply has not been checked. */
  takeReply(delivery: CommandDelivery, reply: unknown): void;
}

interface Member {
  readonly source: BatchSource;
  readonly delivery: CommandDelivery;
}

/** All that goes to the replicas of one command. */
interface Route {
  readonly participant: string;
  readonly command: string;
  readonly poll: ReplicaPoll;
  gathered: Member[];
  replicas: readonly string[];
  /** Counts batches, so that the replicas take turns. */
  turn: number;
}

interface SentBatch {
  readonly route: Route;
  /** One that has been answered leaves a gap. */
  readonly members: (Member | undefined)[];
  readonly at: number;
  unanswered: number;
}

/** With fewer attempts of a command in flight, nobody is asked about batches. */
const minLoad = 8;
const sweepEveryMs = 60_000;
const trialTimeoutMs = 2000;
const trialAgainMs = 5000;
/**
 * How long replies to a batch are awaited. An attempt that is still wanted has long been repeated by then. A trial's
 * result is kept as long, since one that the server's permissions refuse is logged as an error.
 */
const keptMs = 10 * 60_000;

/**
 * Sends the commands of one turn of the event loop in one message for each command and replica. Nothing waits for a
 * batch to fill. An attempt has had its slot from its queue by then, and keeps its own timeout.
 */
export class CommandBatches {
  readonly #bus: Bus;
  readonly #token = `e${randomUUID()}`;
  readonly #routes = new Map<string, Route>();
  readonly #sent = new Map<number, SentBatch>();
  /** By subject, whether an empty batch got there and back. */
  readonly #trials = new Map<string, { readonly passed: Promise<boolean>; readonly at: number }>();
  #subscription: Subscription | undefined;
  #sweeper: NodeJS.Timeout | undefined;
  #count = 0;
  #stopped = false;

  constructor(bus: Bus) {
    this.#bus = bus;
  }

  /**
   * Returns false if the attempt must go alone. A repeat does, so that whatever spoiled a batch cannot do so twice, and
   * so does a limited command, whose permit is freed by the subject of its reply.
   */
  add(source: BatchSource, delivery: CommandDelivery): boolean {
    const { queue, message, encoding } = delivery;
    if (queue.limiter || encoding !== "msgpack" || message.attempt > 1) return false;
    const route = this.#routeOf(queue);
    const replicas = route.poll.replicasAt(performance.now(), queue.inFlight >= minLoad);
    if (replicas.length === 0 || !fitsBatch(message.input) || !fitsBatch(message.failure)) return false;
    route.replicas = replicas;
    if (route.gathered.push({ source, delivery }) === 1) this.#bus.beforeWrite(() => this.#flush(route));
    return true;
  }

  /** The headers for an attempt that goes alone, of this size. */
  headersFor({ queue, headers }: CommandDelivery, replySubject: string, bytes: number): Headers | undefined {
    // Headers count against max_payload.
    const question = bytes < this.#bus.maxPayload / 2 && this.#routes.get(queue.subject)?.poll.ask(replySubject);
    return question ? { ...headers, ...question } : headers;
  }

  /** Takes the reply to an attempt that went alone. */
  hear({ subject }: SendQueue, message: Message): void {
    this.#routes.get(subject)?.poll.hear(message, performance.now());
  }

  /** A batch that was lost would otherwise keep a partition that has moved away in memory. */
  forget(source: BatchSource): void {
    for (const [number, batch] of this.#sent) {
      for (const [index, member] of batch.members.entries()) if (member?.source === source) this.#drop(number, index);
    }
  }

  stop(): void {
    this.#stopped = true;
    clearInterval(this.#sweeper);
    this.#subscription?.unsubscribe();
  }

  #routeOf({ subject, command: fullName }: SendQueue): Route {
    let route = this.#routes.get(subject);
    if (route) return route;
    const [participant, command] = fullName.split(".") as [string, string];
    const poll = new ReplicaPoll((replicas) => this.#reach(participant, command, replicas));
    route = { participant, command, poll, gathered: [], replicas: [], turn: 0 };
    this.#routes.set(subject, route);
    return route;
  }

  /** The server's permissions, or an account's exports, may let commands through and not batches. */
  async #reach(participant: string, command: string, replicas: readonly string[]): Promise<readonly string[]> {
    const bus = this.#bus;
    if (this.#stopped || bus.closed) return [];
    this.#subscription ??= bus.subscribe(bus.subjects.batchReplies(this.#token, "*"), (message) =>
      this.#receive(message),
    );
    this.#sweeper ??= setInterval(() => this.#sweep(), sweepEveryMs).unref();
    const trials = replicas.map((replica) => this.#try(bus.subjects.commandBatches(participant, replica), command));
    return (await Promise.all(trials)).every(Boolean) ? replicas : [];
  }

  #try(subject: string, command: string): Promise<boolean> {
    const known = this.#trials.get(subject);
    if (known) return known.passed;
    const failed = (error: unknown): boolean => {
      if (error instanceof NoAnswer) setTimeout(() => this.#trials.delete(subject), trialAgainMs).unref();
      return false;
    };
    const passed = this.#bus
      .request(subject, encode({ command, commands: [] }), trialTimeoutMs)
      .then(() => true, failed);
    this.#trials.set(subject, { passed, at: performance.now() });
    return passed;
  }

  #flush(route: Route): void {
    const bus = this.#bus;
    const { participant, command, replicas } = route;
    const { gathered } = route;
    route.gathered = [];
    const members = gathered.filter(({ delivery }) => !delivery.closed && !delivery.isParked);
    // Reading a parked payload can fail, which must cost that attempt alone.
    sendAlone(gathered.filter(({ delivery }) => delivery.isParked));
    const envelopeOf = (part: readonly Member[]): object => ({
      command,
      commands: part.map(({ delivery }) => delivery.command),
      headers: part.some(({ delivery }) => delivery.headers)
        ? part.map(({ delivery }) => delivery.headers ?? null)
        : undefined,
    });
    for (const share of deal(members, replicas.length)) {
      const subject = bus.subjects.commandBatches(participant, replicas[route.turn++ % replicas.length] as string);
      inMessages(bus, share, envelopeOf, (data, part) => {
        if (data.length > bus.maxPayload) return sendAlone(part);
        this.#sent.set(++this.#count, { route, members: [...part], at: performance.now(), unanswered: part.length });
        bus.publish(subject, data, bus.subjects.batchReplies(this.#token, this.#count));
      });
    }
  }

  #receive(message: Message): void {
    const number = Number(message.subject.slice(message.subject.lastIndexOf(".") + 1));
    const batch = this.#sent.get(number);
    if (!batch) return;
    const { route, members } = batch;
    if (isNoResponders(message)) {
      this.#sent.delete(number);
      route.poll.forget();
      sendAlone(members);
      return;
    }
    for (const [index, reply] of readReplyBatch(message.data)) {
      const member = members[index];
      if (!member) continue;
      this.#drop(number, index);
      // Only its own bytes can tell whether the decoder has changed it. The barrier gives the same reply again.
      if (looksRepaired(reply)) sendAlone([member]);
      else member.source.takeReply(member.delivery, reply);
    }
  }

  #drop(number: number, index: number): void {
    const batch = this.#sent.get(number) as SentBatch;
    batch.members[index] = undefined;
    if (--batch.unanswered === 0) this.#sent.delete(number);
  }

  #sweep(): void {
    const now = performance.now();
    for (const [number, { at }] of this.#sent) if (now - at > keptMs) this.#sent.delete(number);
    for (const [subject, { at }] of this.#trials) if (now - at > keptMs) this.#trials.delete(subject);
  }
}

function sendAlone(members: readonly (Member | undefined)[]): void {
  for (const member of members)
    if (member?.delivery.state.stage === "sent" && !member.delivery.closed) member.source.sendAlone(member.delivery);
}
