// Carries one saga's commands to the real participants, through whatever faults the schedule holds.

import type { Command } from "../core/contract.js";
import { type CommandStep, cannotFail, findStep } from "../core/definition.js";
import { expiresAt, wakeAt } from "../core/delivery.js";
import { SkaldError } from "../core/errors.js";
import { commandFor } from "../core/pending.js";
import type { CommandMessage, Op, Reply, RetryReply } from "../core/protocol.js";
import { type Participant, serving } from "../participants/implement.js";
import { decode, encode } from "../transport/codec.js";
import { describeException, playAttempt } from "./attempt.js";
import { contentOf } from "./command-content.js";
import type { FaultKind } from "./faults.js";
import type { Player } from "./player.js";
import type { Sending } from "./simulated-saga.js";
import type { Message, Stage } from "./stage.js";
import { describeReply } from "./story.js";

interface CommandInTransit {
  readonly message: CommandMessage;
  readonly content: string;
  readonly command: Command;
  readonly sending: Sending;
  /** Whether the op's time ends in an undo or a settle, and not with an operator. */
  readonly timed: boolean;
}

const messageFaults: FaultKind[] = ["loseRequest", "loseReply", "repeat", "lateRequest", "lateReply"];

/** An attempt that was answered with an error. */
interface FailedAttempt {
  readonly code: RetryReply["code"];
  describe(): string;
}

/** The causes that mean a bug in a handler, where the others are ways to wait. */
const exceptionCodes: readonly RetryReply["code"][] = ["threw", "invalid", "tooLarge"];

function isVerdict({ outcome }: Reply): boolean {
  return outcome !== "retry" && outcome !== "pending";
}

export class SimulatedNetwork {
  /** By step: the errors that its participant has answered with since the step's last outage. */
  readonly errors = new Map<string, FailedAttempt[]>();
  readonly #stage: Stage;
  readonly #player: Player;
  /** Ops whose attempts are all lost until their time is up. */
  readonly #cutOff = new Set<Sending>();
  /** The ops that have reached a participant, by key. */
  readonly #arrivals = new Map<string, Op[]>();
  /** The keys whose verdict an attempt has stored. That follows from the world's state alone, as what counts as a change must. */
  readonly #decided = new Set<string>();
  /** Rejections that were made up as faults. They stand for good, as a barrier's row does. */
  readonly #rejections = new Map<string, Reply>();
  /** By step: its run's exceptions since the last fault, until the run gets a verdict. */
  readonly #throwing = new Map<string, { faultCount: number; times: number; last: FailedAttempt }>();

  constructor(stage: Stage, player: Player) {
    this.#stage = stage;
    this.#player = player;
  }

  get nextAt(): number {
    return Math.min(...this.#player.saga.sendings.map((sending) => this.#wakeAt(sending)));
  }

  /** Its part of a state's key. */
  get state(): unknown {
    const faultCount = this.#stage.faults.struck.length;
    return [
      this.#player.saga.sendings.map((sending) => this.#cutOff.has(sending)),
      [...this.#arrivals].flatMap(([key, ops]) =>
        ops.length > 0 ? [[key, ops.includes("undo"), ops.includes("settle")]] : [],
      ),
      [...this.#rejections],
      [...this.errors].map(([step, errors]) => [step, errors.some(({ code }) => code !== "keyExpired")]),
      [...this.#throwing].map(([step, last]) => [step, last.faultCount === faultCount, last.times > 1]),
    ];
  }

  /** One sentence for each run that kept throwing until the saga gave it up, which an undo would otherwise hide. */
  get lastingExceptions(): string[] {
    return [...this.#throwing]
      .filter(([, { times }]) => times > 1)
      .map(([step, { last }]) => `run ${step} of ${this.#player.id} throws until it is given up: ${last.describe()}`);
  }

  /** Wakes the deliveries whose time has come. */
  wakeDue(): void {
    const { saga } = this.#player;
    for (const sending of saga.sendings) {
      if (this.#wakeAt(sending) <= this.#stage.story.now && saga.sendings.includes(sending)) saga.wake(sending);
    }
  }

  /** Puts the attempts that the deliveries have asked for on their way. */
  sendDue(): void {
    const { saga, definition, oracle } = this.#player;
    for (const sending of saga.sendings) {
      const { attempt: message, send } = sending;
      sending.attempt = undefined;
      if (!message || this.#cutOff.has(sending)) continue;
      const { step, kind } = send.task;
      const { command } = findStep(definition, step) as CommandStep;
      const timed = send.op === "run" && !cannotFail(kind);
      oracle.sent(message);
      this.#stage.queue.push(this.#onItsWay({ message, content: contentOf(send, message), command, sending, timed }));
    }
  }

  /** Asks for a command's verdict now, which stands in for the participant's `complete` request. */
  hasten(key: string): void {
    const { saga } = this.#player;
    const sending = saga.sendings.find(({ send }) => send.task.key === key && send.op === "run");
    if (sending) sending.attempt = commandFor(saga.state, sending.send.task, "run", sending.delivery.attempts);
  }

  /** Says, from now on, whether an undo or a settle of this key has arrived. */
  untilOtherOp(key: string, op: Op): () => boolean {
    const arrivals = this.#arrivalsOf(key);
    const count = arrivals.length;
    return () => arrivals.slice(count).some((other) => other !== op && other !== "run");
  }

  #onItsWay(transit: CommandInTransit): Message {
    const name = `${this.#player.prefix}${transit.message.op} ${transit.message.step}`;
    return { name, carry: () => this.#carry(transit), state: () => this.#stateOf(transit) };
  }

  #stateOf(transit: CommandInTransit): unknown {
    return [this.#contentOf(transit), this.#player.saga.sendings.includes(transit.sending)];
  }

  #contentOf({ message, content }: CommandInTransit): string {
    return this.#stage.calls.dependence.attempt ? `${content} ${message.attempt}` : content;
  }

  /** Most messages meet no fault, and then cost no promise. */
  #carry(transit: CommandInTransit): unknown {
    const { faults, coverage } = this.#stage;
    const place = faults.visit(`${this.#player.prefix}${transit.message.op} ${transit.message.step}`);
    if (!faults.spares(place) || !coverage.hasTried(transit.command)) return this.#carryThroughFaults(transit, place);
    return this.#deliver(transit, place, (reply) => this.#answer(transit, reply));
  }

  async #carryThroughFaults(transit: CommandInTransit, place: string): Promise<void> {
    const { message, command, sending } = transit;
    const { key, op, step } = message;
    const [stage, player] = [this.#stage, this.#player];
    const what = `${op} ${step}`;
    await stage.approach(player, what, place);
    const fresh = op === "run" && this.#arrivalsOf(key).length === 0;
    const rejections = fresh ? await stage.coverage.rejectionsOf(command) : [];
    const kinds = [...messageFaults, ...rejections.map(({ code }) => `reject ${code}` as const)];
    const fault = stage.faultOf(player, place, kinds, this.#onItsWay(transit));
    if (fault === "reorder") return;
    if (fault === "loseRequest") return stage.tellFault(player, `${what} is lost on its way`);
    if (fault === "lateRequest") {
      stage.tellFault(player, `${what} is delayed until after its time is up`);
      this.#beginOutage(transit);
      return this.#deliverLater(transit, place, this.#untilNextArrival(key), `the delayed ${what}`);
    }
    const rejection = rejections.find(({ code }) => fault === `reject ${code}`);
    if (rejection) {
      stage.tellFault(player, `${what} is rejected with ${rejection.code}, without its handler`);
      this.#rejections.set(key, rejection);
    }
    await this.#deliver(transit, place, (reply) => {
      if (fault === "loseReply")
        return stage.tellFault(player, `the reply to ${what} is lost (${describeReply(reply)})`);
      if (fault !== "lateReply") return this.#answer(transit, reply);
      stage.tellFault(player, `the reply to ${what} is delayed until after its time is up (${describeReply(reply)})`);
      this.#beginOutage(transit);
      stage.delayed.push({
        isDue: () => !player.saga.sendings.includes(sending),
        state: () => [key, op, reply],
        release: () => {
          stage.tell(player, `the delayed reply to ${what} arrives`);
          return this.#answer(transit, reply);
        },
      });
    });
    if (fault === "repeat") {
      stage.tellFault(player, `${what} is copied, and the copy is delayed`);
      this.#deliverLater(transit, place, this.untilOtherOp(key, op), `the copy of ${what}`);
    }
  }

  #deliverLater(transit: CommandInTransit, place: string, isDue: () => boolean, what: string): void {
    const release = (): unknown =>
      this.#deliver(transit, `${place} (late)`, (reply) => {
        this.#stage.tell(this.#player, () => `${what} arrives, and is answered ${describeReply(reply)}`);
        return this.#answer(transit, reply);
      });
    this.#stage.delayed.push({ isDue, release, state: () => [what, this.#stateOf(transit)] });
  }

  #deliver(transit: CommandInTransit, place: string, onReply: (reply: Reply) => unknown): unknown {
    const { message, command } = transit;
    const participant = this.#participantOf(command);
    const { key, op } = message;
    const arrivals = this.#arrivalsOf(key);
    arrivals.push(op);
    const rejection = this.#rejections.get(key);
    if (rejection) return this.#onResult(message, op === "undo" ? { outcome: "done" } : rejection, undefined, onReply);
    const lifetimeMs = participant[serving].keyLifetimeMs(command.name);
    return playAttempt(this.#stage, {
      subject: this.#player,
      participant,
      what: `${message.op} ${message.step}`,
      place,
      content: this.#contentOf(transit),
      key: lifetimeMs === undefined ? undefined : { name: key, lifetimeMs },
      state: () => this.#stateOf(transit),
      handle: (options) =>
        participant.handle(command.name, decode(encode(message)) as unknown as CommandMessage, options),
      // Without a handler, only a fence changes a row.
      isRepeat: () => op === "run" || this.#decided.has(key),
      closesKey: (reply) => isVerdict(reply) && (op === "undo" || !arrivals.includes("undo")),
      onChange: (reply) => isVerdict(reply) && this.#decided.add(key),
      onResult: (reply, thrown) => this.#onResult(message, reply, thrown, onReply),
      onFreeze: () => {
        if (transit.timed) this.#beginOutage(transit);
        return this.#untilNextArrival(message.key);
      },
    });
  }

  #onResult(message: CommandMessage, reply: Reply, thrown: unknown, onReply: (reply: Reply) => unknown): unknown {
    this.#player.oracle.answered(message, reply);
    if (reply.outcome === "retry") this.#recordFailure(message, reply, thrown);
    else if (message.op === "run" && reply.outcome !== "fenced") this.#throwing.delete(message.step);
    return onReply(reply);
  }

  #recordFailure({ op, key, step, id }: CommandMessage, { code, message }: RetryReply, thrown: unknown): void {
    const last = { code, describe: () => (code === "threw" ? describeException(thrown) : message) };
    this.errors.set(step, [...(this.errors.get(step) ?? []), last]);
    if (!exceptionCodes.includes(code)) return;
    const faultCount = this.#stage.faults.struck.length;
    if (this.#stage.isCalm)
      this.#stage.fail(`${op} ${step} of ${id} throws, although nothing has gone wrong: ${last.describe()}`);
    // A run that has been given up already, as by a settle that stopped its call, may rightly throw.
    if (this.#arrivalsOf(key).some((arrived) => arrived !== "run")) return;
    const before = this.#throwing.get(step);
    this.#throwing.set(step, { faultCount, times: before?.faultCount === faultCount ? before.times + 1 : 1, last });
  }

  /** A reply's subject names the partition, so it reaches whichever engine has taken over since the attempt left. */
  #answer({ message }: CommandInTransit, reply: Reply): unknown {
    return this.#player.saga.answer(message, reply);
  }

  #beginOutage({ sending, message }: CommandInTransit): void {
    this.#cutOff.add(sending);
    this.errors.delete(message.step);
    this.#throwing.delete(message.step);
  }

  #untilNextArrival(key: string): () => boolean {
    const arrivals = this.#arrivalsOf(key);
    const count = arrivals.length;
    return () => arrivals.length > count;
  }

  #participantOf({ participant: name }: Command): Participant {
    const found = this.#stage.world.participants.find((participant) => participant.name === name);
    if (!found) throw new SkaldError("invalid", `the check's setUp gives no participant named ${name}`);
    return found;
  }

  #arrivalsOf(key: string): Op[] {
    const arrivals = this.#arrivals.get(key) ?? [];
    this.#arrivals.set(key, arrivals);
    return arrivals;
  }

  /** Repeats that would all be lost are skipped. */
  #wakeAt(sending: Sending): number {
    return (this.#cutOff.has(sending) ? expiresAt : wakeAt)(sending.delivery);
  }
}
