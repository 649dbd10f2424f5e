// A worker of `skald check`. It ends when its parent lets go of it or dies, but never inside a schedule, whose world
// may have a schema to drop.
import type { Check } from "../../testing/check.js";
import { endsRound, type PlayedShare } from "../../testing/crew.js";
import { FaultScheduleRunner, type Played, type Round } from "../../testing/fault-schedule-runner.js";
import type { FaultSchedule } from "../../testing/report.js";
import { tuneYoungCollections } from "../service/heap.js";
import { loadChecks } from "./load-checks.js";

const [module = "", name] = process.argv.slice(2);
let playing: Promise<unknown> = Promise.resolve();
// The terminal sends Ctrl-C to the parent too.
process.on("SIGINT", () => {});
process.on("disconnect", () => void playing.finally(() => process.exit()));
if (!process.connected) process.exit();

tuneYoungCollections();
const [check] = [...(await loadChecks(module))].find(([, exported]) => exported === name) ?? [];
const runner = new FaultScheduleRunner(check as Check);

async function play(schedules: readonly FaultSchedule[], round: Round): Promise<PlayedShare> {
  const played: Played[] = [];
  for (const schedule of schedules) {
    const result = await runner.play(schedule, round);
    played.push(result);
    if (endsRound(result)) break;
  }
  return { played, reached: runner.coverage.reached };
}

process.on("message", ({ schedules, round }: { schedules: FaultSchedule[]; round: Round }) => {
  playing = play(schedules, round).then(
    (share) => process.connected && process.send?.(share),
    () => process.exit(1),
  );
});
process.send?.("ready");
