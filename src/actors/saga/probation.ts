// Finds the saga whose code ends an engine before the watchdog can stop it, as one huge allocation does. For a while
// after a takeover, the log says whose code is running. The next owner finds the marks that were never taken back.
import { setTimeout as sleep } from "node:timers/promises";
import type { Decided } from "../../core/decide.js";
import type { SagaInput } from "../../core/inputs.js";
import type { SagaState } from "../../core/state.js";
import type { Log } from "../../persistence/log/log.js";

/** The first may be shared with bystanders. For the others, the saga was the only suspect that its engine ran. */
const marksToConvict = 3;
const maxRunning = 200;
/** A suspect whose log takes no writes must not hold up those of other partitions. */
const maxTurnMs = 2000;

/** Suspects take turns in the whole process, since one that ends it leaves its mark on all that are running. */
let lastTurn: Promise<unknown> = Promise.resolve();

export class Probation {
  readonly #log: Pick<Log, "checkpoint" | "writeCheckpoint">;
  /** For each suspect, how many owners ended while its code ran. */
  readonly #suspects: Map<string, number>;
  readonly #running = new Set<string>();
  readonly #waiting: (() => void)[] = [];
  readonly #endsAt: number;
  readonly #openedAt = Date.now();
  /** Owners have followed each other quickly, so a start that its caller keeps repeating may be what ends them. */
  readonly #coversStarts: boolean;
  #admitted = 0;
  #lastWrite: Promise<unknown> = Promise.resolve();
  #nextWrite: Promise<void> | undefined;

  constructor(log: Pick<Log, "checkpoint" | "writeCheckpoint">, isLive: (key: string) => boolean, forMs: number) {
    const { epochs, deciding = [] } = log.checkpoint;
    this.#log = log;
    this.#endsAt = epochs.length > 1 ? performance.now() + forMs : 0;
    this.#coversStarts = this.#openedAt - (epochs.at(-3)?.[0] ?? 0) < forMs;
    this.#suspects = new Map(deciding.filter(([key]) => this.#coversStarts || isLive(key)));
  }

  /** True once: the saga is then stuck, and an operator's retry gives it a new chance. */
  convicts(key: string): boolean {
    if (this.#suspects.size === 0 || (this.#suspects.get(key) ?? 0) < marksToConvict) return false;
    this.#suspects.delete(key);
    this.#write().catch(() => {});
    return true;
  }

  covers(key: string, state: SagaState, input: SagaInput): boolean {
    if (input.type === "woke" && state.halt?.cause !== "definition") return false;
    if (this.#suspects.size > 0 && this.#suspects.has(key)) return true;
    const mayBeCause = state.runId === "" ? this.#coversStarts : state.startedAt < this.#openedAt;
    return mayBeCause && performance.now() < this.#endsAt;
  }

  run<Result extends Decided | undefined>(key: string, decide: () => Promise<Result>): Promise<Result> {
    if (!this.#suspects.has(key)) return this.#marked(key, decide);
    const turn = lastTurn;
    const decided = turn.then(() => this.#marked(key, decide));
    const unmarked = decided.catch(() => {}).then(() => this.#write().catch(() => {}));
    lastTurn = turn.then(() => Promise.race([unmarked, sleep(maxTurnMs, undefined, { ref: false })]));
    return decided;
  }

  async #marked<Result extends Decided | undefined>(key: string, decide: () => Promise<Result>): Promise<Result> {
    if (++this.#admitted > maxRunning) await new Promise<void>((go) => this.#waiting.push(go));
    this.#running.add(key);
    try {
      await this.#write();
      const decided = await decide();
      // A repeated reply, which changes nothing, does not show that the saga has got past what ended the last owner.
      if (decided && decided.events.length > 0) this.#suspects.delete(key);
      return decided;
    } finally {
      this.#running.delete(key);
      this.#admitted--;
      this.#waiting.shift()?.();
      this.#write().catch(() => {});
    }
  }

  /** Resolves once the log has the marks as they are now. All changes during one write share the next. */
  #write(): Promise<void> {
    this.#nextWrite ??= this.#lastWrite.then(() => {
      this.#nextWrite = undefined;
      const marks = new Map(this.#suspects);
      for (const key of this.#running) marks.set(key, (marks.get(key) ?? 0) + 1);
      return this.#log.writeCheckpoint({ deciding: marks.size > 0 ? [...marks] : undefined });
    });
    this.#lastWrite = this.#nextWrite.catch(() => {});
    return this.#nextWrite;
  }
}
