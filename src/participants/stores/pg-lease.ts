import type { Pool, PoolClient } from "pg";
import { within } from "../../runtime/maybe-promise.js";
import type { Statement, StatementResult } from "./driver.js";
import { canPipeline, Pipeline, type Prepared } from "./pg-pipeline.js";
import { writeAtEndOfTurn } from "./pg-writes.js";
import { lostStatement, type Queued, sqlStateOf } from "./postgres-adapter.js";

const begin: Statement = { sql: "BEGIN", parameters: [] };
const commit: Statement = { sql: "COMMIT", parameters: [] };

/** How long a transaction waits behind another's COMMIT, before it looks for another connection. */
const graceMs = 500;
/** After so many transactions a client goes back to its pool, which may want to retire it. */
const maxStreak = 32;

/** By client, and `undefined` for one whose session may change between transactions. */
const sessions = new WeakMap<PoolClient, Prepared | undefined>();
/** By the clients that are checked out. */
const leases = new Map<PoolClient, Lease>();
/** By pool, the leases whose COMMIT is on its way, and that nobody follows yet. */
const offers = new WeakMap<Pool, Set<Lease>>();

/** A dead connection fails its queries and also emits an error, which ends the process unless something listens. */
export function ignoreError(): void {}

/**
 * One transaction's use of a client. BEGIN and COMMIT are sent along with other statements.
 *
 * When transactions wait for the pool, the next one follows on the same client: its opening statements leave in one write
 * with this one's COMMIT, so the server is woken once for both. Each has its own Sync, so the COMMIT is answered at once
 * even if the opening waits for a lock. The follower sends nothing more until that COMMIT has succeeded.
 */
export class Lease {
  readonly client: PoolClient;
  readonly #pool: Pool;
  readonly #queued: Queued | undefined;
  #streak = 1;
  #begun = false;
  #committed = false;
  /** The results of an opening that was sent ahead. */
  #opened: Promise<StatementResult[]> | undefined;
  /** Set once there is a follower, which then answers for the client. */
  #handOver: ((committed: boolean) => void) | undefined;

  private constructor(pool: Pool, client: PoolClient, queued: Queued | undefined) {
    this.#pool = pool;
    this.client = client;
    this.#queued = queued;
    leases.set(client, this);
  }

  static of(client: PoolClient): Lease | undefined {
    return leases.get(client);
  }

  static async take(pool: Pool, queued: Queued | undefined): Promise<Lease> {
    const [offered] = offers.get(pool) ?? [];
    const following = offered && queued && (await offered.#follow(queued));
    return following ?? new Lease(pool, (await pool.connect()).on("error", ignoreError), queued);
  }

  async run<T>(work: (client: PoolClient) => Promise<T>): Promise<T> {
    const { client } = this;
    try {
      if (!sessions.has(client)) sessions.set(client, await this.#askForSession());
      const result = await work(client);
      if (!this.#committed) await client.query("COMMIT");
      offers.get(this.#pool)?.delete(this);
      if (this.#handOver) this.#handOver(true);
      else this.release(true);
      return result;
    } catch (error) {
      offers.get(this.#pool)?.delete(this);
      if (this.#handOver) this.#handOver(false);
      else this.release(await this.#rollBack());
      throw error;
    }
  }

  async send(statements: readonly Statement[], commits: boolean): Promise<StatementResult[]> {
    const before = this.#begun ? [] : [begin];
    const sending = this.#opened ?? this.#write([...before, ...statements, ...(commits ? [commit] : [])], commits);
    this.#begun = true;
    this.#opened = undefined;
    try {
      const outcomes = await sending;
      this.#committed = commits;
      return outcomes.slice(before.length);
    } catch (error) {
      // As after DISCARD ALL, or behind a pooler that hides itself.
      if (sqlStateOf(error) === lostStatement) sessions.set(this.client, undefined);
      throw error;
    }
  }

  release(reusable: boolean): void {
    if (!this.#holds) return;
    leases.delete(this.client);
    offers.get(this.#pool)?.delete(this);
    if (reusable) this.client.off("error", ignoreError);
    this.client.release(!reusable);
  }

  /** The store drops a silent connection only once its transaction has begun, which is after this. */
  async #askForSession(): Promise<Prepared | undefined> {
    try {
      return await within(sessionOf(this.client), this.#queued?.timeoutMs ?? 2 ** 31 - 1, "a connection's first query");
    } catch (error) {
      this.release(false);
      throw error;
    }
  }

  get #holds(): boolean {
    return leases.get(this.client) === this;
  }

  #write(statements: readonly Statement[], commits: boolean): Promise<StatementResult[]> {
    const { client } = this;
    if (!canPipeline(client)) return sendOneByOne(client, statements);
    writeAtEndOfTurn(client);
    const pipeline = client.query(new Pipeline(client, statements, sessions.get(client)));
    // Had pg only queued the COMMIT, an opening would overtake it and be committed too.
    if (commits && pipeline.isWritten && this.#mayBeFollowed()) {
      if (!offers.has(this.#pool)) offers.set(this.#pool, new Set());
      offers.get(this.#pool)?.add(this);
      this.#queued?.turn.end();
    }
    return pipeline.result;
  }

  #mayBeFollowed(): boolean {
    if (!this.#queued?.turn.isAwaited || this.#streak === maxStreak) return false;
    if (this.#pool.waitingCount > 0 || this.#pool.ending || watchesCheckOuts(this.#pool)) return false;
    // When a queued query times out, pg takes it for unsent, and would give its answers to the next one.
    const { connectionParameters } = this.client as { connectionParameters?: { query_timeout?: unknown } };
    // A pooler may give the session away at the COMMIT.
    return sessions.get(this.client) !== undefined && !connectionParameters?.query_timeout;
  }

  /** Gives the follower's lease, or nothing if it has to begin anew elsewhere. Its opening is rolled back then. */
  async #follow(queued: Queued): Promise<Lease | undefined> {
    const { client } = this;
    offers.get(this.#pool)?.delete(this);
    const opening = new Pipeline(client, [begin, ...queued.opening], sessions.get(client));
    const answered = opening.result.catch(ignoreError);
    opening.sendAhead();
    let waiting = true;
    const ended = new Promise<boolean>((resolve) => {
      this.#handOver = resolve;
    });
    const handed = ended.then(async (committed) => {
      if (committed && waiting && this.#holds) {
        const next = new Lease(this.#pool, client, queued);
        next.#streak = this.#streak + 1;
        next.#opened = opening.result;
        return next;
      }
      const rolledBack = answered.then(() => this.#rollBack());
      this.release(await within(rolledBack, 2 * graceMs, "ROLLBACK").catch(() => false));
    });
    return within(handed, graceMs, "COMMIT").catch(async () => {
      waiting = false;
      await queued.turn.waitAgain(handed);
      return undefined;
    });
  }

  async #rollBack(): Promise<boolean> {
    return this.#holds && this.client.query("ROLLBACK").then(Boolean, () => false);
  }
}

/** Whether the application may reset a session, or give it a role or a tenant, as it passes the pool. A follower would skip that. */
function watchesCheckOuts(pool: Pool): boolean {
  if (pool.listenerCount("acquire") > 0 || pool.listenerCount("release") > 0) return true;
  if (pool.options.maxUses !== Infinity) return true;
  // The application's pg may be another copy than Skald's, so its own `connect` is found by the class that defines it.
  let base: Pool | null = pool;
  while (base && !Object.hasOwn(base, "newClient")) base = Object.getPrototypeOf(base);
  return pool.connect !== base?.connect;
}

/** A pooler such as PgBouncer gives its clients process ids of its own making, which no session of the server has. */
async function sessionOf(client: PoolClient): Promise<Prepared | undefined> {
  const [{ pid }] = (await client.query("SELECT pg_backend_pid() AS pid")).rows;
  return Number(pid) === (client as { processID?: number }).processID ? new Map() : undefined;
}

async function sendOneByOne(client: PoolClient, statements: readonly Statement[]): Promise<StatementResult[]> {
  const outcomes: StatementResult[] = [];
  for (const { sql, parameters } of statements) {
    const { rows, rowCount } = await client.query(sql, parameters);
    outcomes.push({ rows, count: rowCount ?? 0 });
  }
  return outcomes;
}
