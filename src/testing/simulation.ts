// One schedule: starts its sagas, lets the faults strike, heals, and judges the end.
import { hash } from "node:crypto";
import { requireSameInput } from "../core/decide.js";
import { pathOf, type SagaDefinition } from "../core/definition.js";
import { readDelay, requireSameDelay } from "../core/delayed-start.js";
import { messageOf, SkaldError } from "../core/errors.js";
import { toStoredText } from "../core/json-form.js";
import { isQueued, keyQueueOf, turnsIn } from "../core/key-queue.js";
import { checkId } from "../core/names.js";
import { toPayload } from "../core/payload.js";
import { statusOf } from "../core/state.js";
import { serving } from "../participants/implement.js";
import { isPromise } from "../runtime/maybe-promise.js";
import { describeException } from "./attempt.js";
import type { Entrant } from "./check.js";
import { onceEach } from "./decision-memory.js";
import { type Entering, entrantsOf } from "./entrants.js";
import { judge, type Result } from "./judge.js";
import { Outsiders } from "./outsiders.js";
import { Player } from "./player.js";
import { SimulatedEvents, type StartRequest } from "./simulated-events.js";
import { SimulatedNetwork } from "./simulated-network.js";
import { limitsOf, SimulatedSaga } from "./simulated-saga.js";
import type { Delayed, Stage } from "./stage.js";
import { brief } from "./story.js";

/** Which sagas a schedule starts. */
export interface Cast {
  /** The name of one of the check's cases. */
  readonly case: string;
  /** Whether the case's rival runs too. */
  readonly rival?: boolean;
}

const maxFreezeMs = 3_600_000;
const maxSagas = 100;

function waitsFor(saga: SagaDefinition | undefined, signal: string): boolean {
  return saga?.paths.get(pathOf(signal))?.kind === "wait";
}

const sleepsUntil = onceEach(({ paths }: SagaDefinition) =>
  [...paths.values()].some((node) => node.kind === "sleep" && node.until),
);

function signalsWhere({ signals = {} }: Entrant, keep: (name: string) => boolean): Record<string, unknown> {
  return Object.fromEntries(Object.entries(signals).filter(([name]) => keep(name)));
}

interface Member extends Player {
  readonly network: SimulatedNetwork;
  readonly outsiders: Outsiders;
  /** How much had gone wrong, or come right, when an operator last retried. Retrying again without news is useless. */
  retriedAt?: number;
}

export class Simulation {
  readonly #stage: Stage;
  readonly #cast: Cast;
  readonly #members: Member[] = [];
  readonly #events: SimulatedEvents;
  /** The case and its rival. A saga that an outbox starts takes its signals from them. */
  readonly #entrants: Entering[] = [];
  #releaseCount = 0;

  constructor(stage: Stage, cast: Cast) {
    this.#stage = stage;
    this.#cast = cast;
    this.#events = new SimulatedEvents(stage, (saga, request) => this.#startFromOutbox(saga, request));
  }

  async start(): Promise<void> {
    const cast = this.#cast;
    const stage = this.#stage;
    const entrants = await entrantsOf(stage.check, cast.case);
    if (typeof entrants === "string") {
      stage.story.tell(cast.case, "its schedule's ticks are tried, before any is played");
      return stage.fail(entrants);
    }
    const [first, rival] = entrants;
    stage.story.now = (cast.rival ? rival.tick : undefined) ?? first.tick ?? stage.story.now;
    try {
      await this.#enter(first, "");
      if (cast.rival) await this.#enter(rival, "rival's ");
    } catch (error) {
      throw new SkaldError("invalid", `case ${cast.case} cannot start: ${messageOf(error)}`);
    }
  }

  async play(): Promise<Result> {
    const stage = this.#stage;
    for (const { outsiders } of this.#members) await outsiders.offerEarlySignals();
    const state = (): string => this.#state();
    do stage.faults.reach(state);
    while (stage.problem === undefined && (await this.#step()));
    return judge(stage, this.#members, this.#events);
  }

  /** Two schedules with the same key go on alike from here, under any further faults. */
  #state(): string {
    const stage = this.#stage;
    const moment = { now: stage.story.now, dependence: stage.calls.dependence };
    const members = this.#members.map(({ saga, oracle, network, outsiders, retriedAt }) => [
      saga.key(moment),
      oracle.state,
      network.state,
      outsiders.state,
      retriedAt === this.#news,
    ]);
    const cast = [this.#cast.case, this.#entrants.length];
    return hash("sha256", toStoredText([cast, stage.state, members, this.#events.state(this.#news)]), "base64");
  }

  /** How much has gone wrong, or come right. */
  get #news(): number {
    return this.#stage.faults.struck.length + this.#releaseCount;
  }

  /** Starts a case's saga, or calls the service's own code if it has none. */
  async #enter(entrant: Entering, prefix: string): Promise<void> {
    const stage = this.#stage;
    const { saga, input, id } = entrant;
    checkId(id);
    this.#entrants.push(entrant);
    stage.entrants.push({ id, prefix });
    if (saga && !entrant.signals) return this.#addSaga(saga, entrant, prefix);
    const started = stage.world.participants.flatMap((participant) => [
      ...participant[serving].registry.sagas.values(),
    ]);
    const signals = signalsWhere(
      entrant,
      (name) => waitsFor(saga, name) || !started.some((other) => waitsFor(other, name)),
    );
    if (saga) return this.#addSaga(saga, { ...entrant, signals }, prefix);
    const [stray] = Object.keys(signals);
    if (stray) throw new Error(`no saga that a participant starts waits for signal ${stray}`);
    stage.story.tell(id, () => `begins with${brief(input)}`);
    try {
      await stage.calls.run(`begin ${toStoredText([id, input])}`, () => stage.world.begin?.({ id, input }));
    } catch (error) {
      stage.fail(`begin throws for ${id}: ${describeException(error)}`);
    }
  }

  async #startFromOutbox(definition: SagaDefinition, request: StartRequest): Promise<void> {
    const known = this.#members.find(({ id, saga }) => id === request.id && saga.state.saga === definition.name);
    if (known) {
      requireSameInput(known.saga.state, toPayload(request.input, "input"));
      return requireSameDelay(known.saga.state, readDelay(request));
    }
    if (this.#members.length >= maxSagas) throw new Error(`${maxSagas} sagas have been started, so this is a loop`);
    const entrant = this.#entrants.find(({ id }) => id === request.id) ?? (this.#entrants[0] as Entering);
    const signals = signalsWhere(entrant, (name) => waitsFor(definition, name));
    await this.#addSaga(
      definition,
      { ...entrant, ref: undefined, startAt: undefined, delay: undefined, ...request, signals },
      `${definition.name}'s `,
    );
    await this.#members.at(-1)?.outsiders.offerEarlySignals();
  }

  async #addSaga(definition: SagaDefinition, entrant: Entrant & StartRequest, prefix: string): Promise<void> {
    const stage = this.#stage;
    const { id, input, ref } = entrant;
    const saga = new SimulatedSaga(definition, id, limitsOf(stage.check), stage.story, stage.limits, stage.decisions);
    saga.hasRivals = true;
    const player = new Player(id, prefix, saga, entrant);
    const network = new SimulatedNetwork(stage, player);
    stage.players.push(player);
    this.#members.push(Object.assign(player, { network, outsiders: new Outsiders(stage, player, network) }));
    // How far off a date is depends on the clock.
    const { migrateTo: next } = stage.check;
    const mayGetDate = next !== undefined && (sleepsUntil(next) || next.deadlineMs !== undefined);
    if (sleepsUntil(definition) || mayGetDate || entrant.startAt !== undefined) stage.calls.read.clock = true;
    await saga.start(input, `run${this.#members.length}`, ref, readDelay(entrant));
  }

  /** Makes the next thing happen, if there is one. Time passes only when no message is on its way. */
  async #step(): Promise<boolean> {
    const { queue, delayed, limits, story } = this.#stage;
    const turn = this.#nextTurn();
    if (turn) return this.#giveTurn(turn);
    limits.grant(story.now);
    for (const { network, outsiders } of this.#members) {
      network.sendDue();
      outsiders.sendDue();
    }
    const sending = this.#events.sendDue();
    if (sending) await sending;
    const due = delayed.find(({ isDue }) => isDue());
    if (due) return this.#release(due);
    const next = queue.shift();
    if (!next) return (await this.#passTime()) || (await this.#retryStuck()) || this.#release(delayed[0]);
    const carrying = next.carry();
    if (isPromise(carrying)) await carrying;
    return true;
  }

  /** A saga's ticket goes at its end, and the members' order is the order in which they were accepted. */
  #nextTurn(): Member | undefined {
    for (const [index, member] of this.#members.entries()) {
      const { state } = member.saga;
      const own = isQueued(state) && !state.halt && keyQueueOf(state);
      if (!own) continue;
      const ahead = this.#members.slice(0, index).flatMap(({ saga }) => {
        const other = keyQueueOf(saga.state);
        return !saga.state.end && other?.name === own.name && other.key === own.key ? [other] : [];
      });
      if (turnsIn([...ahead, own]) > ahead.length) return member;
    }
    return undefined;
  }

  async #giveTurn(member: Member): Promise<true> {
    await this.#stage.approach(member, "its turn");
    await member.saga.feed({ type: "turnCame" });
    return true;
  }

  async #release(item: Delayed | undefined): Promise<boolean> {
    if (!item) return false;
    const { delayed } = this.#stage;
    delayed.splice(delayed.indexOf(item), 1);
    this.#releaseCount++;
    await item.release();
    return true;
  }

  async #passTime(): Promise<boolean> {
    const stage = this.#stage;
    let at = Math.min(stage.resumeAt, stage.limits.nextAt(stage.story.now), this.#events.nextAt);
    for (const { saga, network } of this.#members) at = Math.min(at, network.nextAt, saga.nextTimer?.dueAt ?? Infinity);
    if (at === Infinity) return false;
    if (at - stage.story.now > maxFreezeMs && (await this.#release(stage.delayed.find(({ frozen }) => frozen))))
      return true;
    stage.story.now = Math.max(stage.story.now, at);
    if (at === stage.resumeAt) stage.resume();
    this.#events.wakeDue();
    for (const member of this.#members) {
      member.network.wakeDue();
      const timer = member.saga.nextTimer;
      if (!timer || timer.dueAt > at) continue;
      const { step } = timer;
      // An op's own timeout is its delivery's affair. The messages before and after it offer the same faults.
      if (member.saga.sends.some(({ task }) => task.step === step)) continue;
      await stage.approach(member, step ? `timer ${step}` : "the deadline");
      // A pause may just have stopped the timer.
      if ((member.saga.nextTimer?.dueAt ?? Infinity) <= at) await member.saga.feed(member.saga.expiryOf(timer));
    }
    return true;
  }

  async #retryStuck(): Promise<boolean> {
    const news = this.#news;
    const member = this.#members.find(({ saga, retriedAt }) => statusOf(saga.state) === "stuck" && retriedAt !== news);
    if (!member) return this.#events.retryLetter(news);
    member.retriedAt = news;
    await member.saga.feed({ type: "retry" });
    return true;
  }
}
