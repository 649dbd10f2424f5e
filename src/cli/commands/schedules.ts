import type { Command } from "commander";
import { SkaldError } from "../../core/errors.js";
import { type ConnectionFlags, withBus, withConnection } from "../connection.js";
import { date, type JsonFlag, jsonOption } from "../options.js";
import { print, printable, shellWord } from "../render/output.js";

interface ScheduleFlags extends ConnectionFlags, JsonFlag {
  readonly by?: string;
  readonly reason?: string;
  readonly requestId?: string;
  readonly tick?: string;
  readonly overlap?: boolean;
}

export function registerSchedules(program: Command): void {
  const schedules = program.command("schedules").description("list, pause, resume and trigger schedules");
  const add = (name: string, description: string): Command =>
    withConnection(schedules.command(name, { isDefault: name === "list" }).description(description)).addOption(
      jsonOption(),
    );
  const addChange = (name: string, description: string): Command =>
    add(name, description)
      .argument("<schedule>", "the schedule's name")
      .option("--by <name>", "who (default: your user and host)")
      .option("--reason <text>", "why");
  add("list", "list the schedules, or show one with its latest sagas and skipped ticks")
    .argument("[schedule]", "the schedule's name")
    .action(list);
  addChange("pause", "skip a schedule's ticks from now on").action((name, flags) => setPaused(name, true, flags));
  addChange("resume", "go on with a schedule's next tick").action((name, flags) => setPaused(name, false, flags));
  addChange("trigger", "start a schedule's saga now")
    .option("--tick <date>", "make up for this skipped tick", date)
    .option("--overlap", "start it although the schedule's last saga has not ended")
    .option("--request-id <id>", "a repeat under the same id starts no second saga (default: a random one)")
    .action(trigger);
}

async function list(name: string | undefined, flags: ScheduleFlags): Promise<void> {
  const { findSchedule, listSchedules } = await import("../../operator/schedules.js");
  const { schedulesText, scheduleText } = await import("../render/schedules.js");
  if (name === undefined) print(flags, await withBus(flags, listSchedules), schedulesText);
  else print(flags, await withBus(flags, (bus) => findSchedule(bus, name)), (view) => scheduleText(view, flags));
}

async function authorOf({ by, reason }: ScheduleFlags): Promise<{ by: string; reason?: string }> {
  return { by: by ?? (await import("../../operator/mend.js")).operatorName(), reason };
}

async function setPaused(name: string, paused: boolean, flags: ScheduleFlags): Promise<void> {
  const { pauseSchedule, resumeSchedule } = await import("../../operator/schedules.js");
  const author = await authorOf(flags);
  const answer = await withBus(flags, (bus) => (paused ? pauseSchedule : resumeSchedule)(bus, name, author));
  const [changed, unchanged] = paused ? ["is paused", "was paused already"] : ["is resumed", "was not paused"];
  print(flags, answer, () => `schedule ${name} ${answer.changed ? changed : unchanged}`);
}

async function trigger(name: string, flags: ScheduleFlags): Promise<void> {
  const { newTriggerId, triggerSchedule } = await import("../../operator/schedules.js");
  const { requestId = newTriggerId(), tick, overlap } = flags;
  const options = { ...(await authorOf(flags)), requestId, tick, overlap };
  const answer = await withBus(flags, (bus) =>
    triggerSchedule(bus, name, options).catch((error) => {
      if (!(error instanceof SkaldError && error.retryable)) throw error;
      throw new SkaldError(
        error.code,
        `${error.message} (it is safe to repeat this with --request-id ${shellWord(requestId)})`,
      );
    }),
  );
  print(flags, answer, ({ saga, id, created }) =>
    printable(`${saga}/${id} ${created ? "is started" : "was started earlier"}`),
  );
}
