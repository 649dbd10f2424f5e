import { type Backlog, type OutboxRow, startPrefix } from "./outbox-row.js";
import type { EventTables, Mark } from "./tables.js";
import { MemoryWitness } from "./witness-memory.js";

export class MemoryEvents implements EventTables<undefined> {
  readonly witness = new MemoryWitness({
    isHandled: (command, key) => this.#endedAtOf(command).has(key),
    add: (row) => this.add(undefined, row),
    remove: (id) => this.#outbox.delete(id),
  });
  readonly #outbox = new Map<string, { row: OutboxRow; dueAt: number }>();
  readonly #marks = new Map<string, number>();
  readonly #endedAtOf: (command: string) => Map<string, number>;

  constructor(endedAtOf: (command: string) => Map<string, number>) {
    this.#endedAtOf = endedAtOf;
  }

  open(): void {}

  admit(): void {}

  guardOf(): undefined {}

  holdsMore(_: undefined, __: string, count: number): boolean {
    return this.#outbox.size > count;
  }

  add(_: undefined, row: OutboxRow): void {
    this.#outbox.set(row.id, { row, dueAt: 0 });
  }

  async backlog(): Promise<Backlog[]> {
    const groups = new Map<string, Backlog>();
    for (const { row } of this.#outbox.values()) {
      const { source, namespace, kind, createdAt } = row;
      const key = `${source} ${namespace} ${kind}`;
      const { count = 0, oldestAt = createdAt } = groups.get(key) ?? {};
      groups.set(key, { source, namespace, kind, count: count + 1, oldestAt });
    }
    return [...groups.values()];
  }

  async holdsStart(saga: string, id: string, namespace: string): Promise<boolean> {
    const prefix = startPrefix(saga, id);
    return [...this.#outbox.values()].some(
      ({ row }) => row.id.startsWith(prefix) && [namespace, ""].includes(row.namespace),
    );
  }

  async lease(
    { source, namespace, kind }: Pick<OutboxRow, "source" | "namespace" | "kind">,
    now: number,
    forMs: number,
    limit: number,
  ): Promise<OutboxRow[]> {
    const due = [...this.#outbox.values()]
      .filter(({ row }) => row.source === source && row.kind === kind && [namespace, ""].includes(row.namespace))
      .filter(({ dueAt }) => dueAt <= now || dueAt > now + 2 * forMs)
      .sort((a, b) => a.dueAt - b.dueAt)
      .slice(0, limit);
    for (const entry of due) entry.dueAt = now + forMs;
    return due.map(({ row }) => row);
  }

  async remove(ids: readonly string[]): Promise<void> {
    for (const id of ids) this.#outbox.delete(id);
  }

  markHandled(_: undefined, command: string, key: string, at: number): void {
    this.#endedAtOf(command).set(key, at);
  }

  readMark(_: undefined, { command, namespace, name }: Mark): number | undefined {
    return this.#marks.get(`${command} ${namespace} ${name}`);
  }

  async raiseHorizon(command: string, namespace: string, before: number): Promise<number> {
    const mark = { command, namespace, name: "horizon" } as const;
    let newest = 0;
    for (const at of this.#endedAtOf(command).values()) if (at <= before) newest = Math.max(newest, at);
    this.#marks.set(`${command} ${namespace} horizon`, Math.max(newest, this.readMark(undefined, mark) ?? 0));
    return newest;
  }
}
