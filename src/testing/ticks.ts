// The ticks of a declared schedule, as a check's case starts them.
import { Ticks } from "../core/cron.js";
import type { SagaDefinition } from "../core/definition.js";
import { isoOf } from "../core/instant.js";
import { type Payload, toPayload } from "../core/payload.js";
import { type Schedule as CronSchedule, tickId } from "../core/schedule.js";
import { atOnce } from "../core/stepwise.js";
import { describeThrown } from "../core/thrown.js";
import { limitsOf, SimulatedSaga } from "./simulated-saga.js";
import { epoch, Story } from "./story.js";

/** What a tick starts its saga with. */
export interface TickStart {
  readonly id: string;
  readonly input: Payload;
  readonly ref: string;
  readonly tick: number;
}

const hourMs = 3_600_000;

/** How far after a tick the next one is sought, and how often. So each minute, hour and date comes up, 29 February too. */
const strides = [
  { count: 60, strideMs: 0 },
  { count: 24, strideMs: hourMs - 1 },
  { count: Infinity, strideMs: 23 * hourMs - 1 },
];
const lastDate = Date.UTC(2033, 0, 1);

/** The first ticks are tried however far off they are. */
function* timesOf(ticks: Ticks): Generator<number> {
  let time = ticks.after(epoch - 1);
  for (const { count, strideMs } of strides) {
    for (let done = 0; done < count && time < (strideMs === 0 ? Infinity : lastDate); done++) {
      yield time;
      time = ticks.after(time + strideMs);
    }
  }
}

/** The first two ticks, or why one of many cannot start its saga. An engine would skip that one. */
export async function tryTicks(schedule: CronSchedule, saga: SagaDefinition): Promise<TickStart[] | string> {
  const { name, cron, timeZone } = schedule.terms;
  const ticks = new Ticks(cron, timeZone);
  const starts: TickStart[] = [];
  for (const tick of timesOf(ticks)) {
    const id = tickId(name, tick);
    let input: Payload | undefined;
    let problem = "its input function fails";
    try {
      const made = schedule.input({ id, at: new Date(tick), date: ticks.dateAt(tick) });
      input = toPayload(atOnce(made, "it must not be async: put the waiting in a participant"), "input");
      problem = `saga ${saga.name} refuses its input`;
      await new SimulatedSaga(saga, id, limitsOf({}), new Story(tick)).start(input, "run", name);
    } catch (error) {
      return `schedule ${name} starts no saga at ${isoOf(tick)}, since ${problem}: ${describeThrown(error, [input])}`;
    }
    if (starts.length < 2) starts.push({ id, input, ref: name, tick });
  }
  return starts;
}
