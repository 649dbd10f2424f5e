const transactionControl = /^\s*(BEGIN|START\s+TRANSACTION|COMMIT|END|ABORT|ROLLBACK(?!(\s+\w+)?\s+TO\b))\b/i;

/**
 * Lends a connection for one transaction. A handler that outlives its transaction, because it timed out or left work
 * unawaited, would otherwise write into the next one on that connection.
 */
export class TransactionGuard {
  #ended = false;

  end(): void {
    this.#ended = true;
  }

  check(): void {
    if (this.#ended) throw new Error("this transaction has ended, so its tx and statements can no longer be used");
  }

  /** Stands in for a connection, and for each statement prepared through it, until the transaction ends. */
  lend<T extends object>(target: T): T {
    const proxy: T = new Proxy(target, {
      get: (_, name) => {
        const member = Reflect.get(target, name);
        if (typeof member !== "function" || name === "constructor") return member;
        return (...parameters: unknown[]): unknown => {
          this.check();
          if (name === "query" || name === "exec" || name === "prepare") refuseTransactionControl(parameters[0]);
          const result = member.apply(target, parameters);
          return result === target ? proxy : name === "prepare" ? this.lend(result) : result;
        };
      },
    });
    return proxy;
  }
}

/** PostgreSQL only warns of a second BEGIN, so a helper's own BEGIN and COMMIT would part the writes from their row. */
function refuseTransactionControl(query: unknown): void {
  const sql = typeof query === "string" ? query : (query as { text?: string } | undefined)?.text;
  if (transactionControl.test(sql ?? "")) {
    throw new Error(
      "tx is a transaction already: a handler must not BEGIN, COMMIT or ROLLBACK, but may use savepoints",
    );
  }
}
