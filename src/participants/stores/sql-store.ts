import { nothingOutgoing } from "../../choreography/outgoing.js";
import { SqlEvents } from "../../choreography/stores/sql.js";
import { fromStoredText, toStoredText } from "../../core/json-form.js";
import type { LogPosition } from "../../core/protocol.js";
import { describeThrown } from "../../core/thrown.js";
import { andThen, type MaybePromise } from "../../runtime/maybe-promise.js";
import { laterOf } from "../barrier/position.js";
import { behindHorizon, type Row, type RowState } from "../barrier/row.js";
import { barrierSql } from "./barrier-sql.js";
import type { Columns, Connection, Driver, Work } from "./driver.js";
import { positionIn, positionParameters, SqlLedger } from "./sql-ledger.js";
import { type Rows, type Session, type Store, wrappedWork } from "./store.js";
import { ensureTables, tableGroups, untilDone } from "./tables.js";

export function sqlStore<Tx>(driver: Driver<Tx>): Store<Tx> {
  const rows = new SqlRows(driver);
  const openEvents = untilDone(async () => {
    await rows.open();
    await ensureTables(driver, tableGroups.events);
    await ensureTables(driver, tableGroups.witness);
  });
  const events = new SqlEvents(driver, openEvents);
  const ledger = new SqlLedger(driver, rows.open);
  const transaction: Store<Tx>["transaction"] = async (work) =>
    driver.transaction(({ tx, guard }) => guard.call(String(wrappedWork.get(work) ?? work), () => work(tx), warn));
  return { rows, ledger, events, transaction };
}

/** No payload is known here that could be masked, so a wrapper is left out: Drizzle's quotes every parameter. */
function warn(thrown: unknown): void {
  const error = (thrown as Error | undefined)?.cause ?? thrown;
  process.emitWarning(`work that a transaction left running has failed: ${describeThrown(error, [])}`);
}

class SqlRows<Tx> implements Rows<Tx> {
  readonly #driver: Driver<Tx>;
  readonly open: () => MaybePromise<void>;

  constructor(driver: Driver<Tx>) {
    this.#driver = driver;
    this.open = untilDone(() => ensureTables(driver, tableGroups.barrier));
  }

  change(claim: Row, decide: (row: Row, session: Session<Tx>) => MaybePromise<Row>): MaybePromise<Row> {
    return this.#transaction((connection) =>
      andThen(this.#lock(connection, claim), (found) => {
        let row = found;
        const session: Session<Tx> = {
          context: { tx: connection.tx, ...nothingOutgoing },
          guard: connection.guard,
          reclaim() {
            row = { ...found, state: "claimed" };
            return update(connection, found, row, found.position);
          },
          savepoint: () => connection.run(barrierSql.savepoint),
          rollBack() {
            connection.guard.discard();
            return connection.run(barrierSql.rollBack);
          },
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

  #transaction<T>(work: Work<Tx, T>): MaybePromise<T> {
    return andThen(this.open(), () => this.#driver.transaction(work));
  }

  #lock({ run, all }: Connection<Tx>, claim: Row): MaybePromise<Row> {
    const { command, key, namespace, saga, id, step, input, startedAt } = claim;
    const position = positionParameters(claim.position);
    const values = [
      command,
      key,
      namespace,
      saga,
      id,
      step,
      input === undefined ? "" : toStoredText(input),
      startedAt,
      ...position,
    ];
    const insert = run(barrierSql.claim, ...values, namespace, ...position);
    return andThen(insert, (inserted) => {
      if (inserted) return claim;
      return andThen(all(barrierSql.find + this.#driver.forUpdate, command, key), ([found]) => readRow(claim, found));
    });
  }
}

function update<Tx>({ run }: Connection<Tx>, from: Row, to: Row, position: LogPosition | undefined): MaybePromise<Row> {
  const reply = to.reply ? toStoredText(to.reply) : null;
  const changing = run(
    to.input === undefined ? barrierSql.updateWithoutInput : barrierSql.update,
    to.state,
    reply,
    to.seen ? toStoredText(to.seen) : null,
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
    input: found.input === "" ? undefined : fromStoredText(found.input as string),
    reply: found.reply === null ? undefined : fromStoredText(found.reply as string),
    seen: found.seen === null ? undefined : fromStoredText<Row["seen"]>(found.seen as string),
    startedAt: Number(found.started_at),
    undoStartedAt: found.undo_started_at === null ? undefined : Number(found.undo_started_at),
    position: positionIn(found),
  };
}
