import { join, resolve } from "node:path";
import { type Command, Option } from "commander";
import { duration, integer } from "../options.js";

/** Each is absent unless given, so that the engine's own default holds. */
export interface EngineFlags {
  readonly stepTimeout?: number;
  readonly retryFor?: number;
  readonly retention?: number;
  readonly shortenRetention?: boolean;
  readonly warnAfter?: number;
  readonly partitions?: number;
  readonly replicas?: number;
}

export interface ServiceFlags extends EngineFlags {
  readonly data?: string;
  readonly maxEventBytes?: number;
}

const engineOptions = [
  ["--step-timeout <duration>", "time limit of a check, a compensable step or the pivot (default 2m)", duration],
  ["--retry-for <duration>", "time limit of a retryable step, an undo or a settle (default 24h)", duration],
  ["--retention <duration>", "how long an ended saga is kept (default 7d)", duration],
  ["--warn-after <duration>", "how long without progress until a saga counts as stalled (default 5m)", duration],
  ["--partitions <count>", "partitions of a new namespace (default 8)", integer(1)],
] as const;

/** Adds what `serve` and `dev` share. */
export function withService(command: Command): Command {
  command
    .argument("<module>", "a TypeScript or JavaScript file with sagas and participants, or bookstore")
    .option(
      "--data <folder>",
      "for embedded databases and the engine's own files (default .skald/app, or .skald/bookstore)",
    );
  for (const [flags, description, parse] of engineOptions) {
    command.addOption(new Option(flags, description).argParser(parse).helpGroup("Engine:"));
  }
  const shorten = "let --retention be shorter than the namespace has, which deletes older ended sagas at once";
  return command.addOption(new Option("--shorten-retention", shorten).helpGroup("Engine:"));
}

export function dataDirOf(module: string, { data }: ServiceFlags): string {
  return resolve(data ?? join(".skald", module === "bookstore" ? module : "app"));
}

export function engineOptionsOf(flags: EngineFlags): EngineFlags {
  const { stepTimeout, retryFor, retention, shortenRetention, warnAfter, partitions, replicas } = flags;
  const options = Object.entries({
    stepTimeout,
    retryFor,
    retention,
    shortenRetention,
    warnAfter,
    partitions,
    replicas,
  });
  return Object.fromEntries(options.filter(([, value]) => value !== undefined));
}
