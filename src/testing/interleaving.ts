// Runs two handlers at once on PostgreSQL, one statement at a time, in an order that a plan gives.
import { setTimeout as sleep } from "node:timers/promises";
import { inspect } from "node:util";
import { messageOf } from "../core/errors.js";
import type { HandleOptions } from "../participants/barrier/barrier.js";
import type { Participant } from "../participants/implement.js";
import { sqlStateOf } from "../participants/stores/postgres-adapter.js";
import type { Session } from "../participants/stores/store.js";
import type { Subject } from "./player.js";
import type { Stage } from "./stage.js";

export interface Contender {
  readonly subject: Subject;
  readonly participant: Participant;
  readonly what: string;
  handle(hooks: HandleOptions): Promise<unknown>;
}

export interface Interleaved {
  /** At how many turns either handler could have gone on. */
  readonly choices: number;
  /** One of them waited for the other outside PostgreSQL, as for the only connection of a pool. */
  readonly stalled: boolean;
}

/** It reads no table, so it changes neither a snapshot nor what a serializable transaction conflicts with. */
const findWaiter =
  "SELECT 1 AS found FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY (pg_blocking_pids(pid))";
const deadlockState = "40P01";
const stallMs = 3000;
const maxWords = 200;

/** At each turn whose number is in `switches`, the other handler goes on. Turn 0 decides which of them begins. */
export async function interleave(
  stage: Stage,
  contenders: readonly [Contender, Contender],
  switches: readonly number[],
): Promise<Interleaved> {
  const lanes = contenders.map((contender) => new Lane(stage, contender)) as [Lane, Lane];
  const other = (lane: Lane): Lane => lanes[lane === lanes[0] ? 1 : 0];
  let [current] = lanes;
  let choices = 0;
  let stalled = false;
  while (lanes.some(({ phase }) => phase !== "done")) {
    if (!current.isReady) current = other(current);
    else if (other(current).isReady) {
      // One that begins again has lost a conflict, and might lose it for ever to a rival that stands still.
      if (current.transactions > 1) current = other(current).transactions > 1 ? current : other(current);
      else if (other(current).transactions <= 1 && !stalled && switches.includes(choices++)) current = other(current);
    }
    current.goOn();
    stalled = (await settle(lanes)) || stalled;
  }
  for (const { finished } of lanes) await finished;
  const victim = lanes.find(({ deadlockedIn }) => deadlockedIn !== undefined);
  if (victim) {
    const [own, rival] = [victim.name, other(victim).name];
    stage.fail(
      `${own} and ${rival} deadlock, in: ${victim.deadlockedIn}\n` +
        "Skald runs the loser again, but both stall until PostgreSQL notices. Lock rows in one order.",
    );
  }
  return { choices, stalled };
}

/** Waits until each handler has stopped, or waits for a lock of the other. Returns true if one waits for something else. */
async function settle(lanes: readonly Lane[]): Promise<boolean> {
  let stalledAt: number | undefined;
  for (;;) {
    const running = lanes.filter(({ phase }) => phase === "running");
    const holder = lanes.find(({ phase }) => phase === "paused");
    const [runner] = running;
    if (!runner) return false;
    const stopped = Promise.race(running.map((lane) => lane.stopped));
    if (!holder) {
      await stopped;
      continue;
    }
    // The pause only spaces the questions out. The server's answer decides.
    await Promise.race([stopped, sleep(2)]);
    const blocked = runner.phase === "running" && (await holder.holdsUpAnother());
    if (runner.phase !== "running") continue;
    stalledAt ??= performance.now() + stallMs;
    if (!blocked && performance.now() < stalledAt) continue;
    runner.waitFor(blocked ? `a lock of ${holder.name}` : `${holder.name}, outside PostgreSQL`);
    return !blocked;
  }
}

/** One handler, which stops before each statement of its transaction and before the commit. */
class Lane {
  phase: "new" | "running" | "paused" | "done" = "new";
  transactions = 0;
  deadlockedIn: string | undefined;
  stopped: Promise<void> = Promise.resolve();
  finished: Promise<unknown> | undefined;
  readonly #stage: Stage;
  readonly #contender: Contender;
  #session: Session<unknown> | undefined;
  #onStop = (): void => {};
  #resume = (): void => {};
  /** Whether its present turn has yet to send a statement. */
  #hasTurn = false;
  #waits = false;

  constructor(stage: Stage, contender: Contender) {
    this.#stage = stage;
    this.#contender = contender;
  }

  get name(): string {
    return `${this.#contender.what} of ${this.#contender.subject.id}`;
  }

  get isReady(): boolean {
    return this.phase === "new" || this.phase === "paused";
  }

  goOn(): void {
    this.phase = "running";
    this.#hasTurn = true;
    this.stopped = new Promise((resolve) => (this.#onStop = resolve));
    this.#resume();
    if (this.finished) return;
    // The checkpoint does nothing, but tells a store that this attempt needs a transaction of its own.
    this.finished = this.#contender.handle({ checkpoint() {}, onTransaction: (session) => this.#follow(session) });
    const stop = (): void => this.#stop("done");
    this.finished.then(stop, stop);
  }

  /** Asks on the paused transaction's own connection, so no other is needed. */
  async holdsUpAnother(): Promise<boolean> {
    const connection = this.#contender.participant.store.driver?.connectionOf(this.#session?.context.tx);
    return ((await connection?.all(findWaiter))?.length ?? 0) > 0;
  }

  waitFor(what: string): void {
    if (!this.#waits) this.#tell(() => `waits for ${what}`);
    this.#waits = true;
  }

  /** Paces a handler's statements. Returns what is to be awaited before its commit. */
  #follow(session: Session<unknown>): () => Promise<void> {
    const { guard } = session;
    this.#session = session;
    if (++this.transactions > 1) this.#tell(() => "begins a new transaction, as it does after a lost conflict");
    let last: Promise<unknown> = Promise.resolve();
    let cursors = 0;
    let failed = false;
    // A connection cannot be asked about locks while a cursor is open on it, or just after an error.
    const turn = (): Promise<void> | undefined => (cursors > 0 || failed ? undefined : this.#awaitTurn());
    guard?.pace(<T>(sql: string | undefined, send: () => T, isCursor: boolean): Promise<T> => {
      const words = shorten(sql ?? "a query");
      const sending = async (): Promise<T> => {
        try {
          const result = await this.#send(words, send);
          failed = false;
          return result;
        } catch (error) {
          failed = true;
          if (sqlStateOf(error) === deadlockState) this.deadlockedIn ??= words;
          throw error;
        }
      };
      if (isCursor) {
        cursors++;
        return sending().finally(() => cursors--);
      }
      const sent = last.then(turn).then(sending);
      last = sent.catch(() => {});
      return sent;
    });
    return async () => {
      await last;
      await turn();
      this.#tell(() => "returns, and its transaction ends");
    };
  }

  async #awaitTurn(): Promise<void> {
    if (!this.#hasTurn || this.transactions > 1) {
      await new Promise<void>((resolve) => {
        this.#resume = resolve;
        this.#stop("paused");
      });
    }
    this.#hasTurn = false;
  }

  async #send<T>(words: string, send: () => T): Promise<T> {
    let outcome = "";
    this.#tell(() => words + outcome);
    const conclude = (text: string): void => {
      if (this.#waits) this.#tell(() => `has waited${text}`);
      else outcome = text;
      this.#waits = false;
    };
    try {
      const result = await send();
      const rows: unknown = Array.isArray(result) ? result : (result as { rows?: unknown } | undefined)?.rows;
      conclude(Array.isArray(rows) && rows.length > 0 ? `, and gets ${shorten(inspect(rows))}` : "");
      return result;
    } catch (error) {
      conclude(`, and fails: ${shorten(messageOf(error))}`);
      throw error;
    }
  }

  #stop(phase: "paused" | "done"): void {
    this.phase = phase;
    this.#onStop();
  }

  #tell(words: () => string): void {
    const { subject, what } = this.#contender;
    this.#stage.tell(subject, () => `${what}: ${words()}`);
  }
}

function shorten(text: string): string {
  const line = text.trim().replace(/\s+/g, " ");
  return line.length > maxWords ? `${line.slice(0, maxWords).toWellFormed()}…` : line;
}
