import type { Ticks } from "../../core/cron.js";
import { SkaldError } from "../../core/errors.js";
import { sagaKey } from "../../core/names.js";
import { type Payload, toPayload } from "../../core/payload.js";
import { type Answer, hasEnded } from "../../core/protocol.js";
import type { Schedule } from "../../core/schedule.js";
import type { Run } from "../../core/schedule-state.js";
import { atOnce } from "../../core/stepwise.js";
import { describeThrown } from "../../core/thrown.js";
import { partitionOf } from "../../persistence/namespace.js";
import { Runaway, watchdogOf } from "../../runtime/watchdog.js";
import type { Action } from "../../transport/requests.js";
import { ask } from "../../transport/wire.js";
import type { EngineContext } from "../context.js";

/** Starts one schedule's sagas, and asks about them. Only the word of a saga's owner counts. */
export class TickSagas {
  readonly #context: EngineContext;
  readonly #schedule: Schedule;
  readonly #ticks: Ticks;

  constructor(context: EngineContext, schedule: Schedule, ticks: Ticks) {
    this.#context = context;
    this.#schedule = schedule;
    this.#ticks = ticks;
  }

  /** Returns why the saga can never start, or nothing once it has. `claimedAt` is when it was surely still `starting`. */
  async start(run: Run, claimedAt: number): Promise<string | undefined> {
    try {
      // A request that is held up, as in a frozen process, must not arrive when the saga has run and its id is free again.
      const notAfter = claimedAt + this.#context.namespace.retentionMs / 2;
      await this.#ask(run, {
        type: "start",
        sent: await this.#inputFor(run),
        ref: this.#schedule.terms.name,
        notAfter,
      });
    } catch (error) {
      if (!(error instanceof SkaldError) || error.retryable) throw error;
      // An earlier attempt may have started it, with another input.
      if (!(await this.exists(run))) return error.message;
    }
    return undefined;
  }

  async exists(run: Run): Promise<boolean> {
    return (await this.#find(run, 0)) !== undefined;
  }

  /** Waits up to `waitMs` for its end. */
  async isLive(run: Run, waitMs: number): Promise<boolean> {
    const answer = await this.#find(run, waitMs);
    return answer !== undefined && !hasEnded(answer.status);
  }

  async #inputFor({ saga, id, tick }: Run): Promise<Payload> {
    const { terms, input } = this.#schedule;
    if (saga !== terms.saga) throw new SkaldError("invalid", `the schedule no longer starts ${saga}`);
    const make = (): Payload => {
      const made = input({ id, at: new Date(tick), date: this.#ticks.dateAt(tick) });
      return toPayload(atOnce(made, "it must not be async: put the waiting in a participant"), "input");
    };
    try {
      return await watchdogOf(this.#context.bus.timings).run(make, undefined, `schedule ${terms.name}`);
    } catch (error) {
      const how = error instanceof Runaway ? error.message : `failed: ${describeThrown(error, [])}`;
      throw new SkaldError("invalid", `the schedule's input function ${how}`);
    }
  }

  #find(run: Run, waitMs: number): Promise<Answer | undefined> {
    return this.#ask(run, { type: "get" }, waitMs).catch((error) => {
      if (error instanceof SkaldError && error.code === "notFound") return undefined;
      throw error;
    });
  }

  #ask({ saga, id }: Run, action: Action, waitMs = 0): Promise<Answer> {
    const { bus, namespace } = this.#context;
    const subject = bus.subjects.forward(partitionOf(sagaKey(saga, id), namespace.partitions));
    return ask(bus, subject, { saga, id, action, waitMs }, bus.timings.forwardTimeoutMs + waitMs);
  }
}
