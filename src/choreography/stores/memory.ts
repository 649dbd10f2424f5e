import type { EventTables, Mark, OutboxRow } from "./tables.js";

export class MemoryEvents implements EventTables<undefined> {
  readonly #outbox = new Map<string, { row: OutboxRow; dueAt: number }>();
  readonly #marks = new Map<string, number>();
  readonly #endedAtOf: (command: string) => Map<string, number>;

  constructor(endedAtOf: (command: string) => Map<string, number>) {
    this.#endedAtOf = endedAtOf;
  }

  open(): void {}

  async admit(): Promise<void> {}

  holdsMore(_: undefined, __: string, count: number): boolean {
    return this.#outbox.size > count;
  }

  add(_: undefined, row: OutboxRow): void {
    this.#outbox.set(row.id, { row, dueAt: 0 });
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

  setMark(_: undefined, { command, namespace, name }: Mark, value: number): void {
    this.#marks.set(`${command} ${namespace} ${name}`, value);
  }

  async raiseHorizon(command: string, namespace: string, before: number): Promise<number> {
    const mark = { command, namespace, name: "horizon" } as const;
    let newest = 0;
    for (const at of this.#endedAtOf(command).values()) if (at <= before) newest = Math.max(newest, at);
    this.setMark(undefined, mark, Math.max(newest, this.readMark(undefined, mark) ?? 0));
    return newest;
  }
}
