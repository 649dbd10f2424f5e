// A saga that a person has resolved no longer listens for replies, so news of a late outside effect goes through the
// outbox: it is committed with the row, and repeated until an engine has compared it with the journal.
import { digest } from "../../choreography/event-type.js";
import type { EventTables } from "../../choreography/stores/tables.js";
import { toStoredText } from "../../core/json-form.js";
import type { MaybePromise } from "../../runtime/maybe-promise.js";
import type { Row } from "./row.js";

/** Nobody resolves a step sooner than this after its first attempt, so quick calls cost no report. */
const lateAfterMs = 500;

export class EffectReports {
  readonly #participant: string;
  readonly #tables: EventTables<unknown>;

  constructor(participant: string, tables: EventTables<unknown>) {
    this.#participant = participant;
    this.#tables = tables;
  }

  open(): MaybePromise<void> {
    return this.#tables.open();
  }

  /** The provider has carried out a call whose row says that it never would. */
  ruledOut(tx: unknown, row: Row): MaybePromise<unknown> {
    return this.#add(tx, row, "late", { late: { state: row.state } });
  }

  /** `row` has just got its verdict, or has just been undone. One without a position did not come from an engine. */
  changed(tx: unknown, row: Row, now: number): MaybePromise<unknown> {
    if (!row.position || row.state === "fenced") return;
    const undone = row.state === "undone";
    if (Math.abs(now - ((undone && row.undoStartedAt) || row.startedAt)) < lateAfterMs) return;
    return this.#add(tx, row, row.state, undone ? { undone } : { reply: row.reply });
  }

  #add(
    tx: unknown,
    { command, key, namespace, saga, id, step }: Row,
    what: string,
    news: object,
  ): MaybePromise<unknown> {
    const body = toStoredText({ id, key, step, ...news });
    const head = { id: digest(command, key, what), source: this.#participant, namespace, name: saga };
    return this.#tables.add(tx, { ...head, kind: "verdict", body, createdAt: Date.now() });
  }
}
