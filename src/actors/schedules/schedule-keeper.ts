import { Ticks } from "../../core/cron.js";
import { messageOf, SkaldError } from "../../core/errors.js";
import type { Author } from "../../core/inputs.js";
import { isoOf } from "../../core/instant.js";
import { checkId } from "../../core/names.js";
import { type Schedule, signatureOf, tickId, triggerId } from "../../core/schedule.js";
import {
  dropLateTicks,
  firstState,
  latestRuns,
  type Run,
  resumed,
  type ScheduleState,
  skipUpTo,
  withFailed,
  withTerms,
} from "../../core/schedule-state.js";
import { changeSchedule, readSchedule, recordStarted, writeSchedule } from "../../persistence/schedules.js";
import type { SchedulePauseAnswer, Trigger, TriggerAnswer } from "../../transport/schedule-requests.js";
import type { EngineContext } from "../context.js";
import { Rerun } from "../flow/rerun.js";
import { TickSagas } from "./tick-sagas.js";

/** Short, because the wall clock may step, and another engine may have changed the state. */
const rereadEveryMs = 1000;
const retryMs = 200;
/** No saga's id is free again sooner than this share of the retention, whatever the clocks of a cluster say. */
const surelyKept = 3 / 4;

interface Current {
  readonly seq: number;
  readonly state: ScheduleState;
}

/**
 * Runs one schedule. Every engine that declares it does so, with no leader: a tick is claimed by compare-and-set, its
 * saga is started under an id that all engines compute alike, and then the claim is cleared.
 */
export class ScheduleKeeper {
  readonly #context: EngineContext;
  readonly #schedule: Schedule;
  readonly #ticks: Ticks;
  readonly #sagas: TickSagas;
  readonly #isDeclared: (signature: string) => boolean;
  readonly #running = new Rerun(() => this.#run());
  readonly #since = Date.now();
  /** The newest state that this engine has seen. From `#watchingSince` on, it would have noticed a loss. */
  #known: ScheduleState | undefined;
  #watchingSince = Date.now();
  #trouble = "";

  constructor(context: EngineContext, schedule: Schedule, isDeclared: (signature: string) => boolean) {
    this.#context = context;
    this.#schedule = schedule;
    this.#ticks = new Ticks(schedule.terms.cron, schedule.terms.timeZone);
    this.#sagas = new TickSagas(context, schedule, this.#ticks);
    this.#isDeclared = isDeclared;
  }

  /** Resolves once the schedule is stored. */
  async start(): Promise<void> {
    await this.#read();
    void this.#running.now();
  }

  stop(): void {
    this.#running.stop();
  }

  async setPaused(paused: boolean, { by, reason }: Author): Promise<SchedulePauseAnswer> {
    const { name } = this.#schedule.terms;
    for (;;) {
      const { seq, state } = await this.#read();
      const at = Date.now();
      const next = paused ? { ...state, paused: state.paused ?? { at, by, reason } } : resumed(state, at);
      // It is written even if nothing changes, since only a write proves that the read was not stale.
      if (!(await this.#write(next, seq))) continue;
      const changed = paused !== (state.paused !== undefined);
      if (changed) this.#context.bus.logger.info({ schedule: name, by }, paused ? "paused" : "resumed");
      return { name, paused, changed };
    }
  }

  async trigger({ requestId, tick, overlap, by = "", reason }: Trigger): Promise<TriggerAnswer> {
    const { name, saga, overlap: rule } = this.#schedule.terms;
    const id = checkId(tick === undefined ? triggerId(name, requestId) : tickId(name, tick), "the saga's id");
    for (;;) {
      const { seq, state } = await this.#read();
      const earlier = [...state.triggered, ...state.started].find((run) => run.id === id);
      if (earlier) return { saga: earlier.saga, id, created: false };
      if (state.starting) {
        await this.#finish(state, seq, state.starting);
        continue;
      }
      if (tick !== undefined) this.#requireSkipped(state, tick);
      const live = !overlap && rule !== "allow" && (await this.#findLive(state, rereadEveryMs));
      if (live)
        throw new SkaldError("conflict", `${live.saga}/${live.id} has not ended: wait for it, or allow an overlap`);
      const at = Date.now();
      const outcome = await this.#claim(state, seq, { saga, id, tick: tick ?? at, at, by, reason });
      if (outcome?.refusal) throw new SkaldError("invalid", outcome.refusal);
      if (outcome) return { saga, id, created: true };
    }
  }

  #requireSkipped({ skipped, doneUpTo }: ScheduleState, tick: number): void {
    // It would leave the list, and the schedule would come to it and start it again.
    if (tick > doneUpTo && skipped.some(({ from, to }) => from <= tick && tick <= to)) {
      throw new SkaldError("conflict", `the ticks that were owed before ${isoOf(tick)} have to start first`);
    }
    const isTick = this.#ticks.after(tick - 1) === tick;
    if (skipped.some(({ from, to }) => tick === from || tick === to || (isTick && from < tick && tick < to))) return;
    throw new SkaldError("invalid", `schedule ${this.#schedule.terms.name} lists no skipped tick at ${isoOf(tick)}`);
  }

  /** Returns how long to wait. */
  async #run(): Promise<number> {
    const { bus } = this.#context;
    try {
      const waitMs = await this.#advance(await this.#read());
      this.#trouble = "";
      return Math.min(waitMs, rereadEveryMs);
    } catch (thrown) {
      const error = messageOf(thrown);
      if (bus.connected && error !== this.#trouble) {
        bus.logger.warn({ schedule: this.#schedule.terms.name, error }, "a schedule is held up");
      }
      this.#trouble = error;
      return retryMs;
    }
  }

  async #advance({ seq, state }: Current): Promise<number> {
    const { name, saga, overlap } = this.#schedule.terms;
    if (signatureOf(state.terms) !== signatureOf(this.#schedule.terms)) return Infinity;
    if (state.starting) return this.#finish(state, seq, state.starting).then(() => 0);
    const now = Date.now();
    const kept = dropLateTicks(state, this.#ticks, this.#provableFrom(now), now);
    if (kept !== state) return this.#skip(kept, seq);
    const tick = this.#ticks.after(state.doneUpTo);
    if (tick > now) return tick - now;
    if (state.paused) return Infinity;
    const live = overlap !== "allow" && (await this.#findLive(state, overlap === "wait" ? rereadEveryMs : 0));
    if (live) {
      if (overlap === "wait") return retryMs;
      return this.#skip(skipUpTo(state, this.#ticks, tick, { why: "overlap", detail: live.id, at: now }), seq);
    }
    await this.#claim({ ...state, doneUpTo: tick }, seq, { saga, id: tickId(name, tick), tick, at: Date.now() });
    return 0;
  }

  async #findLive(state: ScheduleState, waitMs: number): Promise<Run | undefined> {
    for (const run of latestRuns(state)) if (await this.#sagas.isLive(run, waitMs)) return run;
    return undefined;
  }

  #provableFrom(now: number): number {
    return Math.min(this.#watchingSince, now - surelyKept * this.#context.namespace.retentionMs);
  }

  async #skip(state: ScheduleState, seq: number): Promise<0> {
    if (await this.#write(state, seq)) this.#tellOfSkips(state);
    return 0;
  }

  #tellOfSkips({ terms, skipped }: ScheduleState): void {
    for (const { why, from, to, count } of skipped.filter(({ at }) => at === skipped[0]?.at)) {
      const fields = { schedule: terms.name, why, from: isoOf(from), to: isoOf(to), count };
      this.#context.bus.logger[why === "paused" ? "debug" : "warn"](fields, "a schedule skipped ticks");
    }
  }

  /** Sees a standing claim through. One from a backup may be for a saga that has run and been forgotten. */
  async #finish(state: ScheduleState, seq: number, run: Run): Promise<void> {
    const now = Date.now();
    if (run.at >= this.#provableFrom(now) || (await this.#sagas.exists(run))) await this.#claim(state, seq, run);
    else await this.#skip(withFailed(state, run.id, this.#ticks, { why: "tooOld", at: now }), seq);
  }

  /** Gives nothing if another engine has written first. Another's claim is written again, to prove that it still stands. */
  async #claim(state: ScheduleState, seq: number, run: Run): Promise<{ refusal?: string } | undefined> {
    const { bus } = this.#context;
    const { name } = state.terms;
    const claimedAt = Date.now();
    if (!(await this.#write({ ...state, starting: run }, seq))) return undefined;
    const refusal = await this.#sagas.start(run, claimedAt).catch((error) => {
      // Not `busy`, which would say that nothing is going to start.
      throw new SkaldError("unavailable", `${run.id} is claimed, and starts as soon as it can: ${messageOf(error)}`);
    });
    if (refusal === undefined) await recordStarted(bus, name, run.id);
    else {
      bus.logger.error({ schedule: name, id: run.id, error: refusal }, "a tick could not start its saga");
      const cause = { why: "input", detail: refusal, at: Date.now() } as const;
      await changeSchedule(bus, name, (stored) => withFailed(stored, run.id, this.#ticks, cause));
    }
    return { refusal };
  }

  /** The stored state, once it is made, restored or brought to this engine's terms as need be. */
  async #read(): Promise<Current> {
    for (;;) {
      const known = this.#known;
      const { seq, state } = await readSchedule(this.#context.bus, this.#schedule.terms.name, { rewrites: !!known });
      const mended = this.#mended(state, known, Date.now());
      if (mended === state) {
        this.#remember(state);
        return { seq, state };
      }
      const written = await this.#write(mended, seq);
      if (written && state && mended.skipped[0]?.at !== state.skipped[0]?.at) this.#tellOfSkips(written);
    }
  }

  #mended(state: ScheduleState | undefined, known: ScheduleState | undefined, now: number): ScheduleState {
    const { terms } = this.#schedule;
    if (known && (!state || state.writtenAt < known.writtenAt)) {
      // The catalog was lost or restored, and another engine may have gone further than this one has seen.
      this.#watchingSince = now;
      return known;
    }
    if (!state) return firstState(terms, now);
    if (known?.paused && !state.paused && state.madeAt !== known.madeAt) return { ...state, paused: known.paused };
    const signature = signatureOf(state.terms);
    // During a deploy, the earlier terms hold until the last engine that has them is gone.
    const holds = !state.retired && (signature === signatureOf(terms) || this.#isDeclared(signature));
    return holds ? state : withTerms(state, terms, this.#since, now);
  }

  async #write(state: ScheduleState, seq: number): Promise<ScheduleState | undefined> {
    const written = await writeSchedule(this.#context.bus, state, seq);
    if (written) this.#remember(written);
    return written;
  }

  #remember(state: ScheduleState): void {
    if (state.writtenAt >= (this.#known?.writtenAt ?? 0)) this.#known = state;
  }
}
