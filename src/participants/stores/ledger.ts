import type { LogPosition } from "../../core/protocol.js";
import type { Row } from "../barrier/row.js";

/** A row without its payloads. */
export interface RowSummary extends Pick<Row, "command" | "key" | "saga" | "id" | "step" | "state" | "startedAt"> {
  readonly undoStartedAt?: number;
  readonly position?: LogPosition;
  /** When an engine confirmed that its saga had ended, or 0. */
  readonly endedAt: number;
}

/** One command's rows in one namespace. */
export interface RowScope {
  readonly command: string;
  readonly namespace: string;
}

export interface EndMark {
  /** With 0, a mark is taken back. */
  readonly endedAt: number;
  /** The rows keep theirs if none is given. */
  readonly position?: LogPosition;
  /** Whether the rows give up their payloads. One in doubt never does. */
  readonly empty?: boolean;
}

/** What pruning has deleted from one namespace. */
export interface Horizon {
  /** No command from before these is taken for new. */
  readonly positions: readonly LogPosition[];
  /** A saga that ended after this time has lost no row to pruning. */
  readonly endedAt: number;
}

/** The barrier's rows as a whole, for pruning, witnessing and audits. No command waits for it. */
export interface Ledger {
  /** Whether it outlives its process. */
  readonly durable: boolean;
  /** Every command or subscription that has a row, in any namespace. */
  commands(): Promise<string[]>;
  /** Rows in the order of their keys. */
  page(scope: RowScope, afterKey: string, limit: number): Promise<RowSummary[]>;
  find(scope: RowScope, keys: readonly string[]): Promise<RowSummary[]>;
  /** Rows marked between two times, in the order of time and key. From 0 to 0 are those that are not marked. */
  marked(
    scope: RowScope,
    after: Pick<RowSummary, "endedAt" | "key">,
    upTo: number,
    limit: number,
  ): Promise<RowSummary[]>;
  mark(command: string, keys: readonly string[], mark: EndMark): Promise<void>;
  remove(command: string, keys: readonly string[]): Promise<void>;
  horizon(namespace: string): Promise<Horizon>;
  raiseHorizon(namespace: string, horizon: Horizon): Promise<void>;
  /** Keeps how far these logs have come, on their owners' word. */
  keepWatermarks(namespace: string, positions: readonly LogPosition[]): Promise<void>;
  watermarks(namespace: string): Promise<LogPosition[]>;
  /** The newest position of each log under this namespace's name, among rows, pruned rows and watermarks. A caller may have read those already. */
  positions(namespace: string, watermarks?: readonly LogPosition[]): Promise<LogPosition[]>;
  /** Commits a random token, and takes it away again after the work. Whoever finds it meanwhile shares this database. */
  withProbe<T>(work: (token: string) => Promise<T>): Promise<T>;
  hasProbe(token: string): Promise<boolean>;
}
