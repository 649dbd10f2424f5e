import { nothingOutgoing } from "../../choreography/outgoing.js";
import { eventsFormat, eventTables, SqlEvents } from "../../choreography/stores/sql.js";
import { SkaldError } from "../../core/errors.js";
import { andThen, type MaybePromise } from "../../runtime/maybe-promise.js";
import type { Row, RowState } from "../barrier/row.js";
import { barrierFormat, barrierSql, barrierTables, formatSql } from "./barrier-sql.js";
import type { Columns, Connection, Driver } from "./driver.js";
import type { RowRef, Rows, Session, Store } from "./store.js";

export function sqlStore<Tx>(driver: Driver<Tx>): Store<Tx> {
  const rows = new SqlRows(driver);
  const openEvents = untilDone(async () => {
    await rows.open();
    await ensureTables(driver, "events", eventsFormat, eventTables);
  });
  const events = new SqlEvents(driver, openEvents);
  return { rows, events, transaction: async (work) => driver.transaction(({ tx }) => work(tx)) };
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

/** Makes a group of tables once, however many replicas try at the same moment. */
export async function ensureTables<Tx>(
  driver: Driver<Tx>,
  name: string,
  format: number,
  statements: readonly string[],
): Promise<void> {
  await driver.transaction(async (connection) => {
    await driver.lockFormats(connection);
    const [found] = await connection.all(formatSql.find, name);
    if (!found) {
      for (const statement of statements) await connection.run(statement);
      await connection.run(formatSql.record, name, format);
    } else if (Number(found.version) !== format) {
      const problem = `this database's ${name} has format ${found.version}, and this Skald knows only format ${format}`;
      throw new SkaldError("invalid", problem);
    }
  });
}

class SqlRows<Tx> implements Rows<Tx> {
  readonly #driver: Driver<Tx>;
  readonly open: () => MaybePromise<void>;

  constructor(driver: Driver<Tx>) {
    this.#driver = driver;
    this.open = untilDone(() => ensureTables(driver, "barrier", barrierFormat, barrierTables));
  }

  change(claim: Row, decide: (row: Row, session: Session<Tx>) => MaybePromise<Row>): MaybePromise<Row> {
    return this.#transaction((connection) =>
      andThen(this.#lock(connection, claim), (found) => {
        let row = found;
        const session: Session<Tx> = {
          context: { tx: connection.tx, ...nothingOutgoing },
          reclaim() {
            row = { ...found, state: "claimed" };
            return update(connection, found, row);
          },
          savepoint: () => connection.run(barrierSql.savepoint),
          rollBack: () => connection.run(barrierSql.rollBack),
        };
        return andThen(decide(found, session), (next) => (next === row ? row : update(connection, row, next)));
      }),
    );
  }

  async *unended(command: string, namespace: string, pageSize: number): AsyncIterable<RowRef[]> {
    for (let after = ""; ; ) {
      const found = await this.#transaction(({ all }) => all(barrierSql.unended, command, namespace, after, pageSize));
      const page = found.map(({ key, saga, saga_id }) => ({ key, saga, id: saga_id }) as RowRef);
      if (page.length > 0) yield page;
      if (page.length < pageSize) return;
      after = (page.at(-1) as RowRef).key;
    }
  }

  markEnded(command: string, keys: readonly string[], at: number): MaybePromise<unknown> {
    return this.#transaction(({ run }) => run(barrierSql.markEnded(keys.length), at, command, ...keys));
  }

  deleteEnded(command: string, namespace: string, before: number, limit: number): MaybePromise<number> {
    return this.#transaction(({ run }) => run(barrierSql.deleteEnded, command, namespace, before, limit));
  }

  #transaction<T>(work: (connection: Connection<Tx>) => MaybePromise<T>): MaybePromise<T> {
    return andThen(this.open(), () => this.#driver.transaction(work));
  }

  #lock({ run, all }: Connection<Tx>, claim: Row): MaybePromise<Row> {
    const { command, key, namespace, saga, id, step, input, startedAt } = claim;
    const insert = run(barrierSql.claim, command, key, namespace, saga, id, step, JSON.stringify(input), startedAt);
    return andThen(insert, (inserted) => {
      if (inserted) return claim;
      return andThen(all(barrierSql.find + this.#driver.forUpdate, command, key), ([found]) => readRow(claim, found));
    });
  }
}

function update<Tx>({ run }: Connection<Tx>, from: Row, to: Row): MaybePromise<Row> {
  const reply = to.reply ? JSON.stringify(to.reply) : null;
  const changing = run(barrierSql.update, to.state, reply, to.undoStartedAt ?? null, to.command, to.key, from.state);
  return andThen(changing, (changed) => {
    if (!changed) throw new Error("the handler ended the barrier's transaction; it must not COMMIT or ROLLBACK");
    return to;
  });
}

function readRow({ command, key }: Row, found: Columns | undefined): Row {
  if (!found) throw new Error("the barrier's row was pruned while it was being read");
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
  };
}
