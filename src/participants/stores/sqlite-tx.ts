import type { OnStray } from "../../runtime/handler-scope.js";
import { isPromise, type MaybePromise } from "../../runtime/maybe-promise.js";
import { TransactionGuard } from "./transaction-guard.js";

type Method = (...parameters: unknown[]) => unknown;

/** Runs statements in the transaction, or throws if that is gone. */
type Use = <T>(statements: () => T, mayWrite?: boolean) => T;

interface Database {
  exec(sql: string): unknown;
}

export class SqliteGuard extends TransactionGuard {
  readonly use: Use;

  constructor(db: Database, use: Use) {
    super(db, "sqlite", (sql) => use(() => db.exec(sql)));
    this.use = use;
  }

  /** Until its first await nothing else can run, so a handler may write through statements of the bare handle. */
  override call<T>(name: string, code: () => MaybePromise<T>, onStray: OnStray): MaybePromise<T> {
    return super.call(name, () => this.use(code), onStray);
  }
}

/** Stands in for a better-sqlite3 or libsql database, and each statement prepared through it, for one transaction. */
export function lendDatabase<Db extends Database>(db: Db, guard: SqliteGuard): Db {
  const { use } = guard;
  const lend = <T extends object>(target: T, own: Record<string, Method>, prepared?: string): T => {
    const onlyReads = /^\s*SELECT\b/i.test(prepared ?? "");
    const proxy: T = new Proxy(target, {
      get(_, name) {
        const member = Reflect.get(target, name);
        if (name === "database" && member === db) return tx;
        if (typeof member !== "function" || name === "constructor") return member;
        if (Object.hasOwn(own, name)) return own[name as string];
        return (...parameters: unknown[]): unknown => {
          const sql = name === "exec" || name === "prepare" ? String(parameters[0]) : undefined;
          const mayWrite = !onlyReads && name !== "prepare";
          const result = guard.send(sql, () => use(() => member.apply(target, parameters), mayWrite));
          const ran = name === "exec" ? sql : /^(run|get|all)$/.test(String(name)) ? prepared : undefined;
          if (ran !== undefined && !onlyReads) guard.savepoints.follow(ran);
          return result === target ? proxy : name === "prepare" ? lendStatement(result, sql as string) : result;
        };
      },
    });
    return proxy;
  };
  const lendStatement = (statement: { all: Method }, sql: string): object => {
    // An iterator that is left open keeps the connection busy, and then the transaction can neither end nor be undone.
    const iterate: Method = (...given) => (lent.all(...given) as unknown[]).values();
    const lent: { all: Method } = lend(statement, { iterate }, sql);
    return lent;
  };
  const tx: Db = lend(db, {
    close() {
      throw new Error("tx is lent for one transaction: a handler must not close it");
    },
    transaction(work) {
      const nested = function (this: unknown, ...parameters: unknown[]): unknown {
        return inSavepoint(db, guard, () => (work as Method).apply(this, parameters));
      };
      return Object.assign(nested, { default: nested, deferred: nested, immediate: nested, exclusive: nested });
    },
  });
  return tx;
}

function inSavepoint(db: Database, guard: SqliteGuard, work: () => unknown): unknown {
  const exec = (sql: string): void => {
    guard.send(undefined, () => guard.use(() => db.exec(sql)));
    guard.savepoints.follow(sql);
  };
  exec("SAVEPOINT skald_nested");
  try {
    const result = work();
    if (isPromise(result)) {
      const error = new TypeError("a nested transaction on SQLite is synchronous: its function must not be async");
      // Even if the handler catches this, since the rest of that function would write outside its savepoint.
      guard.spoil(error);
      throw error;
    }
    exec("RELEASE skald_nested");
    return result;
  } catch (error) {
    exec("ROLLBACK TO skald_nested; RELEASE skald_nested");
    throw error;
  }
}
