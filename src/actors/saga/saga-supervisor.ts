import { dispatch, type Ref, stop } from "nact";
import type { Decided } from "../../core/decide.js";
import type { Rules } from "../../core/decision.js";
import { SkaldError } from "../../core/errors.js";
import { splitSagaKey } from "../../core/names.js";
import type { Effect } from "../../core/pending.js";
import { payloadsOf, presentTask, type SagaState } from "../../core/state.js";
import { describeThrown } from "../../core/thrown.js";
import { type ActorReport, Worker } from "../../runtime/worker.js";
import { ActiveSaga, type Supervised } from "./active-saga.js";
import type { ActorSystem } from "./actor-system.js";
import { AwakeMemory } from "./awake-memory.js";
import { type Envelope, sagaBehaviour } from "./saga-actor.js";

const crashesBeforeStuck = 3;
/** Past this, even the message that would make the saga stuck has crashed it. */
const crashesBeforeQuarantine = crashesBeforeStuck + 2;
const maxRestartPauseMs = 60_000;
const maxMailbox = 10_000;
const maxReported = 20;
/** A longer saga keeps its actor for a while when it waits, so that a run of signals does not replay it each time. */
const maxTasksToReplay = 24;

type Notice = "sweep" | { readonly saga: ActiveSaga; readonly error: unknown };

/**
 * Gives a saga an actor when it has a message, stops the actor when the saga is idle, and restarts it from its journal
 * when it crashes. Its own actor is their parent, and takes the news of each crash and the time for each sweep.
 */
export class SagaSupervisor {
  readonly partition: Supervised;
  /** Envelopes in all mailboxes. */
  backlog = 0;
  /** Those among them that timers sent. */
  waking = 0;
  readonly memory: AwakeMemory;
  readonly #system: ActorSystem;
  readonly #worker: Worker<Notice>;
  readonly #active = new Map<string, ActiveSaga>();
  readonly #crashes = new Map<string, { count: number; message: string }>();
  readonly #sweeper: NodeJS.Timeout;
  #spawned = 0;
  #restarts = 0;
  #closedBy: SkaldError | undefined;

  constructor(system: ActorSystem, partition: Supervised, partitions: number) {
    this.memory = new AwakeMemory(partitions);
    this.#system = system;
    this.partition = partition;
    this.#worker = new Worker(system.root, "sagas", partition.logger, (notice) =>
      notice === "sweep" ? this.#sweep() : this.#restart(notice.saga, notice.error),
    );
    system.keepContext(this.#worker.actor);
    this.#sweeper = setInterval(() => this.#worker.send("sweep"), partition.timings.idleSweepEveryMs);
  }

  isActive(key: string): boolean {
    return this.#active.has(key);
  }

  /** The last durable state of a saga that is awake, without waiting for its mailbox. */
  stateOf(key: string): SagaState | undefined {
    return this.#active.get(key)?.state;
  }

  send(key: string, envelope: Envelope): void {
    if (this.#closedBy) {
      envelope.refused?.(this.#closedBy);
      return;
    }
    let saga = this.#active.get(key);
    if (!saga) {
      saga = new ActiveSaga(this, key);
      this.#active.set(key, saga);
      // While an ended saga waited, the log could forget it, and a repeated start would then run it again.
      if (this.partition.storedSaga(key)?.ended) saga.wake();
      else this.memory.wake(saga);
    } else if (saga.mailbox.length >= maxMailbox && envelope.refused) {
      envelope.refused(new SkaldError("busy", "the saga has too many messages waiting"));
      return;
    }
    if (saga.mailbox.push(envelope) === 1) this.memory.busy(saga);
    saga.usedSinceSweep = true;
    this.backlog++;
    if (saga.actor) dispatch(saga.actor, envelope);
  }

  /** Sends what a timer asks for, unless the saga keeps crashing: then it is made stuck. */
  wake(key: string, input: Envelope["input"]): void {
    const crashes = this.#crashes.get(key);
    const hopeless = crashes && crashes.count >= crashesBeforeStuck;
    let counted = true;
    const handled = (): void => {
      if (counted) this.waking--;
      counted = false;
    };
    this.waking++;
    this.send(key, {
      input: hopeless ? { type: "crashed", message: crashes.message } : input,
      done: handled,
      refused: handled,
    });
  }

  spawnActor(saga: ActiveSaga): Ref<Envelope> {
    const { key } = saga;
    return this.#system.spawnPersistent(this.#worker.actor, String(this.#spawned++), key, sagaBehaviour(key, saga));
  }

  perform(saga: ActiveSaga, decided: Decided, effects: readonly Effect[], rules: Rules): void {
    if (this.#closedBy) return;
    this.partition.perform(saga.key, decided, effects, rules);
    if (this.#crashes.size > 0 && decided.events.length > 0) this.#crashes.delete(saga.key);
  }

  finished(saga: ActiveSaga): void {
    if (this.#closedBy) return;
    saga.mailbox.shift();
    this.backlog--;
    this.memory.finished(saga);
    if (saga.mailbox.length > 0) return;
    const { state, expectsReply } = saga;
    if (expectsReply || (state && !state.end && state.tasks.length > maxTasksToReplay)) this.memory.idle(saga);
    else this.putToSleep(saga);
  }

  /** Stops an actor that has no message. */
  putToSleep(saga: ActiveSaga): void {
    this.#stop(saga);
    this.partition.fellAsleep(saga.key);
  }

  /** Until the supervisor's turn, messages to the saga only gather in its mailbox, and are then refused with the rest. */
  crashed(saga: ActiveSaga, error: unknown): void {
    this.#worker.send({ saga, error });
  }

  /** Tells those who wait for an answer why none is coming soon. Their messages stay, and may still take effect. */
  dismissCallers(cause: SkaldError): void {
    for (const saga of this.#active.values()) for (const envelope of saga.mailbox) envelope.refused?.(cause);
  }

  /** Stopping a nact parent leaves its children running, so each is stopped here. */
  close(cause: SkaldError): void {
    this.#closedBy = cause;
    clearInterval(this.#sweeper);
    this.memory.close();
    for (const saga of this.#active.values()) this.#stop(saga, cause);
    this.#worker.stop();
  }

  /** Lists the actors with the longest mailboxes, or that of the saga `only`. */
  report(stored: number, only?: string): ActorReport {
    const awake = [...this.#active.values()];
    const children = awake
      .filter(({ key }) => only === undefined || key === only)
      .sort((a, b) => b.mailbox.length - a.mailbox.length)
      .slice(0, maxReported)
      .map(({ key, mailbox }) => ({
        name: key,
        mailbox: mailbox.length,
        restarts: this.#crashes.get(key)?.count ?? 0,
      }));
    const counts = { awake: awake.length, idle: Math.max(0, stored - awake.length), backlog: this.backlog };
    return { ...this.#worker.report(counts), restarts: this.#restarts, children };
  }

  #restart(saga: ActiveSaga, error: unknown): void {
    if (this.#closedBy) return;
    const message = describeThrown(error, saga.state ? payloadsOf(saga.state) : []);
    const count = (this.#crashes.get(saga.key)?.count ?? 0) + 1;
    const step = saga.state && presentTask(saga.state)?.step;
    this.partition.logger.error({ ...splitSagaKey(saga.key), step, count, error: message }, "a saga's actor crashed");
    this.#crashes.set(saga.key, { count, message });
    this.#restarts++;
    this.#stop(saga, new SkaldError("unavailable", "the saga's actor crashed and is being restarted"));
    if (count === crashesBeforeQuarantine) this.partition.quarantine(saga.key, message);
    const restartAt = Date.now() + Math.min(50 * 2 ** count, maxRestartPauseMs);
    if (!this.partition.wakeLater(saga.key, restartAt)) this.#crashes.delete(saga.key);
  }

  #stop(saga: ActiveSaga, cause?: SkaldError): void {
    this.#active.delete(saga.key);
    if (saga.actor) stop(saga.actor);
    saga.state = undefined;
    this.memory.stopped(saga);
    this.backlog -= saga.mailbox.length;
    for (const envelope of saga.mailbox.splice(0)) envelope.refused?.(cause);
  }

  #sweep(): void {
    for (const saga of this.#active.values()) {
      if (!saga.usedSinceSweep && saga.mailbox.length === 0) this.putToSleep(saga);
      saga.usedSinceSweep = false;
    }
  }
}
