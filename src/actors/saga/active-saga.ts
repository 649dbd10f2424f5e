import { dispatch, type Ref } from "nact";
import type { Logger } from "pino";
import type { Decided } from "../../core/decide.js";
import type { Rules } from "../../core/decision.js";
import type { SagaInput } from "../../core/inputs.js";
import type { Effect } from "../../core/pending.js";
import { sizeOf } from "../../core/size.js";
import type { SagaState } from "../../core/state.js";
import type { StoredSaga } from "../../persistence/log/records.js";
import type { Timings } from "../../runtime/timings.js";
import type { AwakeMemory, Sleeper } from "./awake-memory.js";
import type { Decider, Ruling } from "./decider.js";
import type { Envelope, SagaHost } from "./saga-actor.js";

/** What the supervisor needs of its partition. */
export interface Supervised {
  readonly logger: Logger;
  readonly timings: Timings;
  readonly decider: Decider;
  rulesFor(state: SagaState): Rules;
  /** Throws a `SkaldError` to refuse the input that would end the saga. */
  requireMayEnd(key: string, rules: Rules, input: SagaInput, ended: SagaState): void;
  perform(key: string, decided: Decided, effects: readonly Effect[], rules: Rules): void;
  /** Asks for `wake` to be called at that time. False if the saga has nothing left to wake for. */
  wakeLater(key: string, time: number): boolean;
  quarantine(key: string, error: string): void;
  storedSaga(key: string): Pick<StoredSaga, "journalBytes" | "ended"> | undefined;
  /** The saga's actor has stopped with all of its decisions durable, so nothing else should hold its state. */
  fellAsleep(key: string): void;
}

/** What a saga needs of its supervisor. */
interface Supervisor {
  readonly partition: Supervised;
  readonly memory: AwakeMemory;
  spawnActor(saga: ActiveSaga): Ref<Envelope>;
  perform(saga: ActiveSaga, decided: Decided, effects: readonly Effect[], rules: Rules): void;
  finished(saga: ActiveSaga): void;
  crashed(saga: ActiveSaga, error: unknown): void;
  putToSleep(saga: ActiveSaga): void;
}

const actorBytes = 4096;
/** Until a journal has been replayed, it is taken to be of the kind that grows most when decoded. */
const maxExpansion = 64;
const smallJournalBytes = 16 * 1024;

/** A saga that has an actor, or waits for the memory for one. */
export class ActiveSaga implements SagaHost, Sleeper {
  readonly key: string;
  actor: Ref<Envelope> | undefined;
  /** Sent and not yet finished, oldest first. */
  readonly mailbox: Envelope[] = [];
  /** As of its last durable decision. Absent until the actor has replayed its journal and handled a message. */
  state: SagaState | undefined;
  expectsReply = false;
  usedSinceSweep = true;
  bytes = 0;
  inputBytes = 0;
  deciding = false;
  readonly #supervisor: Supervisor;
  #rules: Rules | undefined;

  constructor(supervisor: Supervisor, key: string) {
    this.#supervisor = supervisor;
    this.key = key;
  }

  get isSmall(): boolean {
    return this.#journalBytes <= smallJournalBytes;
  }

  get #journalBytes(): number {
    return this.#supervisor.partition.storedSaga(this.key)?.journalBytes ?? 0;
  }

  wake(): void {
    this.#supervisor.memory.charge(this, actorBytes + maxExpansion * this.#journalBytes);
    this.actor = this.#supervisor.spawnActor(this);
    for (const envelope of this.mailbox) dispatch(this.actor, envelope);
  }

  evict(): void {
    this.#supervisor.putToSleep(this);
  }

  /** The decision is taken a turn after its leave. If others have filled the memory by then, it asks again. */
  async decide(rules: Rules, state: SagaState, input: () => SagaInput): Promise<Ruling> {
    const { memory, partition } = this.#supervisor;
    this.holds(state);
    for (;;) {
      const turn = memory.mayDecide(this);
      if (turn) await turn;
      const opened = input();
      memory.chargeInput(this, 2 * sizeOf(opened));
      const atLeave = memory.bytes;
      const isCrowded = (): boolean => memory.isFull && memory.bytes > atLeave;
      const under = opened.type === "migrate" ? partition.rulesFor({ ...state, ...opened.to }) : rules;
      const ruling = await partition.decider.decide(this.key, under, state, opened, {
        isCrowded,
        holds: (sofar) => this.holds(sofar),
      });
      if (ruling?.state.end && !state.end) partition.requireMayEnd(this.key, rules, opened, ruling.state);
      if (ruling) return ruling;
      memory.finished(this);
    }
  }

  /** Twice, for the copies that schemas, saga code and the log's queue have. */
  holds({ bytes }: SagaState): void {
    this.#supervisor.memory.charge(this, actorBytes + 2 * bytes);
  }

  rulesFor(state: SagaState): Rules {
    if (state.runId === "") return this.#supervisor.partition.rulesFor(state);
    this.#rules ??= this.#supervisor.partition.rulesFor(state);
    return this.#rules;
  }

  perform(decided: Decided, effects: readonly Effect[], rules: Rules): void {
    const migrated = decided.events[0]?.type === "migrated";
    if (migrated) this.#rules = undefined;
    this.state = decided.state;
    this.expectsReply = effects.some((effect) => effect.type === "send" || effect.type === "letter");
    this.#supervisor.perform(this, decided, effects, migrated ? this.rulesFor(decided.state) : rules);
  }

  finished(): void {
    this.#supervisor.finished(this);
  }

  crashed(error: unknown): void {
    this.#supervisor.crashed(this, error);
  }
}
