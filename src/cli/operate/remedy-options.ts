// What `retry`, `resolve` and `cancel` share.
import { type Command, Option } from "commander";
import type { ListedStatus } from "../../persistence/selection.js";
import { type ConnectionFlags, withConnection } from "../connection.js";
import { type JsonFlag, jsonOption } from "../options.js";
import { type FilterFlags, withFilter } from "./filter.js";

export interface RemedyFlags extends ConnectionFlags, FilterFlags, JsonFlag {
  readonly reason?: string;
  readonly by?: string;
  readonly requestId?: string;
  readonly all?: boolean;
  readonly yes?: boolean;
  readonly dryRun?: boolean;
}

export function withRemedy(command: Command, statuses: readonly ListedStatus[], examples: readonly string[]): Command {
  command
    .argument("[saga]", "the saga's name")
    .argument("[id]", "its id; without one, give a filter to act in bulk")
    .option("--reason <text>", "why, for the journal")
    .option("--by <name>", "who, for the journal (default: your user and host)")
    .option("--request-id <id>", "a repeat with the same one changes nothing more (default: a random one)")
    .addOption(jsonOption())
    .addOption(new Option("--all", "act in bulk without a filter").helpGroup("In bulk:"))
    .addOption(new Option("-y, --yes", "do not ask after the preview").helpGroup("In bulk:"))
    .addOption(new Option("--dry-run", "only preview").helpGroup("In bulk:"))
    .addHelpText("after", `\nExamples:\n${examples.map((line) => `  skald ${command.name()} ${line}`).join("\n")}`);
  return withConnection(withFilter(command, statuses));
}
