import { once } from "node:events";
import type { Command } from "commander";
import { checkId, checkName } from "../../core/names.js";
import type { WatchedEvent } from "../../operator/follow.js";
import { lineOf } from "../../operator/timeline.js";
import { type ConnectionFlags, openBus, withConnection } from "../connection.js";
import { stopWithNpm } from "../exit.js";
import { type Lifetime, withLifetime } from "../lifetime.js";
import { type JsonFlag, jsonOption, type RevealFlag, revealOption } from "../options.js";
import { jsonLine, printable } from "../render/output.js";
import { paint } from "../render/screen.js";

interface WatchFlags extends ConnectionFlags, JsonFlag, RevealFlag {
  readonly problems?: boolean;
}

export function registerWatch(program: Command): void {
  withConnection(
    program
      .command("watch")
      .description("print events as they are journaled, until Ctrl-C; with --json, one object a line")
      .argument("[saga]", "only sagas of this name")
      .argument("[id]", "only this one")
      .option("--problems", "only failed attempts, rejections, undoing, stuck steps and operators' actions")
      .addOption(revealOption())
      .addOption(jsonOption())
      .hook("preAction", stopWithNpm),
    "warn",
  ).action((saga: string | undefined, id: string | undefined, flags: WatchFlags) =>
    withLifetime((lifetime) => watch(saga, id, flags, lifetime)),
  );
}

async function watch(
  saga: string | undefined,
  id: string | undefined,
  flags: WatchFlags,
  life: Lifetime,
): Promise<void> {
  if (saga !== undefined) checkName(saga, "the saga's name");
  if (id !== undefined) checkId(id);
  const { followEvents } = await import("../../operator/follow.js");
  const { checkNames } = await import("../../operator/list.js");
  const { countPartitions } = await import("../../operator/stored.js");
  const { maskWatched } = await import("../../operator/mask-watched.js");
  const bus = await openBus(flags);
  life.defer(() => bus.close());
  // First, since it says so plainly if the namespace is the mistake.
  await countPartitions(bus);
  await checkNames(bus, { saga });
  const isWanted = (event: WatchedEvent): boolean =>
    (saga ?? event.saga) === event.saga &&
    (id ?? event.id) === event.id &&
    (!flags.problems || ["warn", "bad"].includes(lineOf(event).tone));
  const onEvents = async (events: WatchedEvent[]): Promise<void> => {
    const wanted = events.filter(isWanted);
    const lines = (flags.reveal ? wanted : await maskWatched(bus, wanted)).map(
      (event) => `${flags.json ? jsonLine(event) : eventLine(event)}\n`,
    );
    if (lines.length > 0 && !process.stdout.write(lines.join(""))) await once(process.stdout, "drain", life);
  };
  const onReady = (): void => console.error(`Watching namespace ${bus.subjects.namespace}. Ctrl-C stops it.`);
  const onGap = (partition: number): void =>
    console.error(`Some events of partition ${partition} were missed: its log was trimmed before they were read.`);
  await followEvents(bus, { onReady, onEvents, onGap }, life.signal);
}

function eventLine(event: WatchedEvent): string {
  const { at, word, tone, step, note } = lineOf(event);
  const time = paint(new Date(at).toISOString().slice(11), "quiet");
  const what = [`${event.saga}/${event.id}`, step, note].filter(Boolean).join("  ");
  return `${time}  ${paint(word.padEnd(12), tone)}  ${printable(what)}`;
}
