// Carries what leaves the outboxes, and the ends of sagas, to subscribers and to the engine, through the schedule's faults.
import {
  defaultMaxHops,
  type Envelope,
  endedTopics,
  eventPauseMs,
  readEnvelope,
  stuckTopics,
  type Topic,
} from "../choreography/event-type.js";
import type { OutboxRow } from "../choreography/stores/outbox-row.js";
import { endedEnvelope } from "../choreography/streams/ended-sagas.js";
import { stuckEnvelope } from "../choreography/streams/stuck-sagas.js";
import type { HandlerFailure, Subscription } from "../choreography/subscription.js";
import { AttemptError } from "../core/causes.js";
import type { SagaDefinition } from "../core/definition.js";
import type { StartTime } from "../core/delayed-start.js";
import { type Duration, toMs } from "../core/duration.js";
import { messageOf } from "../core/errors.js";
import { fromStoredText, toStoredText } from "../core/json-form.js";
import type { DeadLetter } from "../core/protocol.js";
import type { SagaState } from "../core/state.js";
import { type Participant, serving } from "../participants/implement.js";
import { andThen, type MaybePromise } from "../runtime/maybe-promise.js";
import { decode, encode } from "../transport/codec.js";
import { describeException, playAttempt } from "./attempt.js";
import { onceEach } from "./decision-memory.js";
import type { FaultKind } from "./faults.js";
import { Outboxes } from "./outboxes.js";
import type { Player, Subject } from "./player.js";
import type { Message, Stage } from "./stage.js";
import { brief } from "./story.js";

export interface StartRequest extends StartTime {
  readonly id: string;
  readonly input: unknown;
  readonly ref?: string;
}

interface InTransit {
  readonly subject: Subject;
  /** In the story's words, such as "OrderPlaced to inventory". */
  readonly what: string;
  /** Tells it from every other message of a world in the same state. */
  readonly content: string;
  arrive(place: string | undefined): unknown;
}

/** One event for one subscriber. */
interface EventInTransit extends InTransit {
  readonly participant: Participant;
  readonly subscription: Subscription;
  readonly envelope: Envelope;
  arrivals: number;
  /** Since it was first sent, or last retried by an operator. */
  failures: number;
  /** The handler's own last error. An old key is no error of the handler's. */
  error?: string;
}

const messageFaults: FaultKind[] = ["loseRequest", "loseReply", "repeat", "lateRequest"];
/** A message that nobody has acknowledged comes again after about this long. */
const redeliverAfterMs = 10_000;
const maxMessages = 5000;

const keyLifetimeMs = onceEach(({ keyLifetime }: { keyLifetime: Duration }) => toMs(keyLifetime, "keyLifetime"));
const timelessEnd = onceEach((state: SagaState) => toStoredText(timeless(endedEnvelope(state, 0))));

export class SimulatedEvents {
  readonly #stage: Stage;
  readonly #outboxes: Outboxes;
  readonly #start: (saga: SagaDefinition, request: StartRequest) => Promise<void>;
  readonly #announced = new Set<Player | DeadLetter>();
  #repeats: { at: number; message: Message }[] = [];
  /** Each with how much had happened when an operator last retried it. */
  readonly #letters = new Map<EventInTransit, number | undefined>();
  #messageCount = 0;
  /** Rows are known by their number, since their ids are random. */
  #rowCount = 0;

  constructor(stage: Stage, start: (saga: SagaDefinition, request: StartRequest) => Promise<void>) {
    this.#stage = stage;
    this.#start = start;
    this.#outboxes = new Outboxes(stage.world.participants, stage.calls);
  }

  get nextAt(): number {
    return Math.min(...this.#repeats.map(({ at }) => at));
  }

  /** One sentence for each dead letter, apart from those that only wait for a person because a key grew old. */
  get problems(): string[] {
    const healed = "after every fault has healed and a retry";
    return [...this.#letters.keys()].flatMap(({ what, error }) =>
      error === undefined ? [] : `${what} stays a dead letter ${healed}: ${error}`,
    );
  }

  get hasLetters(): boolean {
    return this.#letters.size > 0;
  }

  /** Its part of a state's key. */
  state(news: number): unknown {
    return [
      this.#stage.players.map((player) => [player, ...player.saga.letters].map((news) => this.#announced.has(news))),
      this.#repeats.map(({ at, message }) => [at - this.#stage.story.now, message.state()]),
      [...this.#letters].map(([transit, retriedAt]) => [stateOf(transit), retriedAt === news]),
    ];
  }

  wakeDue(): void {
    const { queue, story } = this.#stage;
    for (const { at, message } of this.#repeats) if (at <= story.now) queue.push(message);
    this.#repeats = this.#repeats.filter(({ at }) => at > story.now);
  }

  /** Puts on its way what has been committed, and the news of each saga that has ended or got stuck. */
  sendDue(): MaybePromise<void> {
    const { players, queue } = this.#stage;
    for (const player of players) this.#announce(player);
    return andThen(this.#outboxes.take(queue.length === 0), (rows) => {
      for (const row of rows) {
        const content = `row ${++this.#rowCount}`;
        if (row.kind === "event") this.#publish(row, content);
        else this.#requestStart(row, content);
      }
    });
  }

  /** Has an operator retry a dead letter, unless nothing has happened since the last time. */
  retryLetter(news: number): boolean {
    const [transit] = [...this.#letters].find(([, retriedAt]) => retriedAt !== news) ?? [];
    if (!transit) return false;
    this.#letters.set(transit, news);
    this.#stage.tell(transit.subject, `an operator retries ${transit.what}`);
    transit.failures = 0;
    this.#stage.queue.push(this.#onItsWay(transit, false));
    return true;
  }

  #announce(player: Player): void {
    const { state, letters } = player.saga;
    const { story, calls } = this.#stage;
    for (const letter of letters) {
      if (letter.next !== "operator" || this.#announced.has(letter)) continue;
      this.#announced.add(letter);
      const content = toStoredText({ ...letter, at: calls.dependence.clock && letter.at });
      for (const topic of stuckTopics(state.saga)) this.#fanOut(player, topic, stuckEnvelope(letter), content);
    }
    if (!state.end || this.#announced.has(player)) return;
    this.#announced.add(player);
    const envelope = endedEnvelope(state, story.now);
    const content = calls.dependence.clock ? toStoredText(envelope) : timelessEnd(state);
    for (const topic of endedTopics(state.saga)) this.#fanOut(player, topic, envelope, content, state.end.status);
  }

  #publish({ name, source, body }: OutboxRow, content: string): void {
    const stage = this.#stage;
    const envelope = readEnvelope(fromStoredText(body));
    const subject = stage.subjectOf(envelope.correlationId, source);
    stage.tell(subject, () => `${source} publishes ${name}${brief(envelope.data)}`);
    const { maxHops = defaultMaxHops } = stage.check;
    if (envelope.hops > maxHops) stage.fail(`${name} is in a loop: ${envelope.hops} events led up to it`);
    else if (this.#fanOut(subject, name, envelope, content) === 0) stage.coverage.unheard(name);
  }

  /** Returns how many subscribers it goes to. */
  #fanOut(subject: Subject, topic: Topic, envelope: Envelope, content: string, status?: string): number {
    let count = 0;
    for (const participant of this.#stage.world.participants) {
      const subscription = participant[serving].registry.subscriptions.get(topic);
      if (!subscription || (subscription.handler.status ?? status) !== status) continue;
      const what = `${topic} to ${participant.name}`;
      const arrive = (place: string | undefined): unknown => this.#deliver(transit, place);
      const transit = { subject, what, content, arrive, participant, subscription, envelope, arrivals: 0, failures: 0 };
      this.#send(transit);
      count++;
    }
    return count;
  }

  #requestStart({ name, source, body }: OutboxRow, content: string): void {
    const stage = this.#stage;
    const participant = stage.world.participants.find((each) => each.name === source) as Participant;
    const request = fromStoredText<StartRequest>(body);
    const saga = participant[serving].registry.sagas.get(name);
    if (!saga) throw new Error(`the outbox of ${participant.name} starts ${name}, which none of its handlers lists`);
    const what = `start ${name} from ${participant.name}`;
    const arrive = (): Promise<void> =>
      this.#start(saga, request).catch((error) => stage.fail(`${what} is refused: ${messageOf(error)}`));
    this.#send({ subject: stage.subjectOf(request.id, participant.name), what, content, arrive });
  }

  #send(transit: InTransit): void {
    if (++this.#messageCount === maxMessages) this.#stage.fail(`${transit.what} is in a loop that never ends`);
    this.#stage.queue.push(this.#onItsWay(transit));
  }

  #onItsWay(transit: InTransit, meetsFaults = true): Message {
    return {
      name: transit.subject.prefix + transit.what,
      carry: () => (meetsFaults ? this.#carry(transit) : transit.arrive(undefined)),
      state: () => [meetsFaults, stateOf(transit)],
    };
  }

  async #carry(transit: InTransit): Promise<void> {
    const { subject, what, arrive } = transit;
    const stage = this.#stage;
    const again = this.#onItsWay(transit);
    const place = stage.faults.visit(subject.prefix + what);
    const fault = stage.faultOf(subject, place, messageFaults, again);
    if (fault === "reorder") return;
    if (fault !== "loseRequest" && fault !== "lateRequest") await arrive(place);
    if (!fault) return;
    if (fault === "loseRequest" || fault === "loseReply") {
      const lost = fault === "loseReply" ? `the acknowledgement of ${what}` : what;
      stage.tellFault(subject, `${lost} is lost on its way`);
      return this.#repeat(redeliverAfterMs, again);
    }
    const late = fault === "repeat" ? `${what} is copied, and the copy is` : `${what} is`;
    stage.tellFault(subject, `${late} delayed until nothing else is left`);
    stage.delayed.push({ isDue: () => false, release: () => arrive(`${place} (late)`), state: () => stateOf(transit) });
  }

  #deliver(transit: EventInTransit, place: string | undefined): unknown {
    const { subject, participant, what, subscription, envelope } = transit;
    const arrival = ++transit.arrivals;
    const comeAgain = (): void => this.#repeat(redeliverAfterMs, this.#onItsWay(transit));
    const content = `${what} ${transit.content}`;
    const { handler } = subscription;
    this.#stage.coverage.delivered(subscription);
    return playAttempt<HandlerFailure | undefined>(this.#stage, {
      subject,
      participant,
      what,
      place,
      content,
      key: handler.outside ? { name: content, lifetimeMs: keyLifetimeMs(handler) } : undefined,
      state: () => stateOf(transit),
      isRepeat: (failure) => !failure,
      closesKey: (failure) => !failure,
      handle: (options) => subscription.deliver(readEnvelope(decode(encode(envelope))), options),
      onResult: (failure, thrown) => {
        if (failure) return this.#failed(transit, failure, thrown);
        this.#letters.delete(transit);
        this.#stage.tell(subject, `${what} is acknowledged`);
      },
      onCrash: comeAgain,
      onFreeze() {
        comeAgain();
        return () => transit.arrivals > arrival;
      },
    });
  }

  #failed(transit: EventInTransit, { cause, final, message }: HandlerFailure, thrown: unknown): void {
    const { subject, what, subscription } = transit;
    const stage = this.#stage;
    if (!(thrown instanceof AttemptError && thrown.code === "keyExpired")) {
      transit.error = thrown === undefined ? message : describeException(thrown);
    }
    if (++transit.failures === 1) stage.tell(subject, `${what} fails: ${message}`);
    // Events come in any order, and a throw is how a subscriber waits for an earlier one.
    const mayWait = stage.queue.length + this.#repeats.length > 0 || stage.players.some(({ saga }) => !saga.state.end);
    if (stage.isCalm && !mayWait && transit.error !== undefined) {
      stage.fail(`${what} fails, although nothing has gone wrong: ${transit.error}`);
    } else if (cause === "failed" && !final && transit.failures < subscription.maxAttempts) {
      // A fault in one of these many repeats would be like a fault in the first attempt.
      this.#repeat(eventPauseMs(transit.failures), this.#onItsWay(transit, false));
    } else {
      stage.tell(subject, `${what} becomes a dead letter`);
      this.#letters.set(transit, this.#letters.get(transit));
    }
  }

  #repeat(afterMs: number, message: Message): void {
    this.#repeats.push({ at: this.#stage.story.now + afterMs, message });
  }
}

function stateOf({ what, content, failures, error }: InTransit & Partial<EventInTransit>): unknown {
  return [what, content, failures, error !== undefined];
}

function timeless(ended: Envelope): unknown {
  const data = ended.data as { answer: object };
  return { ...ended, at: 0, data: { ...data, answer: { ...data.answer, startedAt: 0, endedAt: 0 } } };
}
