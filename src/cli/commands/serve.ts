import { type Command, Option } from "commander";
import type { Logger } from "pino";
import type { Role } from "../../app.js";
import { SkaldError } from "../../core/errors.js";
import type { Monitor } from "../../telemetry/monitor.js";
import { type ConnectionFlags, openBus, withConnection } from "../connection.js";
import { aborted } from "../exit.js";
import { type Lifetime, unlessAborted, withLifetime } from "../lifetime.js";
import { createLogger, type LogFlag } from "../logger.js";
import { integer, list } from "../options.js";
import { dataDirOf, type ServiceFlags, withService } from "../service/options.js";

interface ServeFlags extends ConnectionFlags, ServiceFlags {
  readonly logLevel: LogFlag["logLevel"];
  readonly role: Role;
  readonly only?: string[];
  readonly metrics?: string;
}

export function registerServe(program: Command): void {
  const command = program
    .command("serve")
    .description("run an application's engine and participants on a NATS server")
    .addOption(new Option("--role <role>", "what to run").choices(["engine", "participants", "all"]).default("all"))
    .option("--only <participants>", "the participants to run, separated by commas (default: all)", list)
    .option("--metrics <[host:]port>", "serve /metrics, /livez and /readyz (on 127.0.0.1 unless a host is given)");
  withConnection(withService(command), "info")
    .addOption(
      new Option("--replicas <count>", "replicas of new streams (default 3 on a cluster, else 1)")
        .argParser(integer(1, 5))
        .helpGroup("Engine:"),
    )
    .option("--max-event-bytes <bytes>", "size of a new stream of events (default 1 GiB, or what fits)", integer(1))
    .action((module: string, flags: ServeFlags) => withLifetime((lifetime) => serve(module, flags, lifetime)));
}

async function serve(module: string, flags: ServeFlags, lifetime: Lifetime): Promise<void> {
  const { signal, defer } = lifetime;
  const { role, only } = flags;
  if (only && role === "engine")
    throw new SkaldError("invalid", "--only names participants, and --role engine runs none");
  const [{ loadApp }, { startService }] = await Promise.all([
    import("../service/load-app.js"),
    import("../service/start.js"),
  ]);
  const logger = await createLogger(flags.logLevel);
  const monitor = flags.metrics === undefined ? undefined : await openMonitor(flags.metrics, logger, lifetime);
  const dataDir = dataDirOf(module, flags);
  const app = await unlessAborted(signal, loadApp(module, { dataDir, role, only, logger }));
  defer(app.close);
  const bus = await openBus(flags, { wait: true, signal, logger });
  defer(() => bus.close());
  await startService(bus, app, { ...flags, data: dataDir }, lifetime, monitor);
  await aborted(signal);
  logger.info("stopping");
}

/** First up and last down, so that a wait for the broker or a slow stop does not fail the liveness probe. */
async function openMonitor(listen: string, logger: Logger, { defer }: Lifetime): Promise<Monitor> {
  const monitor = await (await import("../../telemetry/start-monitor.js")).startMonitor({ listen });
  defer(() => monitor.stop());
  logger.info({ url: monitor.url }, "metrics and health checks are up");
  return monitor;
}
