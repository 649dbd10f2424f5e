import type { LogFlag } from "../logger.js";
import type { ServiceFlags } from "../service/options.js";

export interface DevFlags extends ServiceFlags, LogFlag {
  readonly port?: number;
  readonly namespace?: string;
  readonly once?: boolean;
  readonly reload: boolean;
}

export function namespaceOf(flags: DevFlags): string | undefined {
  return flags.namespace ?? (process.env.SKALD_NAMESPACE || undefined);
}
