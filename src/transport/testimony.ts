// The survey `positions`, in which engines and the participants' databases compare how far each log has come.
import type { LogPosition } from "../core/protocol.js";
import type { FromProcess } from "./survey.js";

/** What an owner tells the participants of one log. */
export interface Head {
  /** The place of its last decision, for which each database keeps a watermark. A decision that led to no command leaves no other trace. */
  readonly position?: LogPosition;
  /** Other owners' positions that the log is known to contain. A watermark must not cover up one that it may lack. */
  readonly checked: readonly LogPosition[];
  /** By command, the watermark that its database is known to have. */
  readonly issued: Readonly<Record<string, LogPosition>>;
}

export interface PositionsQuestion {
  readonly heads?: readonly Head[];
  /** It only moves watermarks on, so the rows need not be searched. */
  readonly brief?: boolean;
}

/** What one database remembers. */
export interface DatabaseReport {
  /** Those whose rows it holds, each as `<participant>.<command>`. */
  readonly commands: readonly string[];
  /** Whether it outlives its process. */
  readonly durable: boolean;
  readonly watermarks: readonly LogPosition[];
  /** Watermarks that it once had and has no more, so it has been restored or replaced. */
  readonly forgotten: readonly LogPosition[];
}

export interface Testimony extends FromProcess {
  /** The newest of each log in each of the process's databases. */
  readonly positions: readonly LogPosition[];
  /** As the question was. Then `positions` may lack any. */
  readonly brief?: boolean;
  /** Those that could be read. A participant in another language may leave this out. */
  readonly databases?: readonly DatabaseReport[];
}
