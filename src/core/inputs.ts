// Everything that can happen to a saga.

import type { CauseCode } from "./causes.js";
import type { Outline, SagaDefinition } from "./definition.js";
import type { Delay } from "./delayed-start.js";
import type { Parsing } from "./kept.js";
import type { Payload } from "./payload.js";
import type { Op, Verdict } from "./protocol.js";

/** Who asked, and why. Both are journaled. */
export interface Author {
  readonly by?: string;
  readonly reason?: string;
}

/** What a person asks of a saga. */
export interface Requested extends Author {
  /** Names this request among those to its saga. A repeat changes nothing, and gets the first one's receipt. */
  readonly requestId?: string;
}

/** An input with a payload. `admit` puts the parsed payload in its place, and notes here what that does not show. */
interface WithParsing {
  readonly parsing?: Parsing;
}

export interface Start extends WithParsing {
  readonly type: "start";
  /** Random. It makes the command keys of this run differ from those of any other under the same id. */
  readonly runId: string;
  /** As the saga's schema parsed it. */
  readonly input: Payload;
  readonly sent: Payload;
  readonly ref?: string;
  readonly trace?: string;
  readonly delay?: Delay;
}

export interface Replied extends WithParsing {
  readonly type: "replied";
  readonly key: string;
  readonly op: Op;
  readonly reply: Verdict | { readonly outcome: "pending" };
}

export interface Failed {
  readonly type: "failed";
  readonly key: string;
  readonly op: Op;
  readonly attempt: number;
  readonly message: string;
  readonly code?: CauseCode;
  /** No repeat can help, so the step is stuck at once. */
  readonly final?: boolean;
}

/** A step's time is up, or without a step the saga's own deadline. */
export interface Expired {
  readonly type: "expired";
  readonly step?: string;
  /** For a wait that has lost time in an outage: it stays open this much longer. */
  readonly extendByMs?: number;
  readonly lastError?: string;
  readonly lastCode?: CauseCode;
}

export interface Signalled extends Author, WithParsing {
  readonly type: "signal";
  readonly name: string;
  readonly signalId: string;
  readonly data?: Payload;
}

export interface Cancel extends Requested {
  readonly type: "cancel";
}

export interface Retry extends Requested {
  readonly type: "retry";
  /** Default: every stuck step. */
  readonly step?: string;
}

export interface Resolve extends Requested, WithParsing {
  readonly type: "resolve";
  /** Needed if several steps are stuck. */
  readonly step?: string;
  readonly verdict: "done" | "failed";
  /** Whether the person saw the saga being undone. Of an undo, `done` says the opposite of what it says of a run. */
  readonly undoing?: boolean;
  readonly output?: Payload;
}

/** Ends a saga whose journal is lost or unreadable, as it is. */
export interface Abandon extends Requested {
  readonly type: "abandon";
}

type Version = Pick<SagaDefinition, "version" | "fingerprint">;

/** Moves a saga to another version. It is decided under the rules of that version, so the old one need not be loaded. */
export interface Migrate extends Author {
  readonly type: "migrate";
  readonly from: Version & { readonly outline: readonly Outline[] };
  readonly to: Version;
  /** The paths of the steps whose schemas are known to be the same in both, with "" for the saga's input. */
  readonly shared: readonly string[];
  /** Refuse it as it would be refused, and otherwise do nothing. */
  readonly preview?: boolean;
}

export type Intervention = Cancel | Retry | Resolve | Abandon;

export type SagaInput =
  | Start
  | Replied
  | Failed
  | Expired
  | Signalled
  | Intervention
  | Migrate
  | { readonly type: "letterSent"; readonly letterId: string }
  /** Few enough sagas of its key are ahead of it. */
  | { readonly type: "turnCame" }
  /** The saga's actor keeps crashing. */
  | { readonly type: "crashed"; readonly message: string }
  /** Its code had to be stopped. The message is the engine's own, and `step` is absent if it is not known. */
  | { readonly type: "ranAway"; readonly message: string; readonly step?: string }
  /** Nothing has happened, but the definition may have gone or come back. */
  | { readonly type: "woke" };
