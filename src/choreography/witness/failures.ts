// A failed event is noted in its participant's database before it goes into the queue of retries or the dead letters.
// Whatever those streams lose is then stored again.
import type { Logger } from "pino";
import type { Bus } from "../../transport/bus.js";
import { asBuffer } from "../../transport/jetstream/api.js";
import { digest, type EventLetter } from "../event-type.js";
import type { EventRegistry } from "../registry.js";
import type { OutboxRow } from "../stores/outbox-row.js";
import { ActionLog, type PlacedAction } from "../streams/letter-actions.js";
import {
  findEventLetter,
  findRetry,
  queueRetry,
  type Retry,
  readOwnLetters,
  retryOf,
  storeEventLetter,
} from "../streams/letters.js";
import { type Note, Notes } from "./notes.js";

/** A `body` is in base64. */
type Failure =
  /** `seq` is its place in the queue, which is 0 until its first delivery from there. */
  | {
      readonly state: "retrying";
      readonly retry: Omit<Retry, "body">;
      readonly body: string;
      readonly seq: number;
      readonly at: number;
    }
  /** `row` is what could not leave the outbox. */
  | { readonly state: "open"; readonly letter: EventLetter; readonly body?: string; readonly row?: OutboxRow }
  | { readonly state: "discarded"; readonly at: number };

const pageSize = 100;
/** A discard is remembered until every subscription has surely seen it. */
const minKeepMs = 86_400_000;

export class Failures {
  readonly #bus: Bus;
  readonly #registry: EventRegistry;
  readonly #logger: Logger;
  readonly #keepMs: number;
  readonly #failures: Notes<Failure>;
  readonly #actions: Notes<PlacedAction>;
  readonly #log: ActionLog;
  /** Each pass looks at one page of each kind, and the next goes on from here. */
  readonly #after = { failure: "", action: "" };

  constructor(bus: Bus, registry: EventRegistry, keepMs: number) {
    const scope = { source: registry.name, namespace: bus.subjects.namespace };
    this.#bus = bus;
    this.#registry = registry;
    this.#logger = bus.logger.child({ participant: registry.name });
    this.#keepMs = Math.max(keepMs, minKeepMs);
    this.#failures = new Notes(registry.store.events.witness, scope, "failure");
    this.#actions = new Notes(registry.store.events.witness, scope, "action");
    this.#log = new ActionLog(bus, registry.name);
  }

  async queue(letterId: string, retry: Retry): Promise<void> {
    await this.#noteRetry(letterId, retry, 0);
    await queueRetry(this.#bus, retry);
  }

  /** Notes a retry's place in the queue, and returns how many attempts its event has had. */
  async takeRetry(letterId: string, retry: Retry, seq: number): Promise<number> {
    const noted = (await this.#failures.find(letterId))?.value;
    const known = noted?.state === "retrying" ? noted : undefined;
    const attempts = Math.max(retry.attempts, known?.retry.attempts ?? 0);
    if (known?.seq !== seq) await this.#noteRetry(letterId, { ...retry, attempts }, seq);
    return attempts;
  }

  /** By compare-and-set, since an erasure may be putting its letter in the retry's place. */
  async countAttempts(letterId: string, attempts: number): Promise<void> {
    const note = await this.#failures.find(letterId);
    if (note?.value.state !== "retrying") return;
    await this.#failures.swap(note, { ...note.value, retry: { ...note.value.retry, attempts } });
  }

  #noteRetry(letterId: string, { body, ...retry }: Retry, seq: number): Promise<void> {
    return this.#failures.put(letterId, { state: "retrying", retry, body: toText(body), seq, at: Date.now() });
  }

  async raise(letter: EventLetter, body?: Uint8Array, row?: OutboxRow): Promise<void> {
    await this.#failures.put(letter.letterId, { state: "open", letter, body: body && toText(body), row });
    await storeEventLetter(this.#bus, letter, body);
  }

  forget(letterId: string): Promise<void> {
    return this.#failures.drop(letterId);
  }

  among(letterIds: readonly string[]): Promise<string[]> {
    return this.#failures.among(letterIds);
  }

  async stateOf(letterId: string): Promise<Failure["state"] | undefined> {
    return (await this.#failures.find(letterId))?.value.state;
  }

  /** Whether a retry that is still queued has been overtaken by an erasure, and is to be dropped. */
  async isErased(letterId: string): Promise<boolean> {
    const failure = (await this.#failures.find(letterId))?.value;
    // A person may have discarded the erasure's letter already.
    return failure?.state === "discarded" || (failure?.state === "open" && failure.letter.cause === "missed");
  }

  /** Notes the letters that the stream has and this database lacks. */
  async adoptLetters(): Promise<void> {
    for await (const { letter, body } of readOwnLetters(this.#bus, this.#registry.name)) {
      const open = { state: "open", letter, body: body && toText(body) } as const;
      await this.#failures.swap({ id: letter.letterId, revision: 0 }, open);
    }
  }

  /** Follows what operators have done, and stores again what is missing. Returns whether there is more to do at once. */
  async heal(): Promise<boolean> {
    const failures = await this.#page("failure", this.#failures);
    const missing = [];
    for (const note of failures) if (await this.#isMissing(note)) missing.push(note);
    // After the look: an action is recorded before its letter is deleted, so a letter that a person closed is not missed.
    for await (const placed of this.#log.news()) await this.#follow(placed);
    let healed = 0;
    for (const note of missing) if (await this.#restore(note)) healed++;
    for (const note of await this.#page("action", this.#actions)) if (await this.#restoreAction(note)) healed++;
    if (healed === 0) return false;
    this.#logger.error(
      { count: healed },
      "the broker had lost retries, dead letters or actions; they are stored again",
    );
    return true;
  }

  async #page<T>(kind: "failure" | "action", notes: Notes<T>): Promise<Note<T>[]> {
    const page = await notes.after(this.#after[kind], pageSize);
    this.#after[kind] = page[pageSize - 1]?.id ?? "";
    return page;
  }

  async #isMissing({ id, value }: Note<Failure>): Promise<boolean> {
    switch (value.state) {
      case "discarded":
        if (Date.now() - value.at > this.#keepMs) await this.forget(id);
        return false;
      case "open":
        return (await findEventLetter(this.#bus, value.letter))?.letter.at !== value.letter.at;
      case "retrying": {
        if (value.seq === 0) return Date.now() - value.at > 2 * this.#bus.timings.verifyEventsEveryMs;
        const found = await findRetry(this.#bus, value.seq);
        return found?.participant !== this.#registry.name || toText(found.body) !== value.body;
      }
    }
  }

  /** A note that has changed since the look is no longer about what was missing. */
  async #restore(seen: Note<Failure>): Promise<boolean> {
    const { id, value } = seen;
    if (value.state === "retrying") {
      const noted = await this.#failures.swap(seen, { ...value, seq: 0, at: Date.now() });
      if (noted) await queueRetry(this.#bus, { ...value.retry, body: toBytes(value.body) });
      return noted !== undefined && value.seq > 0;
    }
    if (value.state !== "open" || (await this.#failures.find(id))?.revision !== seen.revision) return false;
    await storeEventLetter(this.#bus, value.letter, value.body === undefined ? undefined : toBytes(value.body));
    return true;
  }

  /** Following one twice does no harm. */
  async #follow(noted: PlacedAction): Promise<void> {
    const { action, at, letter, event } = noted.action;
    const now = Date.now();
    if (action === "discard" && event) {
      await this.#registry.subscriptions.get(letter.topic)?.release(event, this.#bus.subjects.namespace);
    }
    if (now - at < this.#keepMs) {
      await this.#actions.put(`${at}-${digest(letter.letterId, action).slice(0, 16)}`, noted);
    }
    const note = await this.#failures.find(letter.letterId);
    if (note?.value.state !== "open" || note.value.letter.at !== letter.at) return;
    const { body, row } = note.value;
    if (action === "discard") {
      await this.#failures.swap(note, { state: "discarded", at: now });
    } else if (row) {
      const { store } = this.#registry;
      await store.transaction((tx) => store.events.add(tx, { ...row, createdAt: now }));
      await this.#failures.swap(note, { state: "discarded", at: now });
    } else if (body !== undefined) {
      await this.#failures.swap(note, { state: "retrying", retry: retryOf(letter), body, seq: 0, at: now });
    }
  }

  async #restoreAction({ id, value }: Note<PlacedAction>): Promise<boolean> {
    if (Date.now() - value.action.at > this.#keepMs) {
      await this.#actions.drop(id);
      return false;
    }
    const seq = await this.#log.restore(value);
    if (seq !== undefined) await this.#actions.put(id, { ...value, seq });
    return seq !== undefined;
  }
}

const toText = (bytes: Uint8Array): string => asBuffer(bytes).toString("base64");
const toBytes = (text: string): Uint8Array => Buffer.from(text, "base64");
