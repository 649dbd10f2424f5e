// The catalog and the sagas' owners as a schedule's keeper sees them, in memory and with faults at any of its calls.
import { pino } from "pino";
import { vi } from "vitest";
import { archiveEnded } from "../../src/actors/saga/archive-ended.js";
import { ScheduleKeeper } from "../../src/actors/schedules/schedule-keeper.js";
import { SkaldError } from "../../src/core/errors.js";
import { decode, encode } from "../../src/transport/codec.js";
import { Subjects } from "../../src/transport/subjects.js";

export const retentionMs = 16_000;

export interface Fault {
  /** It strikes the next call of this kind that any engine makes, once this many others have passed. */
  readonly call: "read" | "write" | "start";
  readonly skip: number;
  readonly when: "before" | "after";
  /** After a crash, a new engine starts. After a freeze, the same one goes on. */
  readonly kind: "crash" | "freeze" | "error";
  readonly forMs: number;
}

export type Bug = "a claim is not stored" | "a write overwrites any other" | "a saga is archived under its claim";

const logger = pino({ level: "silent" });
const pause = (ms: number) => new Promise((resolve) => setTimeout(resolve, ms));
const never = new Promise(() => {});

export class TickWorld {
  /** Each time that a saga was made, with the others that were live then. */
  readonly made: { id: string; beside: number }[] = [];
  /** Every state that was stored, since one keeps only its last skips. */
  readonly states = [];
  /** The crashes that left a claim whose saga had not started. */
  orphanedClaims = 0;
  readonly faults: Fault[];
  readonly #setting;
  readonly #sagas = new Map<string, "running" | "completed">();
  readonly #owner = this.#bus((_, effect) => Promise.resolve(effect()));
  #passed = 0;

  constructor(setting: { schedule; sagaMs: number; faults: Fault[]; bug?: Bug }) {
    this.#setting = setting;
    this.faults = [...setting.faults];
  }

  startEngine(): void {
    let crashed = false;
    let frozen: Promise<unknown> | undefined;
    const strike = async ({ kind, forMs }: Fault) => {
      if (kind === "error") throw new SkaldError("unavailable", "no answer");
      if (kind === "freeze") {
        frozen = pause(forMs);
        return frozen;
      }
      crashed = true;
      keeper.stop();
      const claim = this.states.at(-1)?.starting;
      if (claim && !this.made.some(({ id }) => id === claim.id)) this.orphanedClaims++;
      setTimeout(() => this.startEngine(), forMs);
      return never;
    };
    const bus = this.#bus(async (call, effect) => {
      await (crashed ? never : frozen);
      const [next] = this.faults;
      const fault = next?.call === call && this.#passed++ >= next.skip ? this.faults.shift() : undefined;
      if (fault) this.#passed = 0;
      if (fault?.when === "before") await strike(fault);
      const result = effect();
      if (fault?.when === "after") await strike(fault);
      return result;
    });
    const context = { bus, namespace: { retentionMs, partitions: 1 } };
    const keeper = new ScheduleKeeper(context, this.#setting.schedule, () => true);
    const start = () =>
      keeper.start().catch((error) => (error instanceof SkaldError ? start() : Promise.reject(error)));
    void start();
  }

  /** Plays until all faults have struck or cannot, and then for long enough that every engine is back. */
  async play(engines: number): Promise<void> {
    for (let count = 0; count < engines; count++) this.startEngine();
    for (let seconds = 0; this.faults.length > 0 && seconds < 200; seconds++) await vi.advanceTimersByTimeAsync(1000);
    this.faults.length = 0;
    await vi.advanceTimersByTimeAsync(4 * retentionMs);
    vi.clearAllTimers();
  }

  /** The test has the transport's own functions call these. */
  #bus(through) {
    const stored = () => ({ seq: this.states.length, data: encode(this.states.at(-1), "json") });
    return {
      logger,
      subjects: new Subjects("skald"),
      timings: { sagaCodeMs: 60_000 },
      readLast: () => through("read", () => (this.states.length > 0 ? stored() : undefined)),
      replaceOnSubject: (data, after) => through("write", () => this.#replace(decode(data), after)),
      ask: ({ id, action }) =>
        action.type === "start"
          ? through("start", () => this.#start(id, action))
          : through("read", () => this.#get(id)),
    };
  }

  #replace(state, after: number): boolean {
    const { bug } = this.#setting;
    if (after !== this.states.length && bug !== "a write overwrites any other") return false;
    this.states.push(bug === "a claim is not stored" ? { ...state, starting: undefined } : state);
    return true;
  }

  #get(id: string) {
    if (!this.#sagas.has(id)) throw new SkaldError("notFound", "no such saga");
    return { status: this.#sagas.get(id) };
  }

  #start(id: string, { ref, notAfter }) {
    if (this.#sagas.has(id)) return this.#get(id);
    if (Date.now() > notAfter) throw new SkaldError("unavailable", "the start came too late");
    this.made.push({ id, beside: [...this.#sagas.values()].filter((status) => status === "running").length });
    this.#sagas.set(id, "running");
    const entry = { key: `report/${id}`, ref };
    const archive = { add: () => setTimeout(() => this.#sagas.delete(id), retentionMs) };
    setTimeout(() => {
      this.#sagas.set(id, "completed");
      if (this.#setting.bug === "a saga is archived under its claim") return archive.add();
      const log = { signal: new AbortController().signal };
      archiveEnded(this.#owner, { archive, entries: new Map([[entry.key, entry]]), log }, entry);
    }, this.#setting.sagaMs);
    return this.#get(id);
  }
}
