import type { Scope } from "../stores/outbox-row.js";
import type { NoteKind, NoteScope, StoredNote, WitnessTables } from "../stores/witness.js";

export interface Note<T> extends Omit<StoredNote, "value"> {
  readonly value: T;
}

/** One kind of a participant's notes, as values. */
export class Notes<T> {
  readonly #tables: WitnessTables;
  readonly #scope: NoteScope;

  constructor(tables: WitnessTables, { source, namespace }: Scope, kind: NoteKind) {
    this.#tables = tables;
    this.#scope = { source, namespace, kind };
  }

  async find(id: string): Promise<Note<T> | undefined> {
    return (await this.#tables.findNotes(this.#scope, [id])).map(parsed<T>)[0];
  }

  /** Those of these ids that have a note. */
  async among(ids: readonly string[]): Promise<string[]> {
    return (await this.#tables.findNotes(this.#scope, ids)).map(({ id }) => id);
  }

  async after(id: string, limit: number): Promise<Note<T>[]> {
    return (await this.#tables.notesAfter(this.#scope, id, limit)).map(parsed<T>);
  }

  put(id: string, value: T): Promise<void> {
    return this.#tables.putNote(this.#scope, id, JSON.stringify(value));
  }

  /** Returns the new note, or nothing if another replica has changed it first. Revision 0 stands for no note. */
  async swap({ id, revision }: Omit<StoredNote, "value">, value: T): Promise<Note<T> | undefined> {
    const swapped = await this.#tables.swapNote(this.#scope, id, revision, JSON.stringify(value));
    return swapped ? { id, revision: revision + 1, value } : undefined;
  }

  drop(id: string): Promise<void> {
    return this.#tables.dropNote(this.#scope, id);
  }
}

function parsed<T>(note: StoredNote): Note<T> {
  return { ...note, value: JSON.parse(note.value) };
}
