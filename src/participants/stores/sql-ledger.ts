import { randomUUID } from "node:crypto";
import { newestOf } from "../../core/log-position.js";
import type { LogPosition } from "../../core/protocol.js";
import { andThen, type MaybePromise } from "../../runtime/maybe-promise.js";
import type { RowState } from "../barrier/row.js";
import { barrierSql } from "./barrier-sql.js";
import type { Columns, Driver, Parameter } from "./driver.js";
import type { EndMark, Horizon, Ledger, RowScope, RowSummary } from "./ledger.js";

/** A probe lasts seconds, so an older one was left by a crash. */
const probeLifetimeMs = 86_400_000;

export class SqlLedger<Tx> implements Ledger {
  readonly durable = true;
  readonly #driver: Driver<Tx>;
  readonly #open: () => MaybePromise<void>;

  constructor(driver: Driver<Tx>, open: () => MaybePromise<void>) {
    this.#driver = driver;
    this.#open = open;
  }

  /** One step along the index for each. */
  async commands(): Promise<string[]> {
    const commands: string[] = [];
    for (;;) {
      const [next] = await this.#all(barrierSql.nextCommand, commands.at(-1) ?? "");
      if (!next) return commands;
      commands.push(next.command as string);
    }
  }

  async page({ command, namespace }: RowScope, afterKey: string, limit: number): Promise<RowSummary[]> {
    return (await this.#all(barrierSql.page, command, afterKey, namespace, limit)).map(summaryIn);
  }

  async find({ command, namespace }: RowScope, keys: readonly string[]): Promise<RowSummary[]> {
    const found = await this.#all(barrierSql.findMany(keys.length), command, ...keys);
    return found.filter((columns) => columns.namespace === namespace).map(summaryIn);
  }

  async marked(
    { command, namespace }: RowScope,
    { endedAt, key }: Pick<RowSummary, "endedAt" | "key">,
    upTo: number,
    limit: number,
  ): Promise<RowSummary[]> {
    return (await this.#all(barrierSql.marked, command, namespace, endedAt, key, upTo, limit)).map(summaryIn);
  }

  mark(command: string, keys: readonly string[], { endedAt, position, empty }: EndMark): Promise<void> {
    const { markEnded, markEndedIn, markEmptied, markEmptiedIn } = barrierSql;
    return position
      ? this.#run(
          (empty ? markEmptiedIn : markEndedIn)(keys.length),
          endedAt,
          ...positionParameters(position),
          command,
          ...keys,
        )
      : this.#run((empty ? markEmptied : markEnded)(keys.length), endedAt, command, ...keys);
  }

  remove(command: string, keys: readonly string[]): Promise<void> {
    return this.#run(barrierSql.remove(keys.length), command, ...keys);
  }

  async horizon(namespace: string): Promise<Horizon> {
    const found = await this.#all(barrierSql.findHorizon, namespace);
    return {
      positions: newestOf(found.map(positionIn)),
      endedAt: Math.max(0, ...found.map(({ ended_at }) => Number(ended_at))),
    };
  }

  async raiseHorizon(namespace: string, { positions, endedAt }: Horizon): Promise<void> {
    for (const position of positions) {
      await this.#run(barrierSql.raiseHorizon(1), namespace, ...positionParameters(position), endedAt);
      await this.#run(barrierSql.dateHorizon, endedAt, namespace, position.namespaceId, position.partition, endedAt);
    }
  }

  async keepWatermarks(namespace: string, positions: readonly LogPosition[]): Promise<void> {
    // PostgreSQL refuses a statement that names one row twice.
    const rows = newestOf(positions).map((position) => [watermarksOf(namespace), ...positionParameters(position), 0]);
    if (rows.length > 0) await this.#run(barrierSql.raiseHorizon(rows.length), ...rows.flat());
  }

  async watermarks(namespace: string): Promise<LogPosition[]> {
    return [...(await this.horizon(watermarksOf(namespace))).positions];
  }

  /** One step down the index for each log, since neither database skips through it by itself. */
  async positions(namespace: string, watermarks?: readonly LogPosition[]): Promise<LogPosition[]> {
    await this.#open();
    const found = await this.#driver.transaction(({ all }) => {
      const from = ([columns]: Columns[]): MaybePromise<LogPosition[]> => {
        const position = columns && positionIn(columns);
        if (!position) return [];
        const previous = all(barrierSql.previousPosition, namespace, position.namespaceId, position.partition);
        return andThen(andThen(previous, from), (others) => [position, ...others]);
      };
      return andThen(all(barrierSql.lastPosition, namespace), from);
    });
    // The horizon is read last, because it is raised before a row is deleted.
    return newestOf([
      ...found,
      ...(await this.horizon(namespace)).positions,
      ...(watermarks ?? (await this.watermarks(namespace))),
    ]);
  }

  async withProbe<T>(work: (token: string) => Promise<T>): Promise<T> {
    const token = randomUUID();
    await this.#run(barrierSql.addProbe, token, Date.now());
    try {
      return await work(token);
    } finally {
      await this.#run(barrierSql.removeProbe, token, Date.now() - probeLifetimeMs);
    }
  }

  async hasProbe(token: string): Promise<boolean> {
    return (await this.#all(barrierSql.findProbe, token)).length > 0;
  }

  async #all(sql: string, ...parameters: Parameter[]): Promise<Columns[]> {
    return andThen(this.#open(), () => this.#driver.transaction(({ all }) => all(sql, ...parameters)));
  }

  async #run(sql: string, ...parameters: Parameter[]): Promise<void> {
    await andThen(this.#open(), () => this.#driver.transaction(({ run }) => run(sql, ...parameters)));
  }
}

/** Watermarks are rows of the horizon's table, under a name that no namespace can have. */
function watermarksOf(namespace: string): string {
  return `${namespace} watermarks`;
}

const noPosition: readonly Parameter[] = [null, null, null, null];

export function positionParameters(position: LogPosition | undefined): readonly Parameter[] {
  return position ? [position.namespaceId, position.partition, position.epoch, position.seq] : noPosition;
}

export function positionIn({ namespace_id, log_partition, log_epoch, log_seq }: Columns): LogPosition | undefined {
  if (namespace_id === null) return undefined;
  return {
    namespaceId: namespace_id as string,
    partition: Number(log_partition),
    epoch: Number(log_epoch),
    seq: Number(log_seq),
  };
}

function summaryIn(columns: Columns): RowSummary {
  return {
    command: columns.command as string,
    key: columns.key as string,
    saga: columns.saga as string,
    id: columns.saga_id as string,
    step: columns.step as string,
    state: columns.state as RowState,
    startedAt: Number(columns.started_at),
    undoStartedAt: columns.undo_started_at === null ? undefined : Number(columns.undo_started_at),
    position: positionIn(columns),
    endedAt: Number(columns.ended_at),
  };
}
