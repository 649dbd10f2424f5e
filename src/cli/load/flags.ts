import type { ConnectionFlags } from "../connection.js";
import type { JsonFlag } from "../options.js";

export interface LoadFlags extends ConnectionFlags, JsonFlag {
  readonly saga?: string;
  readonly inputs?: string;
  readonly concurrency?: number;
  readonly rate?: number;
  readonly count?: number;
  readonly duration?: number;
  readonly timeout: number;
  readonly report?: string;
  readonly data?: string;
}
