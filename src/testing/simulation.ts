// Plays one schedule: starts its sagas in a fresh world, lets the faults strike, heals, and judges the end.
import { fullAnswerOf } from "../core/answer.js";
import { messageOf, SkaldError } from "../core/errors.js";
import { isQueued, keyQueueOf } from "../core/key-queue.js";
import { checkId } from "../core/names.js";
import { statusOf } from "../core/state.js";
import { isParticipant } from "../participants/implement.js";
import { within } from "../runtime/maybe-promise.js";
import type { Case, Check, Entrant, World } from "./check.js";
import type { Coverage } from "./coverage.js";
import type { Faults } from "./faults.js";
import { Outsiders } from "./outsiders.js";
import type { Player } from "./player.js";
import { SimulatedNetwork } from "./simulated-network.js";
import { limitsOf, SimulatedSaga } from "./simulated-saga.js";
import { type Held, Stage } from "./stage.js";
import { Story } from "./story.js";
import { Witness } from "./witness.js";

/** Which sagas a schedule starts. */
export interface Cast {
  /** The name of one of the check's cases. */
  readonly case: string;
  /** Whether the case's rival runs too. */
  readonly rival?: boolean;
}

export interface Result {
  readonly story: Story;
  readonly problems: readonly string[];
  /** A saga is stuck because the barrier would not reuse an old key. That keeps the promise, but needs a person. */
  readonly needsOperator: boolean;
}

const maxFreezeMs = 3_600_000;
const maxRealMs = 60_000;

export async function simulate(check: Check, cast: Cast, faults: Faults, coverage: Coverage): Promise<Result> {
  const story = new Story();
  const world = await check.setUp({ now: () => story.now });
  try {
    requireWorld(world);
    const simulation = new Simulation(new Stage(check, world, story, faults, coverage));
    await simulation.start(cast);
    return await within(simulation.play(), maxRealMs, "a handler or hook never returned: the schedule").catch(
      (error): Result => {
        if (error instanceof SkaldError) throw error;
        return { story, problems: [messageOf(error)], needsOperator: false };
      },
    );
  } finally {
    await world?.close?.();
  }
}

function requireWorld(world: World | undefined): void {
  const { participants, invariants } = world ?? {};
  if (Array.isArray(participants) && participants.every(isParticipant) && typeof invariants === "function") return;
  throw new SkaldError("invalid", "the check's setUp must return participants, a list, and invariants, a function");
}

interface Member extends Player {
  readonly network: SimulatedNetwork;
  readonly outsiders: Outsiders;
  /** How much had gone wrong, or come right, when an operator last retried. Retrying again without news is useless. */
  retriedAt?: number;
}

class Simulation {
  readonly #stage: Stage;
  readonly #members: Member[] = [];
  #releaseCount = 0;

  constructor(stage: Stage) {
    this.#stage = stage;
  }

  async start(cast: Cast): Promise<void> {
    const { cases, saga } = this.#stage.check;
    if (!Object.hasOwn(cases, cast.case)) throw new SkaldError("invalid", `the check has no case ${cast.case}`);
    const { rival, ...first } = cases[cast.case] as Case;
    try {
      await this.#enter({ saga, ...first }, "");
      if (cast.rival) await this.#enter({ saga, ...(rival || { ...first, id: undefined }) }, "rival's ");
    } catch (error) {
      throw new SkaldError("invalid", `case ${cast.case} cannot start: ${messageOf(error)}`);
    }
  }

  async play(): Promise<Result> {
    for (const { outsiders } of this.#members) await outsiders.offerEarlySignals();
    while (await this.#step());
    return this.#judge();
  }

  async #enter(entrant: Entrant & Pick<Check, "saga">, prefix: string): Promise<void> {
    const stage = this.#stage;
    const number = this.#members.length + 1;
    const definition = entrant.saga;
    const id = checkId(entrant.id ?? `saga-${number}`);
    const saga = new SimulatedSaga(definition, id, limitsOf(stage.check), stage.story);
    saga.hasRivals = true;
    const player = { saga, definition, entrant, witness: new Witness(), prefix };
    const network = new SimulatedNetwork(stage, player);
    stage.players.push(player);
    this.#members.push({ ...player, network, outsiders: new Outsiders(stage, player, network) });
    await saga.start(entrant.input, `run${number}`);
  }

  /** Makes the next thing happen, if there is one. Time passes only when no message is on its way. */
  async #step(): Promise<boolean> {
    const { queue, held } = this.#stage;
    if (await this.#giveTurn()) return true;
    for (const { network, outsiders } of this.#members) {
      network.sendDue();
      outsiders.sendDue();
    }
    if (await this.#release(held.find(({ isDue }) => isDue()))) return true;
    const next = queue.shift();
    if (!next) return (await this.#passTime()) || (await this.#retryStuck()) || this.#release(held[0]);
    await next();
    return true;
  }

  /** A saga's ticket goes at its end, and the members' order is the order in which they were accepted. */
  async #giveTurn(): Promise<boolean> {
    for (const [index, member] of this.#members.entries()) {
      const { state } = member.saga;
      const own = isQueued(state) && !state.halt && keyQueueOf(state);
      if (!own) continue;
      const ahead = this.#members.slice(0, index).filter(({ saga }) => {
        const other = keyQueueOf(saga.state);
        return !saga.state.end && other?.name === own.name && other.key === own.key;
      });
      if (ahead.length >= own.concurrency) continue;
      await this.#stage.approach(member, "its turn");
      await member.saga.feed({ type: "turnCame" });
      return true;
    }
    return false;
  }

  async #release(item: Held | undefined): Promise<boolean> {
    if (!item) return false;
    const { held } = this.#stage;
    held.splice(held.indexOf(item), 1);
    this.#releaseCount++;
    await item.release();
    return true;
  }

  async #passTime(): Promise<boolean> {
    const stage = this.#stage;
    const at = Math.min(
      stage.resumeAt,
      ...this.#members.flatMap(({ saga, network }) => [network.nextAt, saga.nextTimer?.dueAt ?? Infinity]),
    );
    if (at === Infinity) return false;
    if (at - stage.story.now > maxFreezeMs && (await this.#release(stage.held.find(({ frozen }) => frozen))))
      return true;
    stage.story.now = Math.max(stage.story.now, at);
    if (at === stage.resumeAt) stage.resume();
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
    const news = this.#stage.faults.struck.length + this.#releaseCount;
    const member = this.#members.find(({ saga, retriedAt }) => statusOf(saga.state) === "stuck" && retriedAt !== news);
    if (!member) return false;
    member.retriedAt = news;
    await member.saga.feed({ type: "retry" });
    return true;
  }

  async #judge(): Promise<Result> {
    const { story, coverage } = this.#stage;
    const problems: string[] = [];
    let needsOperator = false;
    for (const member of this.#members) {
      const { saga, definition, witness, network } = member;
      const { id, status, step = "", reason } = fullAnswerOf(saga.state);
      coverage.note(member);
      problems.push(...witness.breaches(definition, saga.state).map((breach) => `${id} breaks the promise: ${breach}`));
      // One that is still queued waits for a stuck saga, which is judged for itself.
      if (saga.state.end || isQueued(saga.state)) continue;
      const told = saga.letters.some((letter) => letter.step === step && letter.next === "operator");
      // A key also grows old while its handler keeps throwing, and that is the handler's bug.
      const errors = network.errors.get(step) ?? [];
      const ownError = errors.findLast(({ code }) => code !== "keyExpired")?.message;
      if (status !== "stuck" || !told) {
        problems.push(`${id} is ${status} at ${step}, with nothing to do and no dead letter`);
      } else if (errors.length > 0 && ownError === undefined) needsOperator = true;
      else
        problems.push(`${id} stays stuck at ${step} after every fault has healed and a retry: ${ownError ?? reason}`);
    }
    if (problems.length === 0 && !needsOperator) problems.push(...(await this.#brokenInvariants()));
    return { story, problems, needsOperator };
  }

  async #brokenInvariants(): Promise<readonly string[]> {
    const outcomes = this.#members.map(({ saga: { state } }) => ({ ...fullAnswerOf(state), input: state.input }));
    let found: unknown;
    try {
      found = await this.#stage.world.invariants(outcomes);
    } catch (error) {
      return [messageOf(error)];
    }
    if (Array.isArray(found)) return found.map(String);
    // An assertion library's own object may be returned by accident. A verdict in another form must not pass unread.
    if (found === undefined || typeof found === "object") return [];
    throw new SkaldError("invalid", `invariants must throw or return a list of problems, not a ${typeof found}`);
  }
}
