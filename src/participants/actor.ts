import type { Ref } from "nact";
import type { Logger } from "pino";
import { messageOf } from "../core/errors.js";
import { mayTakePlace } from "../core/fair-share.js";
import { isSameOwner } from "../core/log-position.js";
import { type Payload, toPayload } from "../core/payload.js";
import type { CommandMessage, Reply } from "../core/protocol.js";
import { retryReply } from "../core/retry-reply.js";
import { isPromise, type MaybePromise } from "../runtime/maybe-promise.js";
import { type ActorReport, Worker } from "../runtime/worker.js";
import { CommandMeter } from "../telemetry/command-meter.js";
import { inCommandSpan } from "../telemetry/command-span.js";
import type { Monitor } from "../telemetry/monitor.js";
import { registeredTracer } from "../telemetry/tracer.js";
import type { Bus } from "../transport/bus.js";
import { readCommand } from "../transport/wire.js";
import { Witness } from "./barrier/witness.js";
import { GatheredReplies } from "./gathered-replies.js";
import { HandlerAbort } from "./handler-abort.js";
import { type Participant, serving } from "./implement.js";
import { type CommandRequest, Intake } from "./intake.js";
import type { Replica } from "./replicas.js";

export interface ActorLimits {
  readonly maxInFlight: number;
  readonly handlerTimeoutMs: number;
}

/** An op whose handler is at work, and the requests that wait for its reply. */
interface RunningOp {
  readonly command: string;
  readonly message: CommandMessage;
  readonly requests: CommandRequest[];
  readonly began: number;
  readonly aborter: HandlerAbort;
}

const busyRetryMs = 100;
const sweepEveryMs = 250;

/** Serves one participant's commands. It starts handlers and never waits for one, so keys do not hold each other up. */
export class ParticipantActor {
  readonly meter: CommandMeter;
  readonly #bus: Bus;
  readonly #participant: Participant;
  readonly #replica: Replica;
  readonly #witness: Witness;
  readonly #limits: ActorLimits;
  readonly #logger: Logger;
  readonly #worker: Worker<CommandRequest>;
  readonly #intake: Intake;
  readonly #replies: GatheredReplies;
  /** The commands whose replies are not gathered, since each frees a permit for which the next command waits. */
  readonly #limited: ReadonlySet<string>;
  readonly #unwatch: () => void;
  readonly #sweeper: NodeJS.Timeout;
  readonly #running = new Map<string, RunningOp>();
  readonly #counts = { done: 0, rejected: 0, fenced: 0, pending: 0, retry: 0, busy: 0 };
  /** Requests taken and not yet answered, in the mailbox or in a slot. */
  #unanswered = 0;
  /** Those that wait for a handler, in all and by queue, so that a command which hangs leaves slots for the others. */
  #slotsTaken = 0;
  readonly #slotsTakenByQueue = new Map<string, number>();
  #onIdle: (() => void) | undefined;

  constructor(
    parent: Ref<unknown>,
    bus: Bus,
    participant: Participant,
    replica: Replica,
    limits: ActorLimits,
    monitor?: Monitor,
  ) {
    const { name } = participant;
    this.meter = new CommandMeter(bus, participant, monitor);
    monitor?.participants.watch(name, () => this.#unanswered);
    this.#bus = bus;
    this.#participant = participant;
    this.#replica = replica;
    this.#witness = new Witness(bus, participant.store.ledger);
    this.#limits = limits;
    this.#logger = bus.logger.child({ participant: name });
    this.#worker = new Worker(parent, `participant-${name}`, this.#logger, (request) => this.#handle(request));
    this.#intake = new Intake(bus, participant, this.#logger, (request) => this.#take(request));
    this.#replies = GatheredReplies.of(bus);
    this.#limited = new Set(Object.values(participant.contract).flatMap((each) => (each.limit ? each.name : [])));
    this.#unwatch = this.#replies.watch(participant.store);
    this.#sweeper = setInterval(() => this.#sweep(), sweepEveryMs);
    participant[serving].buses.push(bus);
  }

  report(): ActorReport {
    return this.#worker.report({ inFlight: this.#unanswered, ...this.#counts });
  }

  async stop(): Promise<void> {
    await this.#intake.stop();
    this.#witness.stop();
    if (this.#unanswered > 0) {
      await new Promise<void>((resolve) => {
        this.#onIdle = resolve;
      });
    }
    clearInterval(this.#sweeper);
    this.#unwatch();
    this.#worker.stop();
    const { buses } = this.#participant[serving];
    buses.splice(buses.indexOf(this.#bus), 1);
  }

  #take(request: CommandRequest): void {
    const { maxInFlight } = this.#limits;
    // With every slot taken, commands are still read: one may be of a queue that holds no slot.
    if (this.#unanswered < maxInFlight + (this.#slotsTaken >= maxInFlight ? this.#slotsTaken : 0)) {
      this.#unanswered++;
      this.#worker.send(request);
    } else {
      request.answer(this.#busy(request.command, this.#unanswered));
    }
  }

  #busy(command: string, count: number): Reply {
    this.#counts.busy++;
    this.meter.refused(command, "busy");
    const message = `${this.#participant.name} is busy with ${count} commands`;
    return { outcome: "retry", code: "busy", message, afterMs: busyRetryMs };
  }

  #handle(request: CommandRequest): void {
    const message = this.#read(request);
    if (message) this.#begin(request, message);
  }

  #begin(request: CommandRequest, message: CommandMessage): void {
    const { command } = request;
    // Even if it is turned away as busy: that is when the runs that nobody wants are most in the way.
    if (message.op !== "run") {
      const givenUp = this.#running.get(opName(command, { ...message, op: "run" }));
      givenUp?.aborter.giveUp(`the saga has given up this run, and sent its ${message.op}`);
    }
    const taken = this.#slotsTaken > 0 ? this.#slotsTakenByQueue.get(queueName(command, message)) : 0;
    if (taken && !mayTakePlace(taken, this.#limits.maxInFlight - this.#slotsTaken)) {
      this.#answer(request, this.#busy(command, taken));
      return;
    }
    // A repeat joins the attempt at work: it would only tie up a connection, or call the provider twice at once.
    const earlier = this.#running.size > 0 ? this.#running.get(opName(command, message)) : undefined;
    if (earlier) {
      // A new owner takes a verdict as proof that its log has been checked.
      const admitting = !fromSameOwner(earlier.message, message) && this.#witness.admit(message);
      if (admitting) {
        admitting.then(
          () => this.#begin(request, message),
          (error) => this.#answer(request, retryReply(error)),
        );
        return;
      }
      earlier.requests.push(request);
      this.#count(earlier, 1);
      return;
    }
    const aborter = new HandlerAbort();
    const began = performance.now();
    const tracer = registeredTracer();
    const reply = tracer
      ? inCommandSpan(tracer, `${this.#participant.name}.${command}`, message, request.trace, () =>
          this.#reply(command, message, aborter),
        )
      : this.#reply(command, message, aborter);
    if (!isPromise(reply)) {
      this.#recordReply(command, message, reply, began);
      this.#answer(request, reply);
      return;
    }
    const name = opName(command, message);
    const running = { command, message, requests: [request], began, aborter };
    this.#running.set(name, running);
    this.#count(running, 1);
    reply.then((late) => this.#finish(name, running, late));
  }

  #reply(command: string, message: CommandMessage, { signal, unwanted }: HandlerAbort): MaybePromise<Reply> {
    const options = { namespace: this.#bus.subjects.namespace, logger: this.#logger, signal, unwanted };
    const joining = this.#replica.admit();
    const admitting = joining ? joining.then(() => this.#witness.admit(message)) : this.#witness.admit(message);
    if (!admitting) return this.#participant[serving].reply(command, message, options);
    return admitting.then(() => this.#participant[serving].reply(command, message, options), retryReply);
  }

  #read(request: CommandRequest): CommandMessage | undefined {
    const { command } = request;
    try {
      const body = request.body();
      if (body.op === "run") return readCommand(body);
      // An undo or a settle works from the row, so its input may be malformed. An undo needs it if the row kept none.
      const sent = body.input;
      body.input = null;
      const message = readCommand(body);
      return message.op === "undo" ? { ...message, input: payloadOrNull(sent) } : message;
    } catch (error) {
      this.#counts.retry++;
      this.meter.refused(command, "malformed");
      this.#logger.warn({ command, error: messageOf(error) }, "a command is malformed");
      this.#answer(request, { outcome: "retry", code: "malformed", message: messageOf(error) });
      return undefined;
    }
  }

  #finish(name: string, running: RunningOp, reply: Reply): void {
    if (this.#running.get(name) !== running) return;
    this.#running.delete(name);
    this.#count(running, -running.requests.length);
    this.#recordReply(running.command, running.message, reply, running.began, running.aborter.shed);
    const send = (): void => {
      for (const request of running.requests) this.#answer(request, reply);
    };
    if (this.#limited.has(running.command)) send();
    else this.#replies.add(performance.now() - running.began, send);
  }

  #count({ command, message }: RunningOp, change: number): void {
    const name = queueName(command, message);
    this.#slotsTaken += change;
    this.#slotsTakenByQueue.set(name, (this.#slotsTakenByQueue.get(name) ?? 0) + change);
  }

  /** Frees the slots of hung handlers. If one does finish, the barrier keeps its verdict for the next attempt. */
  #sweep(): void {
    const now = performance.now();
    for (const [name, running] of this.#running) {
      if (running.began + this.#limits.handlerTimeoutMs > now) return;
      const message = `the handler has not finished after ${this.#limits.handlerTimeoutMs} ms`;
      this.#finish(name, running, { outcome: "retry", code: "hung", message });
      running.aborter.abort(message);
    }
  }

  #recordReply(
    command: string,
    { saga, id, step, op, attempt }: CommandMessage,
    reply: Reply,
    began: number,
    shed = false,
  ): void {
    this.#counts[reply.outcome]++;
    this.meter.answered(command, op, reply.outcome, performance.now() - began);
    if (reply.outcome === "retry" && !shed) {
      this.#logger.warn(
        { saga, id, step, command, op, attempt, code: reply.code, error: reply.message },
        "a command failed",
      );
    } else if (this.#logger.isLevelEnabled("debug")) {
      this.#logger.debug({ saga, id, step, command, op, attempt, outcome: reply.outcome }, "a command was answered");
    }
  }

  #answer(request: CommandRequest, reply: Reply): void {
    request.answer(reply);
    if (--this.#unanswered === 0) this.#onIdle?.();
  }
}

function fromSameOwner({ position: a }: CommandMessage, { position: b }: CommandMessage): boolean {
  return a && b ? isSameOwner(a, b) : a === b;
}

function payloadOrNull(sent: unknown): Payload {
  try {
    return toPayload(sent, "input");
  } catch {
    return null;
  }
}

/** As in the engine, a command's runs are one queue, and its undos and settles another. */
function queueName(command: string, { op }: CommandMessage): string {
  return op === "run" ? command : `${command} back`;
}

function opName(command: string, { op, key }: CommandMessage): string {
  return `${command} ${op} ${key}`;
}
