// How each kind of row leaves the outbox.
import { messageOf, SkaldError } from "../core/errors.js";
import { fromStoredText } from "../core/json-form.js";
import type { EventMeter } from "../telemetry/event-meter.js";
import { encode } from "../transport/codec.js";
import { JetStreamError, store, streamInfo } from "../transport/jetstream/api.js";
import { unlessAltered } from "../transport/keys.js";
import { ask } from "../transport/wire.js";
import type { LetterDraft } from "./dispatcher.js";
import { digest, startTopic } from "./event-type.js";
import type { FeedParts } from "./feed.js";
import type { Send } from "./relay.js";
import { decryptRow, type OutboxRow } from "./stores/outbox-row.js";
import { encryptEvent } from "./streams/stored-events.js";
import { eventStream } from "./streams/streams.js";

export interface SenderParts extends FeedParts {
  readonly meter: EventMeter;
  /** Runs the work once the streams of events exist, and their upkeep runs. */
  withStreams(work: () => Promise<void>): Promise<void>;
  makeRoom(): Promise<void>;
}

/** No later attempt can send this row, unless a person changes something. */
class Unsendable extends Error {}

const answerWithinMs = 5000;
/** What JetStream adds to each message, generously. */
const overheadBytes = 256;

export function sendersFor(parts: SenderParts): Record<OutboxRow["kind"], Send> {
  const { bus, registry, dispatcher, meter } = parts;
  const { events } = registry.store;
  const remove = (sent: [OutboxRow, unknown][]): Promise<void> => events.remove(sent.map(([{ id }]) => id));

  /** `finish` gets the rows that were sent. One that can never be becomes a dead letter. */
  async function sendEach<T>(
    rows: readonly OutboxRow[],
    send: (row: OutboxRow) => Promise<T>,
    finish: (sent: [OutboxRow, T][]) => Promise<void>,
  ): Promise<void> {
    const sent: [OutboxRow, T][] = [];
    const attempt = async (row: OutboxRow): Promise<void> => {
      // A row that was altered stays as it is, and so is not JSON. One whose key is missing waits.
      const clear = unlessAltered(() => decryptRow(registry.store.cipher?.keys ?? bus.keys, row)) ?? row;
      try {
        sent.push([row, await send(clear)]);
      } catch (error) {
        if (!(error instanceof Unsendable)) throw error;
        await parts.withStreams(() => dispatcher.raise(letterOn(clear, error.message), undefined, clear));
        await events.remove([row.id]);
      }
    };
    const results = await Promise.allSettled(rows.map(attempt));
    if (sent.length > 0) await finish(sent);
    const failure = results.find((result) => result.status === "rejected");
    if (!failure) return;
    // A few rows that fail must not slow down the rest.
    if (sent.length === 0) throw failure.reason;
    parts.loops.failed("sending a row of the outbox", failure.reason);
  }

  function messageIn({ kind, name, body }: OutboxRow): { subject: string; fields: object; bytes: Uint8Array } {
    try {
      const { subjects } = bus;
      const subject =
        kind === "event" ? subjects.event(name) : subjects.request(kind === "start" ? kind : "complete", name);
      const fields = fromStoredText<object>(body);
      const bytes = kind === "event" ? encryptEvent(bus, name, encode(fields)) : encode(fields);
      if (bytes.length <= bus.maxPayload) return { subject, fields, bytes };
      throw new Error(`it has ${bytes.length} bytes, and the NATS server's max_payload is ${bus.maxPayload}`);
    } catch (error) {
      // A parser's message quotes its input.
      throw new Unsendable(error instanceof SyntaxError ? "its body is not JSON" : messageOf(error));
    }
  }

  async function publish(row: OutboxRow): Promise<number> {
    const { subject, bytes } = messageIn(row);
    try {
      return await store(bus, subject, bytes);
    } catch (error) {
      if (!(error instanceof JetStreamError)) throw error;
      const { name, max_bytes } = (await streamInfo(bus, eventStream(bus, "events"))).config;
      if (max_bytes < 0 || bytes.length + overheadBytes <= max_bytes) throw error;
      throw new Unsendable(`it has ${bytes.length} bytes, and all of ${name} may have ${max_bytes}`);
    }
  }

  async function keepCopies(sent: [OutboxRow, number][]): Promise<void> {
    for (const [{ name }] of sent) meter.published(name);
    const copies = sent.map(([{ id, name, body }, seq]) => ({ id, name, body, seq, sentAt: Date.now() }));
    await events.witness.keepCopies({ source: registry.name, namespace: bus.subjects.namespace }, copies);
  }

  return {
    async event(rows) {
      await parts
        .withStreams(() => sendEach(rows, publish, keepCopies))
        .catch(async (error) => {
          if (error instanceof JetStreamError && error.storageFull) await parts.makeRoom();
          throw error;
        });
    },
    start: (rows) =>
      sendEach(
        rows,
        async (row) => {
          const { bytes } = messageIn(row);
          try {
            await dispatcher.askToStart(row.name, bytes);
          } catch (error) {
            // While no engine answers, the row waits, however long that takes.
            if (!(error instanceof SkaldError) || error.retryable) throw error;
            await parts.withStreams(() => dispatcher.first({ topic: startTopic(row.name), body: bytes }));
          }
        },
        remove,
      ),
    verdict: (rows) =>
      sendEach(
        rows,
        async (row) => {
          const { subject, fields } = messageIn(row);
          await ask(bus, subject, fields, answerWithinMs).catch((error) => {
            if (!(error instanceof SkaldError) || error.retryable) throw error;
            throw new Unsendable(`the engine refused it: ${error.message}`);
          });
        },
        remove,
      ),
  };
}

function letterOn({ id, source, kind, name, body }: OutboxRow, why: string): LetterDraft {
  const letterId = digest(source, "outbox", id).slice(0, 16);
  const topic = kind === "event" ? name : `${kind}.${name}`;
  const message = `the ${kind} cannot leave the outbox: ${why}`;
  return { letterId, topic, ...idsIn(body), cause: "unsendable", message, attempts: 1 };
}

function idsIn(body: string): { eventId?: string; correlationId?: string } {
  try {
    const { eventId, id, correlationId = id } = fromStoredText<Record<string, string | undefined>>(body);
    return { eventId, correlationId };
  } catch {
    return {};
  }
}
