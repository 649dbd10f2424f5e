import { mayCancel } from "../core/interventions.js";
import { noPauses, type Pauses, withPause, withResume } from "../core/pauses.js";
import type { HandleOptions } from "../participants/barrier/barrier.js";
import type { Participant } from "../participants/implement.js";
import type { Check, World } from "./check.js";
import type { Coverage } from "./coverage.js";
import type { DecisionMemory } from "./decision-memory.js";
import type { FaultKind, Faults } from "./faults.js";
import { KeyAges } from "./key-ages.js";
import { tryMigration } from "./migrating.js";
import type { Player, Subject } from "./player.js";
import { sensitiveFieldsIn } from "./sensitive-fields.js";
import { SimulatedLimits } from "./simulated-limits.js";
import type { Story } from "./story.js";
import type { WorldCalls } from "./world-memory.js";

export type Action = () => unknown;

/** A message on its way. */
export interface Message {
  /** With its subject's prefix, such as "rival's run stock". */
  readonly name: string;
  readonly carry: Action;
  /** All that `carry` goes by, for a state's key. Whatever it leaves out, the search cannot tell apart. */
  readonly state: () => unknown;
}

/** An attempt that reached its handler, in a PostgreSQL database. */
export interface Handling {
  readonly place: string;
  readonly name: string;
  /** The same for both sagas, such as "run stock". */
  readonly what: string;
  readonly subject: string;
  readonly database: string;
  readonly at: number;
  /** The names of the other messages at that moment. */
  readonly onTheirWay: readonly string[];
}

/** What `Overlap` needs to know of an attempt. */
export interface Arrival {
  readonly subject: Subject;
  readonly participant: Participant;
  /** In the story's words, such as "run payment". */
  readonly what: string;
  /** Absent if no fault is to strike this attempt. */
  readonly place: string | undefined;
}

/** How a schedule is played, and what is noted of it. */
export interface Staging {
  readonly story: Story;
  readonly calls: WorldCalls;
  /** Absent if every call is made, for the saga's code then runs anew too. */
  readonly decisions?: DecisionMemory;
  readonly handlings?: Handling[];
  readonly overlap?: {
    /** Returns nothing unless it takes the attempt over. */
    take(stage: Stage, arrival: Arrival, handle: (hooks: HandleOptions) => Promise<unknown>): Promise<void> | undefined;
  };
}

/** Something that a fault keeps back until its worst moment, or until nothing else is left to happen. */
export interface Delayed {
  readonly isDue: () => boolean;
  readonly release: Action;
  /** As a message's. */
  readonly state: () => unknown;
  /** A frozen handler: it wakes before the clock jumps far, since no provider could defend against the alternative. */
  readonly frozen?: boolean;
}

/** Longer than the default time of a step. */
const pauseMs = 10 * 60_000;

/** What the parts of one schedule share: the world, the messages on their way, and the faults. */
export class Stage {
  readonly players: Player[] = [];
  /** The case, and its rival if that takes part. */
  readonly entrants: Subject[] = [];
  /** In the order that they arrive. */
  readonly queue: Message[] = [];
  readonly delayed: Delayed[] = [];
  /** When the operator ends the pause, if there is one. */
  resumeAt = Infinity;
  /** Set once the schedule has failed in a way that nothing later could mend. */
  problem: string | undefined;
  readonly limits = new SimulatedLimits();
  readonly keyAges = new KeyAges();
  readonly story: Story;
  readonly calls: WorldCalls;
  readonly decisions: DecisionMemory | undefined;
  readonly overlap: Staging["overlap"];
  readonly #handlings: Handling[] | undefined;
  #pauses = noPauses;

  constructor(
    readonly check: Check,
    readonly world: World,
    readonly faults: Faults,
    readonly coverage: Coverage,
    { story, calls, decisions, overlap, handlings }: Staging,
  ) {
    this.story = story;
    story.sensitiveFields = () => sensitiveFieldsIn(check, world);
    this.calls = calls;
    this.decisions = decisions;
    this.overlap = overlap;
    this.#handlings = handlings;
  }

  /** Whether nothing has gone wrong, so that there is no excuse for an exception or a timeout. */
  get isCalm(): boolean {
    return this.faults.struck.length === 0 && !this.overlap;
  }

  /** Its part of a state's key. */
  get state(): unknown {
    const { now } = this.story;
    return [
      this.calls.digest,
      this.calls.dependence.clock && now,
      this.queue.map(({ name, state }) => [name, state()]),
      this.delayed.map(({ state, isDue }) => [state(), isDue()]),
      [...this.#pauses.keys()],
      this.resumeAt - now,
      this.limits.state(now),
      this.keyAges.state(now),
    ];
  }

  recordHandling({ subject, participant, what, place }: Arrival): void {
    const database = this.#handlings && this.coverage.databaseOf(participant);
    if (database === undefined || place === undefined) return;
    const [name, onTheirWay] = [subject.prefix + what, this.queue.map(({ name }) => name)];
    this.#handlings?.push({ place, name, what, subject: subject.id, database, at: this.story.now, onTheirWay });
  }

  tell({ id }: Subject, words: string | (() => string)): void {
    this.story.tell(id, words);
  }

  tellFault(subject: Subject, words: string): void {
    this.tell(subject, `FAULT: ${words}`);
  }

  fail(problem: string): void {
    this.problem ??= problem;
  }

  /** Whom a message with this id concerns. An id that the check does not know may be random, so its sender stands in. */
  subjectOf(id: string, sender: string): Subject {
    return [...this.entrants, ...this.players].find((known) => known.id === id) ?? { id: sender, prefix: "" };
  }

  /** Comes to the moment before something happens to a saga, when a cancel, a pause or a crash may strike. Returns its name. */
  async approach(player: Player, what: string, place = this.faults.visit(player.prefix + what)): Promise<string> {
    const { state } = player.saga;
    if (!state.committed && !state.end && mayCancel(state) && this.faults.choose(place, ["cancel"])) {
      this.tellFault(player, `a cancel comes just before ${what}`);
      await player.saga.feed({ type: "cancel" });
    }
    if (this.#pauses === noPauses && !state.end && this.faults.choose(place, ["pause"])) {
      this.tellFault(player, `an operator pauses ${state.saga} just before ${what}`);
      this.resumeAt = this.story.now + pauseMs;
      this.#setPauses(withPause(noPauses, state.saga, { from: this.story.now }));
    }
    const { saga: from, migrateTo } = this.check;
    if (migrateTo && player.definition === from && !player.saga.state.end && this.faults.choose(place, ["migrate"])) {
      this.tellFault(player, `an operator migrates the saga just before ${what}`);
      const obstacle = await tryMigration(player.saga, migrateTo);
      if (obstacle) this.tell(player, `it stays, since ${obstacle}`);
    }
    if (this.faults.choose(place, ["crashEngine"])) {
      this.tellFault(player, `the engine crashes just before ${what}, and restarts`);
      for (const { saga } of this.players) saga.restart();
    }
    return place;
  }

  resume(): void {
    const [target = ""] = this.#pauses.keys();
    this.tell(this.players.find(({ definition }) => definition.name === target) as Player, `${target} is resumed`);
    this.resumeAt = Infinity;
    this.#setPauses(withResume(this.#pauses, target, this.story.now));
  }

  #setPauses(pauses: Pauses): void {
    this.#pauses = pauses;
    for (const { saga } of this.players) saga.setPauses(pauses);
  }

  /** Picks a message's fault. If that is to be overtaken, the message is put behind the others. */
  faultOf(subject: Subject, place: string, kinds: readonly FaultKind[], again: Message): FaultKind | undefined {
    const fault = this.faults.choose(place, this.queue.length > 0 ? ["reorder", ...kinds] : kinds);
    if (fault !== "reorder") return fault;
    this.tellFault(subject, `other messages overtake ${place.slice(subject.prefix.length)}`);
    this.queue.push(again);
    return fault;
  }
}
