import type { Command } from "commander";
import type { DevFlags } from "../dev/flags.js";
import { stopWithNpm } from "../exit.js";
import { withLifetime } from "../lifetime.js";
import { logLevelOption } from "../logger.js";
import { integer } from "../options.js";
import { withService } from "../service/options.js";

export function registerDev(program: Command): void {
  withService(program.command("dev"))
    .description("run an application on a private NATS server, and reload it on save; the bookstore plays a tour first")
    .option("--port <port>", "the NATS server's port, or 0 for any (default 4222 if it is free)", integer(0, 65_535))
    .option("--namespace <name>", "the first token of every subject (SKALD_NAMESPACE; default skald)")
    .option("--once", "exit after starting and after the bookstore's tour, non-zero if an outcome was wrong")
    .option("--no-reload", "run it in this process, as for a debugger, and leave saves alone")
    .addOption(logLevelOption("warn"))
    .hook("preAction", stopWithNpm)
    .action((module: string, flags: DevFlags) =>
      withLifetime(async (lifetime) => (await import("../dev/run.js")).runDev(module, flags, lifetime)),
    );
}
