import { nothingOutgoing } from "../../choreography/outgoing.js";
import { SqlEvents } from "../../choreography/stores/sql.js";
import { laterOf } from "../../core/log-position.js";
import { checkOptions } from "../../core/options.js";
import type { LogPosition } from "../../core/protocol.js";
import { describeThrown } from "../../core/thrown.js";
import { andThen, type MaybePromise } from "../../runtime/maybe-promise.js";
import type { KeyOptions } from "../../transport/key-settings.js";
import { behindHorizon, type Row, type RowState } from "../barrier/row.js";
import { barrierSql } from "./barrier-sql.js";
import { type Columns, type Driver, endedByHandler, type Statement, type Transaction } from "./driver.js";
import { SqlCipher } from "./sql-cipher.js";
import { positionIn, positionParameters, SqlLedger } from "./sql-ledger.js";
import { type ChangeHints, type Rows, type Session, type Store, wrappedWork } from "./store.js";
import { ensureTables, tableGroups, untilDone } from "./tables.js";

export function sqlStore<Tx>(driver: Driver<Tx>, keys: KeyOptions = {}): Store<Tx> {
  const cipher = new SqlCipher(driver, keys);
  const rows = new SqlRows(driver, cipher);
  const openEvents = untilDone(async () => {
    await rows.open();
    await ensureTables(driver, tableGroups.events);
    await ensureTables(driver, tableGroups.witness);
  });
  const events = new SqlEvents(driver, cipher, () => andThen(openEvents(), rows.open));
  const ledger = new SqlLedger(driver, rows.open);
  const transaction: Store<Tx>["transaction"] = async (work, options = {}) => {
    checkOptions("transaction()", options, { idempotent: "boolean" });
    const name = String(wrappedWork.get(work) ?? work);
    const sharing = options.idempotent === true ? { kind: name } : undefined;
    return driver.transaction(({ tx, guard }) => guard.call(name, () => work(tx), warn), sharing);
  };
  return { rows, ledger, events, cipher, transaction, driver };
}

/** No payload is known here that could be masked, so a wrapper is left out: Drizzle's quotes every parameter. */
function warn(thrown: unknown): void {
  const error = (thrown as Error | undefined)?.cause ?? thrown;
  process.emitWarning(`work that a transaction left running has failed: ${describeThrown(error, [])}`);
}

class SqlRows<Tx> implements Rows<Tx> {
  readonly #driver: Driver<Tx>;
  readonly #cipher: SqlCipher<Tx>;
  readonly #find: string;
  /** The commands whose handlers have taken a savepoint. */
  readonly #mayRollBack = new Set<string>();
  readonly open: () => MaybePromise<void>;

  constructor(driver: Driver<Tx>, cipher: SqlCipher<Tx>) {
    this.#driver = driver;
    this.#cipher = cipher;
    this.#find = barrierSql.find + driver.forUpdate;
    const makeTables = untilDone(() => ensureTables(driver, tableGroups.barrier));
    this.open = () => andThen(makeTables(), cipher.admit);
  }

  change(
    claim: Row,
    decide: (row: Row, session: Session<Tx>) => MaybePromise<Row>,
    { unwanted, hasRow = false, reclaims, tellsOfChange }: ChangeHints = {},
  ): MaybePromise<Row> {
    const { command, key } = claim;
    const work = (transaction: Transaction<Tx>): MaybePromise<Row> =>
      andThen(
        hasRow ? this.#found(transaction, claim) : this.#locked(transaction, claim, transaction.first.count),
        (found) => {
          const reclaimed = Number(transaction.first.rows[0]?.reclaimed) === 1;
          /** As the database has it. */
          let row: Row = reclaimed ? { ...found, state: "claimed" } : found;
          const session: Session<Tx> = {
            context: { tx: transaction.tx, ...nothingOutgoing },
            guard: transaction.guard,
            reclaim: () => {
              if (reclaimed) return;
              row = { ...found, state: "claimed" };
              const { sql, parameters } = update(this.#cipher, found, row);
              return andThen(transaction.run(sql, ...parameters), (changed) => {
                if (!changed) throw new Error(endedByHandler);
              });
            },
            savepoint: () => {
              this.#mayRollBack.add(command);
              return transaction.hasSavepoint || transaction.run(barrierSql.savepoint);
            },
            rollBack() {
              transaction.guard.discard();
              return transaction.run(barrierSql.rollBack);
            },
          };
          return andThen(decide(found, session), (next) => {
            if (next === row) return row;
            const position = laterOf(found.position, claim.position);
            transaction.runLast(update(this.#cipher, row, next, position === found.position ? undefined : position));
            return next;
          });
        },
      );
    return andThen(this.open(), () => {
      const first = hasRow ? this.#finding(claim, reclaims) : insert(this.#cipher, claim);
      const mayRollBack = !hasRow && this.#mayRollBack.has(command);
      const sharing = { kind: command, key: `${command} ${key}`, first, mayRollBack, tellsOfChange, unwanted };
      return this.#driver.transaction(work, sharing);
    });
  }

  deleteEnded(command: string, namespace: string, before: number, limit: number): MaybePromise<number> {
    return andThen(this.open(), () =>
      this.#driver.transaction(({ run }) => run(barrierSql.deleteEnded, command, namespace, before, limit)),
    );
  }

  #finding({ command, key }: Row, reclaims: RowState | undefined): Statement {
    const { findAndReclaim } = this.#driver;
    return reclaims && findAndReclaim
      ? { sql: findAndReclaim, parameters: [command, key, command, key, reclaims], wantsRows: true }
      : { sql: this.#find, parameters: [command, key], wantsRows: true };
  }

  #found(transaction: Transaction<Tx>, claim: Row): MaybePromise<Row> {
    const [found] = transaction.first.rows;
    if (found) return readRow(this.#cipher, claim, found);
    const { sql, parameters } = insert(this.#cipher, claim);
    return andThen(transaction.run(sql, ...parameters), (inserted) => this.#locked(transaction, claim, inserted));
  }

  #locked({ all }: Transaction<Tx>, claim: Row, inserted: number): MaybePromise<Row> {
    if (inserted) return claim;
    const finding = all(this.#find, claim.command, claim.key);
    return andThen(finding, ([found]) => readRow(this.#cipher, claim, found));
  }
}

function insert<Tx>(cipher: SqlCipher<Tx>, claim: Row): Statement {
  const { command, key, namespace, saga, id, step, startedAt } = claim;
  const input = claim.input === undefined ? "" : cipher.pack(claim, "input");
  const position = positionParameters(claim.position);
  const values = [command, key, namespace, saga, id, step, input, startedAt, ...position];
  return { sql: barrierSql.claim, parameters: [...values, namespace, ...position] };
}

function update<Tx>(cipher: SqlCipher<Tx>, from: Row, to: Row, movedTo?: LogPosition): Statement {
  const reply = to.reply ? cipher.pack(to, "reply") : null;
  const seen = to.seen ? cipher.pack(to, "seen") : null;
  const values = [to.state, reply, seen, to.undoStartedAt ?? null, ...(movedTo ? positionParameters(movedTo) : [])];
  const [whole, withoutInput] = movedTo
    ? [barrierSql.update, barrierSql.updateWithoutInput]
    : [barrierSql.updateInPlace, barrierSql.updateInPlaceWithoutInput];
  return {
    sql: to.input === undefined ? withoutInput : whole,
    parameters: [...values, to.command, to.key, from.state],
  };
}

function readRow<Tx>(cipher: SqlCipher<Tx>, claim: Row, found: Columns | undefined): Row {
  if (!found) throw behindHorizon();
  if (found.state === "claimed") {
    throw new Error("an earlier attempt's handler ran COMMIT by itself, so its effect is unknown");
  }
  return {
    command: claim.command,
    key: claim.key,
    namespace: found.namespace as string,
    saga: found.saga as string,
    id: found.saga_id as string,
    step: found.step as string,
    state: found.state as RowState,
    input: found.input === "" ? undefined : cipher.unpack(claim, found, "input"),
    reply: found.reply === null ? undefined : cipher.unpack(claim, found, "reply"),
    seen: found.seen === null ? undefined : cipher.unpack(claim, found, "seen"),
    startedAt: Number(found.started_at),
    undoStartedAt: found.undo_started_at === null ? undefined : Number(found.undo_started_at),
    position: positionIn(found),
  };
}
