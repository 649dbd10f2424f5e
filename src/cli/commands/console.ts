import type { Command } from "commander";
import { type ConnectionFlags, openBus, withConnection } from "../connection.js";
import { aborted, stopWithNpm } from "../exit.js";
import { type Lifetime, withLifetime } from "../lifetime.js";
import { integer, type JsonFlag, jsonOption } from "../options.js";
import { print } from "../render/output.js";

interface ConsoleFlags extends ConnectionFlags, JsonFlag {
  readonly port?: number;
  readonly by?: string;
}

export function registerConsole(program: Command): void {
  withConnection(
    program
      .command("console")
      .description("find, explain and mend sagas in a browser, served on this machine only")
      .option("--port <port>", "the port on 127.0.0.1 (default: any that is free)", integer(0, 65_535))
      .option("--by <name>", "who acts, for the journal (default: your user and host)")
      .addOption(jsonOption())
      .hook("preAction", stopWithNpm),
    "warn",
  ).action((flags: ConsoleFlags) => withLifetime((lifetime) => serveConsole(flags, lifetime)));
}

async function serveConsole(flags: ConsoleFlags, { signal, defer }: Lifetime): Promise<void> {
  const { startConsole } = await import("../../operator/console/server.js");
  const { countPartitions } = await import("../../operator/stored.js");
  const bus = await openBus(flags);
  defer(() => bus.close());
  await countPartitions(bus);
  const { url, stop } = await startConsole(bus, flags);
  defer(stop);
  print(flags, { url }, () => `The console is at ${url}\nWhoever has that address can mend sagas. Ctrl-C stops it.`);
  await aborted(signal);
}
