import { standInFor } from "../../persistence/archive/amendments.js";
import type { Bus } from "../../transport/bus.js";
import type { StoredMessage } from "../../transport/jetstream/api.js";
import { readMessage } from "../../transport/jetstream/checked-reads.js";
import { deleteConsumer, ensureConsumer, handledUpTo } from "../../transport/jetstream/consumer.js";
import type { ConsumerInfo, StreamInfo } from "../../transport/jetstream/streams.js";
import type { Dispatcher } from "../dispatcher.js";
import { digest } from "../event-type.js";
import type { Feed } from "../feed.js";
import type { Progress } from "../flow.js";
import { firstAfter, streamIdOf } from "../streams/streams.js";
import type { Failures } from "./failures.js";
import type { Note, Notes } from "./notes.js";
import { droppedBy, findRewrite, gapAt, type Loss, type StreamPosition } from "./position.js";
import { readRun } from "./read-run.js";

export interface VerifierParts {
  readonly bus: Bus;
  readonly dispatcher: Dispatcher;
  readonly failures: Failures;
  readonly positions: Notes<StreamPosition>;
}

/**
 * The durable consumer is only the quick way to a subscription's events, and skips without a word whatever the broker has
 * lost. So this follows behind it: it reads every sequence of the stream, and looks for each event in the subscriber's own
 * database. An event that the consumer skipped is delivered. A message that no replica has stops the subscription.
 */
export class Verifier {
  readonly #parts: VerifierParts;
  readonly #feed: Feed;
  #doubtedSince: number | undefined;

  constructor(parts: VerifierParts, feed: Feed) {
    this.#parts = parts;
    this.#feed = feed;
  }

  /** One round, given what the flow said before it began. Returns whether there is more to verify at once. */
  async verify(progress: Progress | undefined): Promise<boolean> {
    const { bus, positions } = this.#parts;
    const feed = this.#feed;
    // The note is read first. If another replica moves on meanwhile and the stream is trimmed, no swap of it succeeds.
    const found = await positions.find(feed.topic);
    const info = await feed.streamInfo();
    let note = found ?? (await this.#begin(info));
    if (!note) return true;
    if (progress && progress.revision > note.revision) {
      const what = "the participant's database has gone back, and may lack the effects of events that it had handled";
      const seq = handledUpTo(await ensureConsumer(bus, feed.durable, progress.seq + 1), info.state.last_seq);
      return this.#stop(note, info, { what, seq });
    }
    if (note.value.stop) return this.#awaitPerson(note, note.value.stop);

    const rewrite = await findRewrite(bus, note.value, info);
    if (rewrite) return this.#suspect(note, info, rewrite);
    if (droppedBy(info) > note.value.seq && !(await this.#standIn(note.value.seq + 1))) {
      const what = `${info.config.name} has lost messages ${note.value.seq + 1} to ${droppedBy(info)}`;
      if (!info.config.max_age) return this.#suspect(note, info, { what, seq: droppedBy(info) });
      note = await this.#expired(note, droppedBy(info));
      if (!note) return true;
    }

    const { seq } = note.value;
    const consumer = await ensureConsumer(bus, feed.durable, seq + 1);
    const upTo = handledUpTo(consumer, info.state.last_seq);
    // The next message is read even if the consumer has yet to pass it: a consumer can hang on one that is damaged.
    const run = seq < info.state.last_seq ? await this.#read(info, seq + 1, Math.max(upTo, seq + 1)) : undefined;
    if (run?.length === 0) {
      // A message that has expired since the look is for the next round.
      if (droppedBy(await feed.streamInfo()) > seq) return true;
      return this.#suspect(note, info, await gapAt(bus, info, seq + 1));
    }
    this.#doubtedSince = undefined;
    feed.open(consumer, note.value.madeAt);
    const last = run?.at(-1);
    if (!run || !last || upTo <= seq) return false;
    await feed.deliverSkipped(run);
    await positions.swap(note, { ...note.value, seq: last.seq, seen: seenOf(last) });
    return last.seq < upTo;
  }

  async #read(info: StreamInfo, from: number, to: number): Promise<StoredMessage[]> {
    // Asked first, since a search of every replica for a deleted message is slow, and again, since it may go meanwhile.
    let standIn = await this.#standIn(from);
    const run = standIn ? [] : await readRun(this.#parts.bus, info, from, to);
    if (run.length === 0) standIn ??= await this.#standIn(from);
    return standIn ? [standIn] : run;
  }

  /** What stands for a message that an erasure has deleted from the archive. The consumer passes over those. */
  async #standIn(seq: number): Promise<StoredMessage | undefined> {
    return this.#feed.subscription.source.saga ? standInFor(this.#parts.bus, seq) : undefined;
  }

  /** The last sequence before those that the stream still has, in their own place or as a copy, from the feed's time on. */
  async #beforeFirst(info: StreamInfo): Promise<number> {
    let seq = droppedBy(info);
    while (seq > 0 && ((await this.#standIn(seq))?.at ?? 0) > this.#feed.since) seq--;
    return seq;
  }

  /** A subscription that this database does not know begins where its consumer is. */
  async #begin(info: StreamInfo): Promise<Note<StreamPosition> | undefined> {
    const { bus, positions } = this.#parts;
    const feed = this.#feed;
    const { last_seq } = info.state;
    const consumer = await ensureConsumer(bus, feed.durable, await firstAfter(bus, info, feed.since));
    const passed = passedBy(consumer, last_seq);
    const seq = (await feed.formerPosition()) ?? (passed > droppedBy(info) ? passed : await this.#beforeFirst(info));
    const message = seq > 0 ? await readMessage(bus, info.config.name, { seq }) : undefined;
    const position = {
      streamId: streamIdOf(info),
      seq,
      seen: message && seenOf(message),
      madeAt: Date.parse(consumer.created),
    };
    return positions.swap({ id: feed.topic, revision: 0 }, position);
  }

  /** The archive keeps its pages for the retention, whoever is away, so there is nothing to wait for. */
  async #expired(note: Note<StreamPosition>, dropped: number): Promise<Note<StreamPosition> | undefined> {
    const { dispatcher, positions } = this.#parts;
    const { seq } = note.value;
    if ((await positions.find(note.id))?.revision !== note.revision) return undefined;
    const message =
      `it was away for longer than the retention: pages ${seq + 1} to ${dropped} of the archive have expired, ` +
      "and it may have missed the sagas in them";
    const letterId = digest(this.#feed.durable.name, String(seq)).slice(0, 16);
    await dispatcher.raise({ letterId, topic: note.id, cause: "missed", message, attempts: 0 });
    return positions.swap(note, { ...note.value, seq: dropped });
  }

  /** A leader that was just deposed can show an old state, so on a cluster a loss has to last. */
  async #suspect(note: Note<StreamPosition>, info: StreamInfo, loss: Loss): Promise<boolean> {
    this.#feed.close();
    this.#doubtedSince ??= performance.now();
    const patienceMs = info.config.num_replicas > 1 ? this.#parts.bus.timings.logBehindMs : 0;
    return performance.now() - this.#doubtedSince >= patienceMs && this.#stop(note, info, loss);
  }

  async #stop(note: Note<StreamPosition>, info: StreamInfo, { what, seq }: Loss): Promise<true> {
    this.#feed.close();
    const lostAt = Date.now();
    const letterId = digest(this.#feed.durable.name, note.id, String(lostAt)).slice(0, 16);
    const message = `${what}, so the subscription is stopped. It goes on once this letter is discarded`;
    // Only the time of the last message read still holds.
    const seen = note.value.seen && { seq: 0, at: note.value.seen.at };
    const position = {
      streamId: streamIdOf(info),
      seq,
      seen,
      madeAt: note.value.madeAt,
      lostAt,
      stop: { letterId, message },
    };
    const stopped = await this.#parts.positions.swap(note, position);
    if (stopped) await this.#awaitPerson(stopped, position.stop);
    return true;
  }

  async #awaitPerson(note: Note<StreamPosition>, stop: NonNullable<StreamPosition["stop"]>): Promise<boolean> {
    const { bus, dispatcher, failures, positions } = this.#parts;
    const { durable } = this.#feed;
    this.#feed.close();
    const state = await failures.stateOf(stop.letterId);
    if (state === undefined) await dispatcher.raise({ ...stop, topic: note.id, cause: "lost", attempts: 0 });
    if (state !== "discarded") {
      // Its consumer keeps what is published meanwhile from being trimmed.
      await ensureConsumer(bus, durable, note.value.seq + 1);
      return false;
    }
    // What the consumer remembers may be of messages that no longer exist. It is made again at the position.
    await deleteConsumer(bus, durable);
    await positions.swap(note, { ...note.value, stop: undefined });
    this.#doubtedSince = undefined;
    return true;
  }
}

function seenOf({ seq, at }: StoredMessage): StreamPosition["seen"] {
  return { seq, at };
}

/** The floor of a consumer that began in the middle of its stream may be 0 until its first acknowledgement. */
function passedBy(consumer: ConsumerInfo, lastSeq: number): number {
  return Math.max(handledUpTo(consumer, lastSeq), Math.min(lastSeq, (consumer.config.opt_start_seq ?? 1) - 1));
}
