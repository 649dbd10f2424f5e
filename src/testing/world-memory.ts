// Skald cannot see into a world: its databases, stand-ins and closures. But a deterministic world's state follows from
// the calls that have changed it, in their order. So that list names the state, and decides every later answer.
import { hash } from "node:crypto";
import { toStoredText } from "../core/json-form.js";

/** What the world or the saga depends on, besides the content of messages. Whatever is set tells states apart. */
export interface Dependence {
  readonly clock: boolean;
  /** The attempt's number. */
  readonly attempt: boolean;
}

/** One call with its answer. If it has changed the world, it also stands for the state after it. */
interface Call {
  readonly cause: { readonly text: string };
  readonly answer: { readonly value: unknown };
  readonly changes: boolean;
  readonly before: Call | undefined;
  /** Another call in the same state. */
  readonly sibling: Call | undefined;
  next: Call | undefined;
  digest: string | undefined;
}

/** Some 300 MB. */
const maxCalls = 3_000_000;

/** Thrown when a recalled schedule asks what the world has never been asked. */
const unknownCall = new Error("the world has not answered this call before");

/** The answers of one cast's worlds, as a tree of calls. */
export class WorldMemory {
  readonly root: Call;
  readonly #causes = new Map<string, Call["cause"]>();
  readonly #answers = new Map<string, Call["answer"]>();
  #size = 0;

  constructor(readonly dependence: Dependence) {
    const links = { before: undefined, sibling: undefined, next: undefined };
    this.root = { cause: { text: "" }, answer: { value: undefined }, changes: true, ...links, digest: "" };
  }

  get isFull(): boolean {
    return this.#size >= maxCalls;
  }

  find(before: Call, text: string): Call | undefined {
    const cause = this.#causes.get(text);
    let call = before.next;
    while (call && call.cause !== cause) call = call.sibling;
    return call;
  }

  /** Returns nothing if the world has answered this call in another way before. */
  add(before: Call, text: string, value: unknown, gist: string, changes: boolean): Call | undefined {
    const answer = this.#answers.get(gist) ?? { value };
    this.#answers.set(gist, answer);
    const known = this.find(before, text);
    if (known) return known.answer === answer && known.changes === changes ? known : undefined;
    const cause = this.#causes.get(text) ?? { text };
    this.#causes.set(text, cause);
    this.#size++;
    before.next = { cause, answer, changes, before, sibling: before.next, next: undefined, digest: undefined };
    return before.next;
  }
}

/** One schedule's calls to its world. They are either made and remembered, or all answered from memory. */
export class WorldCalls {
  /** What the world has been seen to read. */
  readonly read = { clock: false, attempt: false };
  /** Whether the world has answered differently than it did before. */
  wavered = false;
  /** How many calls have changed the world. */
  changeCount = 0;
  readonly #memory: WorldMemory | undefined;
  readonly #now: () => number;
  #last: Call | undefined;

  constructor(
    now: () => number,
    memory?: WorldMemory,
    readonly recalls = false,
  ) {
    this.#now = now;
    this.#memory = memory;
    this.#last = memory?.root;
  }

  get dependence(): Dependence {
    return this.#memory?.dependence ?? this.read;
  }

  /** Names the world's state, alike in every process. */
  get digest(): string {
    const unnamed: Call[] = [];
    let call = this.#last;
    for (; call && call.digest === undefined; call = call.before) unnamed.push(call);
    let digest = call?.digest ?? "";
    for (const each of unnamed.reverse()) digest = each.digest = hash("sha256", digest + each.cause.text, "base64");
    return digest;
  }

  recall<T>(cause: string): T {
    const call = this.#memory?.find(this.#last as Call, this.#dated(cause));
    if (!call) throw unknownCall;
    this.#pass(call);
    return call.answer.value as T;
  }

  /** `gist` is the part of the answer that must be the same each time. */
  record(cause: string, answer: unknown, gist: unknown, changes = true): void {
    if (!this.#memory || this.wavered) return;
    const call = this.#memory.add(this.#last as Call, this.#dated(cause), answer, toStoredText([gist]), changes);
    if (call) this.#pass(call);
    else this.wavered = true;
  }

  /** Runs the user's own code, such as a webhook. A recalled schedule skips it, and gets nothing. */
  async run<T>(cause: string, code: () => T): Promise<Awaited<T> | undefined> {
    if (this.recalls) return this.recall<undefined>(cause);
    const result = await code();
    this.record(cause, undefined, null);
    return result;
  }

  #dated(cause: string): string {
    return this.dependence.clock ? `${this.#now()} ${cause}` : cause;
  }

  #pass(call: Call): void {
    if (!call.changes) return;
    this.#last = call;
    this.changeCount++;
  }
}
