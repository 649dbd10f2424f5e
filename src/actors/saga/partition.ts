import type { Logger } from "pino";
import { summaryOf } from "../../core/answer.js";
import type { Decided } from "../../core/decide.js";
import type { Rules } from "../../core/decision.js";
import { SkaldError } from "../../core/errors.js";
import type { SagaInput } from "../../core/inputs.js";
import { sagaKey, splitSagaKey } from "../../core/names.js";
import type { Effect } from "../../core/pending.js";
import type { SagaState } from "../../core/state.js";
import { PartitionLost } from "../../persistence/log/log.js";
import type { StoredSaga } from "../../persistence/log/records.js";
import { unreadableRunId } from "../../persistence/lost-sagas.js";
import { JournalEngine } from "../../persistence/nact-engine.js";
import { PartitionLetters } from "../../persistence/partition-letters.js";
import type { PartitionStore } from "../../persistence/partition-store.js";
import type { Timings } from "../../runtime/timings.js";
import type { ActorReport } from "../../runtime/worker.js";
import { awaitedWords, Hearing } from "../cluster/hearing.js";
import type { EngineContext } from "../context.js";
import { CommandDelivery } from "../delivery/command-delivery.js";
import { CommandSender } from "../delivery/command-sender.js";
import { TicketKeeper } from "../flow/ticket-keeper.js";
import { TurnKeeper } from "../flow/turn-keeper.js";
import type { Supervised } from "./active-saga.js";
import { ActorSystem } from "./actor-system.js";
import { archiveEnded } from "./archive-ended.js";
import { DeadLetterActor } from "./dead-letter-actor.js";
import { Decider } from "./decider.js";
import { Reads } from "./reads.js";
import { SagaSupervisor } from "./saga-supervisor.js";
import { SagaTimers } from "./saga-timers.js";
import { TimeoutSupervisor } from "./timeout-supervisor.js";
import { Waiters } from "./waiters.js";

/** Timers wait while this many of them are still in mailboxes. Other messages do not count, or starts could starve them. */
const maxWaking = 500;

/** The supervision tree of one partition, from the end of its replay until its log closes. */
export class Partition implements Supervised {
  readonly context: EngineContext;
  readonly partition: number;
  readonly logger: Logger;
  readonly timings: Timings;
  readonly store: PartitionStore;
  readonly letters: PartitionLetters;
  readonly sagas: SagaSupervisor;
  readonly sender: CommandSender;
  readonly turns: TurnKeeper;
  readonly tickets: TicketKeeper;
  readonly decider: Decider;
  readonly hearing: Hearing;
  readonly waiters = new Waiters();
  readonly reads = new Reads();
  /** Reserved for the starts that have been admitted and have no entry yet. */
  admittedBytes = 0;
  readonly #system: ActorSystem;
  readonly #timeouts: TimeoutSupervisor<StoredSaga | CommandDelivery>;
  readonly #letterActor: DeadLetterActor;
  readonly #timers: SagaTimers;
  /** Their timers are off until a witness has been heard, since the next one might end them. */
  readonly #keptFromEnding = new Set<string>();

  constructor(context: EngineContext, store: PartitionStore) {
    const { signal, partition } = store.log;
    signal.throwIfAborted();
    this.context = context;
    this.partition = partition;
    this.logger = context.bus.logger;
    this.timings = context.bus.timings;
    this.store = store;
    this.letters = new PartitionLetters(context.bus, store, context.namespace.partitions);
    this.hearing = new Hearing(store);
    this.decider = new Decider(store, this.timings);
    this.#system = new ActorSystem(new JournalEngine(store));
    this.sagas = new SagaSupervisor(this.#system, this, context.namespace.partitions);
    this.#timeouts = new TimeoutSupervisor(
      this.#system.root,
      context,
      (item) =>
        item instanceof CommandDelivery
          ? this.sender.drive(item, { type: "due" })
          : this.sagas.wake(item.key, this.#timers.dueInput),
      // While the log takes no writes, signals and verdicts are refused, so nobody's time may run out.
      () => this.sagas.waking >= maxWaking || store.log.trouble !== undefined || !context.flow.pauses.current,
    );
    this.sender = new CommandSender(context, store, this.sagas, this.#timeouts, this.hearing);
    this.tickets = new TicketKeeper(context.bus, context.flow, store);
    this.turns = new TurnKeeper(context.flow.lines, this.sagas, store, this.tickets.holders);
    this.#timers = new SagaTimers(context, store, (key) => this.wakeLater(key, 0));
    this.#letterActor = new DeadLetterActor(
      this.#system.root,
      context.bus,
      this.letters,
      signal,
      ({ saga, id, letterId }) => {
        const forget = (): void => this.#letterActor.forget(letterId);
        const key = sagaKey(saga, id);
        // An unreadable saga does not wait for its letter, and may have been abandoned meanwhile.
        if (!this.#mayWake(key)) return forget();
        this.sagas.send(key, { input: { type: "letterSent", letterId }, done: forget, refused: forget });
      },
    );
    store.log.onWritableAgain = () => context.outages.ended("journal", store.log.trouble?.since ?? performance.now());
    store.log.onStorageFull = (error) => this.sagas.dismissCallers(error);
    this.hearing.onHeard.add(() => {
      for (const key of this.#keptFromEnding) this.wakeLater(key, 0);
      this.#keptFromEnding.clear();
    });
    signal.addEventListener("abort", () => this.#close());
    store.entries.reserve((label) => context.definitions.reserveFor(label));
    for (const entry of store.entries.values()) this.#recover(entry);
  }

  rulesFor(state: SagaState): Rules {
    return this.context.definitions.rulesFor(state);
  }

  /** An end that an operator gives is a person's word. A verdict that is refused here is asked for again. */
  requireMayEnd(key: string, { definition }: Rules, { type }: SagaInput, ended: SagaState): void {
    if (!definition || (type !== "cancel" && type !== "signal" && type !== "expired" && type !== "replied")) return;
    const witness = this.hearing.awaits(key, this.hearing.owedBy(definition, ended));
    if (witness === undefined) return;
    if (type === "expired") this.#keptFromEnding.add(key);
    throw new SkaldError("unavailable", awaitedWords(witness));
  }

  perform(key: string, decided: Decided, effects: readonly Effect[], { definition }: Rules): void {
    const entry = this.store.entries.get(key);
    if (!entry) return;
    const { state, events } = decided;
    for (const effect of effects) if (effect.type === "letter") this.#letterActor.post(effect.letter);
    // A signal may have taken the saga past the timer that would have ended it.
    if (events.length > 0) {
      this.#keptFromEnding.delete(key);
      this.hearing.movedOn(key, definition, state);
    }
    this.#timeouts.set(entry, this.#keptFromEnding.has(key) ? Infinity : this.#timers.nextAt(key, state, effects));
    this.turns.reconcile(entry, decided, effects);
    this.sender.reconcile(key, state, effects, definition);
    // The entry may come from an engine that could not replay this saga.
    if (entry.status === "stuck") entry.summarize(summaryOf(state, effects));
    if (events.length === 0) return;
    if (state.halt?.code === "threw" && events.some(({ type }) => type === "halted")) {
      const { step, message: error } = state.halt;
      this.logger.error({ ...splitSagaKey(key), step, error }, "the saga's code failed");
    }
    if (entry.archivable) archiveEnded(this.context.bus, this.store, entry);
    this.waiters.notify(key, state);
    for (const observer of this.context.observers) observer(state, events, entry);
  }

  storedSaga(key: string): StoredSaga | undefined {
    return this.store.entries.get(key);
  }

  fellAsleep(key: string): void {
    for (const delivery of this.sender.deliveriesOf(key)) delivery.park();
    this.waiters.park(key, this.storedSaga(key));
  }

  wakeLater(key: string, time: number): boolean {
    if (!this.#mayWake(key)) return false;
    this.#timeouts.set(this.storedSaga(key) as StoredSaga, time);
    return true;
  }

  /** A saga whose journal cannot be replayed cannot record that it is stuck, so it is said on its behalf. */
  quarantine(key: string, error: string): void {
    const entry = this.store.entries.get(key);
    if (!entry || entry.ended) return;
    const { step, journalBytes } = entry;
    const at = Date.now();
    // The same for each owner, and another if the saga has been mended and has gone on since.
    const letterId = `${unreadableRunId(entry)}-${journalBytes}`;
    const message = "the saga's journal cannot be replayed";
    this.logger.error({ ...splitSagaKey(key), step, error }, message);
    entry.summarize({ status: "stuck", step, since: at, planned: false, wakeAt: 0 });
    this.#letterActor.postUnjournaled({
      letterId,
      ...splitSagaKey(key),
      step,
      cause: "lost",
      next: "operator",
      at,
      message,
      reasonCode: "lost",
    });
  }

  /** With `only`, no other saga's actor is listed. */
  report(only?: string): ActorReport {
    const { entries, archive, log } = this.store;
    return {
      name: `partition-${this.partition}`,
      counts: { sending: this.sender.size, archiveBacklog: archive.backlog, logQueueBytes: log.queuedBytes },
      children: [
        this.#timeouts.report(),
        this.#letterActor.report(),
        this.sagas.report(entries.size - archive.backlog, only),
      ],
    };
  }

  /** An actor for an archived saga could find its journal gone, and take a repeated start for a new one. */
  #mayWake(key: string): boolean {
    return this.storedSaga(key)?.archivable === false;
  }

  #recover(entry: StoredSaga): void {
    if (entry.archivable) archiveEnded(this.context.bus, this.store, entry);
    // A stuck saga may have been waiting for the very definition that this engine has.
    else if (entry.status === "stuck" || !this.context.definitions.has(entry.label)) this.#timeouts.set(entry, 0);
    else this.#timeouts.set(entry, entry.wakeAt);
  }

  #close(): void {
    this.sender.stop();
    this.turns.stop();
    this.tickets.stop();
    this.#timers.stop();
    this.#timeouts.stop();
    this.#letterActor.stop();
    this.sagas.close(new PartitionLost(this.partition));
    this.waiters.close();
    this.#system.stop();
  }
}
