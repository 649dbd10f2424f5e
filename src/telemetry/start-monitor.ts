import { checkOptions } from "../core/options.js";
import { parseAddress } from "./address.js";
import type { Monitor } from "./monitor.js";

export interface MonitorOptions {
  /** A port, or `host:port`. The host is 127.0.0.1 unless given. Without this, call `handle` from your own server. */
  readonly listen?: string | number;
}

/** Starts collecting metrics. Pass the result to `startEngine` and `startParticipants` as `monitor`. */
export async function startMonitor(options: MonitorOptions = {}): Promise<Monitor> {
  checkOptions("startMonitor()", options, { listen: true });
  const { listen } = options;
  // Loaded this late so that a process without a monitor, such as a client, loads no metrics library.
  const { Monitor } = await import("./monitor.js");
  const monitor = new Monitor();
  if (listen !== undefined) await monitor.listen(parseAddress(listen));
  return monitor;
}
