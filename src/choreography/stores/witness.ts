// What a participant's own database remembers of the broker, so that a loss there is noticed and, where it can be, healed.
import type { OutboxRow, Scope } from "./outbox-row.js";

/**
 * - `position`: how far one subscription has verified its stream.
 * - `failure`: an event that is being retried, is a dead letter, or was discarded.
 * - `action`: what an operator did to a letter.
 * - `database`: a random id, which tells this database from another.
 */
export type NoteKind = "position" | "failure" | "action" | "database";

export interface NoteScope extends Scope {
  readonly kind: NoteKind;
}

export interface StoredNote {
  readonly id: string;
  /** Rises with each change. */
  readonly revision: number;
  /** JSON. */
  readonly value: string;
}

/** An event that the broker has acknowledged, kept until every subscriber has verified its place in the stream. */
export interface SentCopy extends Pick<OutboxRow, "id" | "name" | "body"> {
  readonly seq: number;
  readonly sentAt: number;
}

export interface WitnessTables {
  findNotes(scope: NoteScope, ids: readonly string[]): Promise<StoredNote[]>;
  /** In the order of their ids. */
  notesAfter(scope: NoteScope, id: string, limit: number): Promise<StoredNote[]>;
  putNote(scope: NoteScope, id: string, value: string): Promise<void>;
  /** Writes only if the note still has this revision, or with 0 if there is none. Returns whether it wrote. */
  swapNote(scope: NoteScope, id: string, revision: number, value: string): Promise<boolean>;
  dropNote(scope: NoteScope, id: string): Promise<void>;
  /** Those of these keys whose events have had their effect. */
  handledAmong(command: string, keys: readonly string[]): Promise<string[]>;
  /** Takes events out of the outbox and keeps their copies, in one transaction. */
  keepCopies(scope: Scope, copies: readonly SentCopy[]): Promise<void>;
  /** The copies whose sequence is at most `upTo` or more than `above`, lowest first. */
  copiesOutside(scope: Scope, upTo: number, above: number, limit: number): Promise<SentCopy[]>;
  /** Drops copies, and in the same transaction puts those of `again` back into the outbox. */
  dropCopies(copies: readonly SentCopy[], again: readonly OutboxRow[]): Promise<void>;
}
