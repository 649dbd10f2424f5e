import type { Logger } from "pino";
import type { Bus } from "../../transport/bus.js";
import { type Lifetime, unlessAborted } from "../lifetime.js";
import { loadApp } from "../service/load-app.js";
import { dataDirOf } from "../service/options.js";
import { startService } from "../service/start.js";
import { AppProcess } from "./app-process.js";
import { requireSameSteps } from "./changed-steps.js";
import type { DevFlags } from "./flags.js";
import { Reloader } from "./reloader.js";

/** An application that has loaded, and waits for its broker. */
export interface DevApp {
  /** Those of its sagas. */
  readonly labels: readonly string[];
  readonly reloads: boolean;
  serve(bus: Bus, server: string): Promise<void>;
}

export async function loadDevApp(module: string, flags: DevFlags, logger: Logger, lifetime: Lifetime): Promise<DevApp> {
  const { signal, defer } = lifetime;
  if (flags.once || !flags.reload || module === "bookstore") {
    const dataDir = dataDirOf(module, flags);
    const app = await unlessAborted(signal, loadApp(module, { dataDir, role: "all", logger }));
    defer(app.close);
    const labels = app.sagas.map(({ label }) => label);
    const serve = async (bus: Bus): Promise<void> => {
      await requireSameSteps(bus, labels, module, flags);
      await startService(bus, app, { ...flags, data: dataDir }, lifetime);
    };
    return { labels, reloads: false, serve };
  }
  const first = new AppProcess(module, flags);
  defer(() => first.stop());
  const labels = await unlessAborted(signal, first.loaded());
  const serve = async (bus: Bus, server: string): Promise<void> => {
    // Deferred again, so that it stops before its broker does.
    defer(() => first.stop());
    await requireSameSteps(bus, labels, module, flags);
    await unlessAborted(signal, first.serve(server));
    const reloader = new Reloader(module, flags, { bus, server }, first);
    defer(() => reloader.stop());
    await unlessAborted(signal, reloader.ready(first));
  };
  return { labels, reloads: true, serve };
}
