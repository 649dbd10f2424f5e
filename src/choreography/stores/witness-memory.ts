import type { OutboxRow, Scope } from "./outbox-row.js";
import type { NoteScope, SentCopy, StoredNote, WitnessTables } from "./witness.js";

/** The other tables of the same store. */
interface Neighbours {
  isHandled(command: string, key: string): boolean;
  add(row: OutboxRow): void;
  remove(id: string): void;
}

export class MemoryWitness implements WitnessTables {
  readonly #notes = new Map<string, Map<string, StoredNote>>();
  readonly #copies = new Map<string, SentCopy & Scope>();
  readonly #neighbours: Neighbours;

  constructor(neighbours: Neighbours) {
    this.#neighbours = neighbours;
  }

  async findNotes(scope: NoteScope, ids: readonly string[]): Promise<StoredNote[]> {
    return ids.flatMap((id) => this.#notesOf(scope).get(id) ?? []);
  }

  async notesAfter(scope: NoteScope, after: string, limit: number): Promise<StoredNote[]> {
    const ids = [...this.#notesOf(scope).keys()].filter((id) => id > after);
    return this.findNotes(scope, ids.sort().slice(0, limit));
  }

  async putNote(scope: NoteScope, id: string, value: string): Promise<void> {
    await this.swapNote(scope, id, this.#notesOf(scope).get(id)?.revision ?? 0, value);
  }

  async swapNote(scope: NoteScope, id: string, revision: number, value: string): Promise<boolean> {
    const notes = this.#notesOf(scope);
    if ((notes.get(id)?.revision ?? 0) !== revision) return false;
    notes.set(id, { id, revision: revision + 1, value });
    return true;
  }

  async dropNote(scope: NoteScope, id: string): Promise<void> {
    this.#notesOf(scope).delete(id);
  }

  async handledAmong(command: string, keys: readonly string[]): Promise<string[]> {
    return keys.filter((key) => this.#neighbours.isHandled(command, key));
  }

  async keepCopies({ source, namespace }: Scope, copies: readonly SentCopy[]): Promise<void> {
    for (const copy of copies) {
      this.#neighbours.remove(copy.id);
      this.#copies.set(copy.id, { ...copy, source, namespace });
    }
  }

  async copiesOutside({ source, namespace }: Scope, upTo: number, above: number, limit: number): Promise<SentCopy[]> {
    return [...this.#copies.values()]
      .filter((copy) => copy.source === source && copy.namespace === namespace)
      .filter(({ seq }) => seq <= upTo || seq > above)
      .sort((a, b) => a.seq - b.seq)
      .slice(0, limit);
  }

  async dropCopies(copies: readonly SentCopy[], again: readonly OutboxRow[]): Promise<void> {
    for (const { id, sentAt } of copies) if (this.#copies.get(id)?.sentAt === sentAt) this.#copies.delete(id);
    for (const row of again) this.#neighbours.add(row);
  }

  #notesOf({ source, namespace, kind }: NoteScope): Map<string, StoredNote> {
    const key = `${source} ${namespace} ${kind}`;
    const notes = this.#notes.get(key) ?? new Map<string, StoredNote>();
    this.#notes.set(key, notes);
    return notes;
  }
}
