import { nothingOutgoing } from "../../choreography/outgoing.js";
import { eventsFormat, eventTables, SqlEvents } from "../../choreography/stores/sql.js";
import { SkaldError } from "../../core/errors.js";
import type { LogPosition } from "../../core/protocol.js";
import { andThen, type MaybePromise } from "../../runtime/maybe-promise.js";
import { laterOf } from "../barrier/position.js";
import { behindHorizon, type Row, type RowState } from "../barrier/row.js";
import { barrierFormat, barrierSql, barrierTables, barrierUpgrades, formatSql } from "./barrier-sql.js";
import type { Columns, Connection, Driver } from "./driver.js";
import { positionIn, positionParameters, SqlLedger } from "./sql-ledger.js";
import type { Rows, Session, Store } from "./store.js";

export function sqlStore<Tx>(driver: Driver<Tx>): Store<Tx> {
  const rows = new SqlRows(driver);
  const openEvents = untilDone(async () => {
    await rows.open();
    await ensureTables(driver, "events", eventsFormat, eventTables);
  });
  const events = new SqlEvents(driver, openEvents);
  const ledger = new SqlLedger(driver, rows.open);
  return { rows, ledger, events, transaction: async (work) => driver.transaction(({ tx }) => work(tx)) };
}

/** Callers share one attempt at a time, and once one has succeeded they get no promise. */
function untilDone(work: () => Promise<void>): () => MaybePromise<void> {
  let done = false;
  let attempt: Promise<void> | undefined;
  return () => {
    if (done) return;
    attempt ??= work()
      .then(() => {
        done = true;
      })
      .finally(() => {
        attempt = undefined;
      });
    return attempt;
  };
}

/** Makes or upgrades a group of tables once, however many replicas try at the same moment. */
export async function ensureTables<Tx>(
  driver: Driver<Tx>,
  name: string,
  format: number,
  statements: readonly string[],
  upgrades: Readonly<Record<number, readonly string[]>> = {},
): Promise<void> {
  await driver.transaction(async (connection) => {
    await driver.lockFormats(connection);
    const [found] = await connection.all(formatSql.find, name);
    if (!found) {
      for (const statement of statements) await connection.run(statement);
      await connection.run(formatSql.record, name, format);
    } else if (Number(found.version) !== format) {
      const upgrade = upgrades[Number(found.version)];
      if (!upgrade) {
        const problem = `this database's ${name} has format ${found.version}, and this Skald knows only format ${format}`;
        throw new SkaldError("invalid", problem);
      }
      for (const statement of upgrade) await connection.run(statement);
      await connection.run(formatSql.raise, format, name);
    }
  });
}

class SqlRows<Tx> implements Rows<Tx> {
  readonly #driver: Driver<Tx>;
  readonly open: () => MaybePromise<void>;

  constructor(driver: Driver<Tx>) {
    this.#driver = driver;
    this.open = untilDone(() => ensureTables(driver, "barrier", barrierFormat, barrierTables, barrierUpgrades));
  }

  change(claim: Row, decide: (row: Row, session: Session<Tx>) => MaybePromise<Row>): MaybePromise<Row> {
    return this.#transaction((connection) =>
      andThen(this.#lock(connection, claim), (found) => {
        let row = found;
        const session: Session<Tx> = {
          context: { tx: connection.tx, ...nothingOutgoing },
          reclaim() {
            row = { ...found, state: "claimed" };
            return update(connection, found, row, found.position);
          },
          savepoint: () => connection.run(barrierSql.savepoint),
          rollBack: () => connection.run(barrierSql.rollBack),
        };
        return andThen(decide(found, session), (next) =>
          next === row ? row : update(connection, row, next, laterOf(found.position, claim.position)),
        );
      }),
    );
  }

  deleteEnded(command: string, namespace: string, before: number, limit: number): MaybePromise<number> {
    return this.#transaction(({ run }) => run(barrierSql.deleteEnded, command, namespace, before, limit));
  }

  #transaction<T>(work: (connection: Connection<Tx>) => MaybePromise<T>): MaybePromise<T> {
    return andThen(this.open(), () => this.#driver.transaction(work));
  }

  #lock({ run, all }: Connection<Tx>, claim: Row): MaybePromise<Row> {
    const { command, key, namespace, saga, id, step, input, startedAt } = claim;
    const position = positionParameters(claim.position);
    const values = [command, key, namespace, saga, id, step, JSON.stringify(input), startedAt, ...position];
    const insert = run(barrierSql.claim, ...values, namespace, ...position);
    return andThen(insert, (inserted) => {
      if (inserted) return claim;
      return andThen(all(barrierSql.find + this.#driver.forUpdate, command, key), ([found]) => readRow(claim, found));
    });
  }
}

function update<Tx>({ run }: Connection<Tx>, from: Row, to: Row, position: LogPosition | undefined): MaybePromise<Row> {
  const reply = to.reply ? JSON.stringify(to.reply) : null;
  const changing = run(
    barrierSql.update,
    to.state,
    reply,
    to.undoStartedAt ?? null,
    ...positionParameters(position),
    to.command,
    to.key,
    from.state,
  );
  return andThen(changing, (changed) => {
    if (!changed) throw new Error("the handler ended the barrier's transaction; it must not COMMIT or ROLLBACK");
    return to;
  });
}

function readRow({ command, key }: Row, found: Columns | undefined): Row {
  if (!found) throw behindHorizon();
  if (found.state === "claimed") {
    throw new Error("an earlier attempt's handler ran COMMIT by itself, so its effect is unknown");
  }
  return {
    command,
    key,
    namespace: found.namespace as string,
    saga: found.saga as string,
    id: found.saga_id as string,
    step: found.step as string,
    state: found.state as RowState,
    input: JSON.parse(found.input as string),
    reply: found.reply === null ? undefined : JSON.parse(found.reply as string),
    startedAt: Number(found.started_at),
    undoStartedAt: found.undo_started_at === null ? undefined : Number(found.undo_started_at),
    position: positionIn(found),
  };
}
