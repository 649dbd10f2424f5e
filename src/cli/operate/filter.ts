// The options that pick sagas, for `list` and for the actions in bulk.
import { type Command, InvalidArgumentError, Option } from "commander";
import { SkaldError } from "../../core/errors.js";
import type { Filter } from "../../operator/list.js";
import { allStatuses } from "../../operator/statuses.js";
import type { ListedStatus } from "../../persistence/selection.js";
import { duration, integer, list } from "../options.js";

export interface FilterFlags {
  readonly status?: ListedStatus[];
  readonly saga?: string;
  readonly step?: string;
  readonly ref?: string;
  readonly olderThan?: number;
  readonly newerThan?: number;
}

function statuses(text: string, earlier?: string[]): string[] {
  const values = list(text, earlier);
  if (values.every((value) => (allStatuses as string[]).includes(value))) return values;
  throw new InvalidArgumentError(`It must be among ${allStatuses.join(", ")}.`);
}

export function withFilter(command: Command, offered: readonly ListedStatus[]): Command {
  const options = [
    new Option("--status <statuses>", offered.join(", ")).argParser(statuses),
    new Option("--saga <name>", "the same as the argument"),
    new Option("--step <name>", "the step that it is at, such as shipment or sellers.reserve"),
    new Option("--ref <ref>", "the business key that it was started with"),
    new Option("--older-than <duration>", "since it last made progress, got stuck or ended").argParser(duration),
    new Option("--newer-than <duration>", "likewise").argParser(duration),
  ];
  for (const option of options) command.addOption(option.helpGroup("Filter:"));
  return command;
}

export function sagaOf(argument: string | undefined, { saga }: Pick<FilterFlags, "saga">): string | undefined {
  if (argument === undefined || saga === undefined || argument === saga) return argument ?? saga;
  throw new SkaldError("invalid", `name the saga once, not as both ${argument} and ${saga}`);
}

export function filterOf(saga: string | undefined, flags: FilterFlags): Filter {
  const { status, step, ref, olderThan, newerThan } = flags;
  return { statuses: status, saga: sagaOf(saga, flags), step, ref, olderThanMs: olderThan, newerThanMs: newerThan };
}

export function limitOption(): Option {
  return new Option("--limit <count|all>", "how many to print")
    .default(20)
    .argParser((text) => (text === "all" ? Number.MAX_SAFE_INTEGER : integer(1)(text)));
}
