import { randomUUID } from "node:crypto";
import { isBefore, newestOf } from "../../core/log-position.js";
import type { LogPosition } from "../../core/protocol.js";
import type { Row } from "../barrier/row.js";
import { emptied } from "../barrier/spent.js";
import type { EndMark, Horizon, Ledger, RowScope, RowSummary } from "./ledger.js";
import type { Shelves } from "./memory-shelf.js";

type Place = Pick<RowSummary, "endedAt" | "key">;

export class MemoryLedger implements Ledger {
  readonly durable = false;
  readonly #shelves: Shelves;
  readonly #watermarks = new Map<string, LogPosition[]>();
  readonly #horizons = new Map<string, Horizon>();
  readonly #newest = new Map<string, Map<number, LogPosition[]>>();
  readonly #probes = new Set<string>();

  constructor(shelves: Shelves) {
    this.#shelves = shelves;
  }

  async commands(): Promise<string[]> {
    return [...this.#shelves.byCommand.keys()];
  }

  async page(scope: RowScope, afterKey: string, limit: number): Promise<RowSummary[]> {
    return this.#first(scope, { endedAt: 0, key: afterKey }, 0, limit, () => 0);
  }

  async find({ command, namespace }: RowScope, keys: readonly string[]): Promise<RowSummary[]> {
    const shelf = this.#shelves.of(command);
    const rows = keys.flatMap((key) => shelf.get(key) ?? []);
    return rows.filter((row) => row.namespace === namespace).map((row) => this.#summaryOf(row));
  }

  async marked(scope: RowScope, after: Place, upTo: number, limit: number): Promise<RowSummary[]> {
    const { endedAt } = this.#shelves.of(scope.command);
    return this.#first(scope, after, upTo, limit, (key) => endedAt.get(key) ?? 0);
  }

  async mark(command: string, keys: readonly string[], { endedAt, position, empty }: EndMark): Promise<void> {
    const shelf = this.#shelves.of(command);
    for (const row of keys.flatMap((key) => shelf.get(key) ?? [])) {
      shelf.endedAt.set(row.key, endedAt);
      const moved = { ...(empty ? emptied(row) : row), position: position ?? row.position };
      (shelf.young.has(row.key) ? shelf.young : shelf.old).set(row.key, moved);
      this.witness(moved);
    }
  }

  async remove(command: string, keys: readonly string[]): Promise<void> {
    for (const key of keys) this.#shelves.of(command).delete(key);
  }

  async horizon(namespace: string): Promise<Horizon> {
    const { positions = [], endedAt = 0 } = this.#horizons.get(namespace) ?? {};
    return { positions, endedAt: Math.max(endedAt, this.#shelves.wholeSince) };
  }

  async raiseHorizon(namespace: string, raised: Horizon): Promise<void> {
    const { positions = [], endedAt = 0 } = this.#horizons.get(namespace) ?? {};
    this.#horizons.set(namespace, {
      positions: newestOf([...positions, ...raised.positions]),
      endedAt: Math.max(endedAt, raised.endedAt),
    });
  }

  isBehindHorizon({ namespace, position }: Row): boolean {
    return !!position && !!this.#horizons.get(namespace)?.positions.some((pruned) => isBefore(position, pruned));
  }

  async keepWatermarks(namespace: string, positions: readonly LogPosition[]): Promise<void> {
    this.#watermarks.set(namespace, newestOf([...(this.#watermarks.get(namespace) ?? []), ...positions]));
  }

  async watermarks(namespace: string): Promise<LogPosition[]> {
    return this.#watermarks.get(namespace) ?? [];
  }

  async positions(namespace: string, watermarks?: readonly LogPosition[]): Promise<LogPosition[]> {
    const seen = [...(this.#newest.get(namespace)?.values() ?? [])].flat();
    return newestOf([
      ...seen,
      ...(await this.horizon(namespace)).positions,
      ...(watermarks ?? (await this.watermarks(namespace))),
    ]);
  }

  /** Told of each row that is stored, so that a survey need not read them all. */
  witness({ namespace, position }: Row): void {
    if (!position) return;
    const { namespaceId, partition } = position;
    if (!this.#newest.has(namespace)) this.#newest.set(namespace, new Map());
    const byPartition = this.#newest.get(namespace) as Map<number, LogPosition[]>;
    const seen = byPartition.get(partition) ?? [];
    const index = seen.findIndex((each) => each.namespaceId === namespaceId);
    if (index < 0) byPartition.set(partition, [...seen, position]);
    else if (isBefore(seen[index] as LogPosition, position)) seen[index] = position;
  }

  async withProbe<T>(work: (token: string) => Promise<T>): Promise<T> {
    const token = randomUUID();
    this.#probes.add(token);
    return work(token).finally(() => this.#probes.delete(token));
  }

  async hasProbe(token: string): Promise<boolean> {
    return this.#probes.has(token);
  }

  /** The first rows after a place, by time and key. Only a page is ever sorted, since the rows are in no order. */
  #first(scope: RowScope, after: Place, upTo: number, limit: number, timeOf: (key: string) => number): RowSummary[] {
    let best: (Place & { row: Row })[] = [];
    let worst: Place | undefined;
    const cut = (): void => {
      best = best.sort(comparePlaces).slice(0, limit);
      worst = best.at(-1);
    };
    for (const row of this.#shelves.of(scope.command).rows()) {
      const place = { endedAt: timeOf(row.key), key: row.key, row };
      if (row.namespace !== scope.namespace || place.endedAt > upTo || comparePlaces(place, after) <= 0) continue;
      if ((!worst || comparePlaces(place, worst) < 0) && best.push(place) > 2 * limit) cut();
    }
    cut();
    return best.map(({ row }) => this.#summaryOf(row));
  }

  #summaryOf({ command, key, saga, id, step, state, startedAt, undoStartedAt, position }: Row): RowSummary {
    const endedAt = this.#shelves.of(command).endedAt.get(key) ?? 0;
    return { command, key, saga, id, step, state, startedAt, undoStartedAt, position, endedAt };
  }
}

function comparePlaces(a: Place, b: Place): number {
  return a.endedAt - b.endedAt || (a.key < b.key ? -1 : a.key > b.key ? 1 : 0);
}
