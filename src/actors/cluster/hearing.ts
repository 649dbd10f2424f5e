import type { SagaDefinition } from "../../core/definition.js";
import { isBefore } from "../../core/log-position.js";
import type { LogPosition } from "../../core/protocol.js";
import type { SagaState } from "../../core/state.js";
import { witnessesOf } from "../../core/witnessing.js";
import type { PartitionStore } from "../../persistence/partition-store.js";
import type { Head, Testimony } from "../../transport/testimony.js";

const none: readonly string[] = [];

export function awaitedWords(command: string): string {
  return `${command} has not been heard since the takeover, and its database may know more than the log`;
}

/**
 * What one ownership of a partition has heard from its witnesses. The log may be an old backup, and the participant
 * that could tell may be away. So a saga that was taken over does nothing that such a participant could contradict.
 * A witness is named by a command, since one participant's commands may be divided between databases.
 */
export class Hearing {
  /** Called when a witness that was awaited has been heard. */
  readonly onHeard = new Set<() => void>();
  readonly #store: PartitionStore;
  /** No saga that was taken over started later. The clock of its last owner may have been ahead of ours. */
  #lastStartedAt = 0;
  /** Each with its database's last watermark of this log. The checkpoint keeps them. */
  readonly #witnesses: Map<string, LogPosition | null>;
  readonly #unheard = new Set<string>();
  /** Those among the unheard that a saga has had to wait for, each with the sagas that still do. */
  readonly #awaited = new Map<string, Set<string>>();
  /** By process. */
  readonly #checked = new Map<string, readonly LogPosition[]>();
  #lastDecision: LogPosition | undefined;
  #newsTold: number;
  #changed = false;

  constructor(store: PartitionStore) {
    this.#store = store;
    this.#witnesses = new Map(store.log.checkpoint.witnesses);
    this.#newsTold = store.log.newsAppended;
    this.beginAnew();
  }

  /** From now on, every live saga counts as taken over, and no witness as heard. */
  beginAnew(): void {
    for (const name of this.#witnesses.keys()) this.#unheard.add(name);
    for (const { startedAt } of this.#store.entries.values())
      this.#lastStartedAt = Math.max(this.#lastStartedAt, startedAt);
  }

  get awaited(): string[] {
    return [...this.#awaited].flatMap(([name, sagas]) => (sagas.size > 0 ? name : []));
  }

  /** Whether the log has decisions of which the participants have not been told. */
  get hasNews(): boolean {
    return this.#store.log.newsAppended !== this.#newsTold;
  }

  /** The unheard witnesses that could contradict what this saga does next. */
  owedBy(definition: SagaDefinition, state: SagaState): readonly string[] {
    if (this.#unheard.size === 0 || state.startedAt > this.#lastStartedAt) return none;
    return witnessesOf(definition, state).filter((name) => this.#unheard.has(name));
  }

  isUnheard(name: string): boolean {
    return this.#unheard.has(name);
  }

  /** One of these that has still not been heard. The saga counts as waiting for it from now on. */
  awaits(sagaKey: string, names: readonly string[]): string | undefined {
    const name = names.find((each) => this.#unheard.has(each));
    if (name !== undefined) this.#awaited.set(name, (this.#awaited.get(name) ?? new Set<string>()).add(sagaKey));
    return name;
  }

  /** A decision, such as an operator's resolve, may have taken the saga past all that a witness could contradict. */
  movedOn(sagaKey: string, definition: SagaDefinition | undefined, state: SagaState): void {
    if (this.#awaited.size === 0) return;
    const owed = definition && !state.end ? this.owedBy(definition, state) : none;
    for (const [name, sagas] of this.#awaited) if (!owed.includes(name)) sagas.delete(sagaKey);
  }

  /** What the next question says of this log. */
  tell(brief: boolean): Head {
    const { log } = this.#store;
    if (log.newsAppended !== this.#newsTold) this.#lastDecision = log.position;
    if (log.idle) this.#newsTold = log.newsAppended;
    const issued = [...this.#witnesses].filter((entry): entry is [string, LogPosition] => entry[1] !== null);
    const checked = [...this.#checked.values()].flat();
    if (!brief) this.#checked.clear();
    return { position: this.#lastDecision, checked, issued: Object.fromEntries(issued) };
  }

  /** Holds the partition if its log lacks what the participants have seen. */
  hear({ id, brief, positions, databases = [] }: Testimony): void {
    const { log } = this.#store;
    if (!this.#store.contains(positions)) {
      this.#store.requireContains(positions).catch(() => {});
      return;
    }
    const isOwn = (each: LogPosition): boolean =>
      each.namespaceId === log.namespaceId && each.partition === log.partition;
    const isOthers = (each: LogPosition): boolean =>
      isOwn(each) ? each.epoch !== log.position?.epoch : each.namespaceId !== log.namespaceId;
    if (!brief) this.#checked.set(id, positions.filter(isOthers));
    for (const { commands, durable, watermarks, forgotten } of databases) {
      for (const name of commands) {
        if (!durable) this.#changed = this.#witnesses.delete(name) || this.#changed;
        else if (forgotten.length === 0) this.#record(name, watermarks.find(isOwn) ?? null);
        if (!brief) this.#heard(name);
      }
    }
  }

  /** A barrier checks the log before it obeys a new owner, or else it has nothing to tell. */
  heardVerdictOn(command: string): void {
    if (this.#unheard.size > 0) this.#heard(command);
  }

  /** The loss of these databases' watermarks is on record, so they may begin again. */
  forgive(commands: readonly string[]): void {
    for (const name of commands) if (this.#witnesses.get(name)) this.#set(name, null);
  }

  save(): void {
    if (!this.#changed) return;
    this.#changed = false;
    this.#store.log.writeCheckpoint({ witnesses: [...this.#witnesses] }).catch(() => {});
  }

  #heard(name: string): void {
    if (!this.#unheard.delete(name) || !this.#awaited.delete(name)) return;
    for (const listener of this.onHeard) listener();
  }

  /** The answers of two replicas can overtake each other. */
  #record(name: string, watermark: LogPosition | null): void {
    const known = this.#witnesses.get(name);
    const isLater = watermark && (!known || isBefore(known, watermark));
    if (known === undefined || isLater) this.#set(name, watermark);
  }

  #set(name: string, watermark: LogPosition | null): void {
    this.#witnesses.set(name, watermark);
    this.#changed = true;
  }
}
