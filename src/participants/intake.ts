// How commands reach a participant, alone or in batches, and how their replies go back.
import { randomUUID } from "node:crypto";
import type { Logger } from "pino";
import { messageOf, SkaldError } from "../core/errors.js";
import { isMap } from "../core/payload.js";
import type { Reply } from "../core/protocol.js";
import { within } from "../runtime/maybe-promise.js";
import {
  type BatchedReply,
  batchHeader,
  type CommandBatch,
  decodeMember,
  inMessages,
  readCommandBatch,
} from "../transport/batches.js";
import { type Bus, type Headers, headerOf, type Message, type Subscription } from "../transport/bus.js";
import { decode, encode, encodingOf } from "../transport/codec.js";
import { isSafeInbox } from "../transport/subjects.js";
import { traceIn, traceOf } from "../transport/trace-context.js";
import type { Participant } from "./implement.js";

/** One attempt of a command. */
export interface CommandRequest {
  readonly command: string;
  readonly trace: string | undefined;
  /** Throws if it is malformed. */
  body(): Record<string, unknown>;
  /** Never throws. */
  answer(reply: Reply): void;
}

const drainWithinMs = 2000;
const tooLarge: Reply = {
  outcome: "retry",
  code: "tooLarge",
  message: "the reply is larger than the NATS server's max_payload",
};

/** One participant's subscriptions to its commands. */
export class Intake {
  readonly bus: Bus;
  readonly #participant: string;
  readonly #commands: ReadonlySet<string>;
  readonly #logger: Logger;
  readonly #take: (request: CommandRequest) => void;
  readonly #enginePrefix: string;
  readonly #subscriptions: Subscription[];
  readonly #token = `r${randomUUID()}`;
  #offer: Headers | undefined;
  #stopping = false;

  constructor(bus: Bus, { name, contract }: Participant, logger: Logger, take: (request: CommandRequest) => void) {
    this.bus = bus;
    this.#participant = name;
    this.#commands = new Set(Object.values(contract).map((command) => command.name));
    this.#logger = logger;
    this.#take = take;
    this.#enginePrefix = `${bus.subjects.namespace}.reply.`;
    // One subscription a command, so that in a rolling deploy a new command reaches only the replicas that have it.
    this.#subscriptions = [...this.#commands].map((command) =>
      bus.subscribe(
        bus.subjects.command(name, command),
        (message) => take(new LoneRequest(this, command, message)),
        name,
      ),
    );
  }

  /** Resolves once no more commands can come. */
  async stop(): Promise<void> {
    this.#stopping = true;
    if (this.bus.connected) {
      // A drain needs the broker's answer, and the broker may be gone without our knowing it yet.
      const drained = Promise.allSettled(this.#subscriptions.map((subscription) => subscription.drain()));
      await within(drained, drainWithinMs, "draining").catch(() => {});
    }
    for (const subscription of this.#subscriptions) subscription.unsubscribe();
  }

  /** The headers that say where this replica takes batches. It listens there only once an engine has asked. */
  offer(): Headers | undefined {
    if (this.#offer || this.#stopping || this.bus.closed) return this.#offer;
    const subject = this.bus.subjects.commandBatches(this.#participant, this.#token);
    this.#subscriptions.push(this.bus.subscribe(subject, (message) => this.#takeBatch(message)));
    this.#offer = { [batchHeader]: this.#token };
    return this.#offer;
  }

  /** Not `bus.respond`, which refuses all of Skald's own subjects: the engine takes its replies on one. */
  send(inbox: string | undefined, publish: (inbox: string) => void): void {
    if (!inbox || !(inbox.startsWith(this.#enginePrefix) || isSafeInbox(inbox, this.bus.subjects.namespace))) return;
    try {
      publish(inbox);
    } catch (error) {
      this.#logger.error({ error: messageOf(error) }, "a reply could not be sent");
    }
  }

  #takeBatch({ data, reply: inbox }: Message): void {
    const batch = readCommandBatch(data);
    if (!this.#commands.has(batch.command))
      throw new SkaldError("invalid", `a batch names a command that ${this.#participant} does not have`);
    const replies = new BatchReplies(this, inbox);
    // An empty batch is how an engine tries the way here and back.
    if (batch.commands.length === 0) replies.flush();
    for (let index = 0; index < batch.commands.length; index++) this.#take(new BatchedRequest(batch, index, replies));
  }
}

class LoneRequest implements CommandRequest {
  readonly command: string;
  readonly #intake: Intake;
  readonly #message: Message;

  constructor(intake: Intake, command: string, message: Message) {
    this.#intake = intake;
    this.command = command;
    this.#message = message;
  }

  get trace(): string | undefined {
    return traceOf(this.#message);
  }

  body(): Record<string, unknown> {
    return decode(this.#message.data);
  }

  answer(reply: Reply): void {
    const [intake, message] = [this.#intake, this.#message];
    const { bus } = intake;
    intake.send(message.reply, (inbox) => {
      const encoding = encodingOf(message.data);
      const data = encode(reply, encoding);
      // Headers count against max_payload.
      const offers = headerOf(message, batchHeader) !== undefined && data.length < bus.maxPayload / 2;
      const fitting = data.length <= bus.maxPayload ? data : encode(tooLarge, encoding);
      bus.publish(inbox, fitting, undefined, offers ? intake.offer() : undefined);
    });
  }
}

/** It holds only its own part, so that a handler which hangs does not keep its whole batch in memory. */
class BatchedRequest implements CommandRequest {
  readonly command: string;
  readonly #member: unknown;
  readonly #headers: unknown;
  readonly #index: number;
  readonly #replies: BatchReplies;

  constructor({ command, commands, headers }: CommandBatch, index: number, replies: BatchReplies) {
    this.command = command;
    this.#member = commands[index];
    this.#headers = headers?.[index];
    this.#index = index;
    this.#replies = replies;
  }

  get trace(): string | undefined {
    return isMap(this.#headers) ? traceIn(this.#headers) : undefined;
  }

  body(): Record<string, unknown> {
    return decodeMember(this.#member);
  }

  answer(reply: Reply): void {
    this.#replies.add([this.#index, reply]);
  }
}

/** The replies that are ready in one turn of the event loop leave together. None waits for another. */
class BatchReplies {
  readonly #intake: Intake;
  readonly #inbox: string | undefined;
  #ready: BatchedReply<Reply>[] = [];

  constructor(intake: Intake, inbox: string | undefined) {
    this.#intake = intake;
    this.#inbox = inbox;
  }

  add(reply: BatchedReply<Reply>): void {
    if (this.#ready.push(reply) === 1) this.#intake.bus.beforeWrite(this.flush);
  }

  readonly flush = (): void => {
    const ready = this.#ready;
    const { bus } = this.#intake;
    this.#ready = [];
    this.#intake.send(this.#inbox, (inbox) =>
      inMessages(bus, ready, envelopeOf, (data, replies) => {
        const fits = data.length <= bus.maxPayload;
        bus.publish(inbox, fits ? data : encode(envelopeOf(replies.map(([index]) => [index, tooLarge]))));
      }),
    );
  };
}

function envelopeOf(replies: readonly BatchedReply<Reply>[]): object {
  return { replies };
}
