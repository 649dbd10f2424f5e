import { messageOf, SkaldError } from "../../core/errors.js";
import { isSchedule, type Schedule, signatureOf } from "../../core/schedule.js";
import { changeSchedule, readScheduleNames } from "../../persistence/schedules.js";
import type { Message, Subscription } from "../../transport/bus.js";
import { decode } from "../../transport/codec.js";
import { retryWhileUnavailable } from "../../transport/jetstream/api.js";
import { readScheduleRequest } from "../../transport/schedule-requests.js";
import { answer, refuse } from "../../transport/wire.js";
import type { Membership } from "../cluster/membership.js";
import type { EngineContext } from "../context.js";
import type { Definitions } from "../definitions.js";
import { Rerun } from "../flow/rerun.js";
import { ScheduleKeeper } from "./schedule-keeper.js";

export function checkSchedules(given: readonly Schedule[], definitions: Definitions): Schedule[] {
  if (!Array.isArray(given) || !given.every(isSchedule)) {
    throw new SkaldError("invalid", "schedules must be a list of what schedule() returns");
  }
  const schedules = [...new Set(given)];
  for (const { name, saga } of schedules.map(({ terms }) => terms)) {
    if (schedules.filter(({ terms }) => terms.name === name).length > 1) {
      throw new SkaldError("invalid", `two schedules are named ${name}`);
    }
    if (!definitions.all.some((definition) => definition.name === saga)) {
      throw new SkaldError("invalid", `schedule ${name} starts saga ${saga}, which is not among the engine's sagas`);
    }
  }
  return schedules;
}

/** Runs an engine's schedules, takes operators' requests about them, and retires those that no engine declares. */
export class Scheduler {
  readonly #context: EngineContext;
  readonly #membership: Membership;
  readonly #keepers: ScheduleKeeper[] = [];
  readonly #subscriptions: Subscription[] = [];
  readonly #retiring = new Rerun(() => this.#retire());
  #sweptFor: string | undefined;

  constructor(context: EngineContext, membership: Membership) {
    this.#context = context;
    this.#membership = membership;
  }

  async start(signal: AbortSignal): Promise<void> {
    const { bus, schedules } = this.#context;
    for (const schedule of schedules) {
      const keeper = new ScheduleKeeper(this.#context, schedule, (signature) => this.#declared().includes(signature));
      this.#keepers.push(keeper);
      await retryWhileUnavailable(signal, () => keeper.start());
      const subject = bus.subjects.schedule(schedule.terms.name);
      this.#subscriptions.push(bus.subscribe(subject, (message) => this.#serve(keeper, message), "engines"));
    }
    void this.#retiring.now();
  }

  stop(): void {
    this.#retiring.stop();
    for (const keeper of this.#keepers) keeper.stop();
    for (const subscription of this.#subscriptions) subscription.unsubscribe();
  }

  /** The signatures of the schedules of all live engines. */
  #declared(): string[] {
    const staying = this.#membership.peers().filter(({ state }) => state !== "leaving");
    const own = this.#context.schedules.map(({ terms }) => signatureOf(terms));
    return [...own, ...staying.flatMap(({ schedules = [] }) => schedules)];
  }

  /** A schedule that comes back months later must not take the time between for an outage. */
  async #retire(): Promise<number> {
    const { bus } = this.#context;
    const declared = new Set(this.#declared().map((signature) => signature.slice(0, signature.indexOf(" "))));
    const all = [...declared].sort().join();
    try {
      for (const name of all === this.#sweptFor ? [] : await readScheduleNames(bus)) {
        if (declared.has(name)) continue;
        await changeSchedule(bus, name, (state) => (state.retired ? state : { ...state, retired: true }));
      }
      this.#sweptFor = all;
    } catch (error) {
      bus.logger.debug({ error: messageOf(error) }, "the schedules cannot be read yet");
    }
    return bus.timings.heartbeatEveryMs;
  }

  async #serve(keeper: ScheduleKeeper, message: Message): Promise<void> {
    const { bus } = this.#context;
    try {
      const request = readScheduleRequest(decode(message.data));
      const result =
        request.action === "trigger"
          ? await keeper.trigger(request)
          : await keeper.setPaused(request.action === "pause", request);
      // The owners of the logs attest it, and this engine may be none of them.
      if (request.action !== "trigger") bus.publish(bus.subjects.changed("schedules"), new Uint8Array());
      answer(bus, message, result);
    } catch (error) {
      refuse(bus, message, error);
    }
  }
}
