import { type Command, InvalidArgumentError, Option } from "commander";
import { withConnection } from "../connection.js";
import { withLifetime } from "../lifetime.js";
import type { LoadFlags } from "../load/flags.js";
import { duration, integer, jsonOption } from "../options.js";

const maxConcurrency = 100_000;

export function registerLoad(program: Command): void {
  const command = program
    .command("load")
    .description("measure a saga under load, on a private stack unless --server is given")
    .argument("[module]", "a TypeScript or JavaScript file with sagas and participants (default: bookstore)")
    .option("--saga <name>", "the saga to start (default: the module's only one)")
    .option("--inputs <file>", "its inputs, as JSON Lines or one JSON array, repeated as needed")
    .option(
      "--concurrency <count>",
      "sagas at once (default 64; with --rate, at most 10000)",
      integer(1, maxConcurrency),
    )
    .option("--rate <count>", "start this many a second, without waiting for outcomes", rate)
    .option("--count <count>", "stop after this many sagas", integer(1))
    .option("--duration <duration>", "stop after this long (default 10s, unless --count is given)", period)
    .addOption(
      new Option("--timeout <duration>", "how long a saga may take until it counts as unaccounted for")
        .argParser(period)
        .default(180_000, "3m"),
    )
    .option("--report <file>", "write an HTML report")
    .option("--data <folder>", "with bookstore and --server: its data folder, to restock it first")
    .addOption(jsonOption());
  withConnection(command).action((module: string | undefined, flags: LoadFlags) =>
    withLifetime(async (lifetime) => (await import("../load/run.js")).load(module, flags, lifetime)),
  );
  const server = command.options.find((option) => option.long === "--server") as Option;
  server.description = "load the engines on these NATS servers, in place of a private stack (NATS_URL is ignored)";
}

function rate(text: string): number {
  if (/^\d*\.?\d+$/.test(text) && Number(text) > 0) return Number(text);
  throw new InvalidArgumentError("It must be a number above 0.");
}

function period(text: string): number {
  if (duration(text) > 0) return duration(text);
  throw new InvalidArgumentError("It must be longer than 0.");
}
