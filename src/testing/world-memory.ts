// Skald cannot see into a world: its databases, stand-ins and closures. But a deterministic world's state follows from
// the calls that have changed it, in their order. So that list names the state, and decides every later answer.
// A world with `stateOf` names each participant's state itself, so that different lists can lead to the same one.
import { hash } from "node:crypto";
import { toStoredText } from "../core/json-form.js";
import type { World } from "./check.js";
import { digestOf, tellsStates, withoutBarrier } from "./participant-states.js";
import type { Dependence } from "./saga-key.js";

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
  /** The state that `stateOf` has named after it. That has no call before it. */
  leadsTo: Call | undefined;
}

/** Some 300 MB. */
const maxCalls = 3_000_000;

/** To make every call and confirm all states is costly, so it is done in the first worlds and then now and again. */
const alwaysConfirmed = 50;
const confirmEvery = 32;
/** Schedules this short are few, and show most bugs. So their worlds must not pass on the word of a `stateOf` with a gap. */
const maxFaultsAlwaysConfirmed = 1;

/** Thrown when a recalled schedule asks what the world has never been asked. */
const unknownCall = new Error("the world has not answered this call before");

/** The answers of one check's worlds, as a tree of calls. */
export class WorldMemory {
  /** Whether each participant has a tree of its own. The first world says. */
  isParted: boolean | undefined;
  /** Whether the invariants have ever read an outcome's failure. */
  readsFailures = false;
  #worldCount = 0;
  readonly #states = new Map<string, Call>();
  /** A named state may have thousands of calls, which are too many for a chain of siblings. */
  readonly #firstCalls = new Map<Call, Map<string, Call>>();
  readonly #causes = new Map<string, Call["cause"]>();
  readonly #answers = new Map<string, Call["answer"]>();
  #size = 0;

  constructor(readonly dependence: Dependence) {}

  get isFull(): boolean {
    return this.#size >= maxCalls;
  }

  /** Counts one more real world, and says whether it may put off the calls whose answers are known. */
  nextWorldDefers(faultCount: number): boolean {
    const count = ++this.#worldCount;
    const confirms = faultCount <= maxFaultsAlwaysConfirmed || count <= alwaysConfirmed || count % confirmEvery === 0;
    return this.isParted === true && !confirms;
  }

  stateNamed(digest: string): Call {
    const known = this.#states.get(digest);
    if (known) return known;
    const links = { before: undefined, sibling: undefined, next: undefined };
    const state = {
      cause: { text: "" },
      answer: { value: undefined },
      changes: true,
      ...links,
      digest,
      leadsTo: undefined,
    };
    this.#states.set(digest, state);
    this.#firstCalls.set(state, new Map());
    return state;
  }

  find(before: Call, text: string): Call | undefined {
    if (!before.before) return this.#firstCalls.get(before)?.get(text);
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
    const sibling = before.next;
    before.next = { cause, answer, changes, before, sibling, next: undefined, digest: undefined, leadsTo: undefined };
    this.#firstCalls.get(before)?.set(text, before.next);
    return before.next;
  }
}

/** Stands in the place of a participant's name, for a call that may concern any of them. */
const whole = "";

/**
 * `real` makes every call. `recall` makes none. `defer` answers a participant's calls from memory until it is asked
 * something new, and only then makes them. So a participant that has nothing new to say is never called.
 */
export type Calling = "real" | "recall" | "defer";

/** One schedule's calls to its world. */
export class WorldCalls {
  /** What the world has been seen to read. */
  readonly read = { clock: false, attempt: false };
  /** Whether the world has answered differently than it did before. */
  wavered = false;
  readonly #memory: WorldMemory | undefined;
  readonly #now: () => number;
  /** The state of the whole, and in a parted world that of each participant. */
  readonly #states = new Map<string, Call>();
  /** By participant: the calls that have been put off, in their order. */
  readonly #deferred = new Map<string, (() => Promise<void>)[]>();
  #world: World | undefined;
  readonly recalls: boolean;
  readonly defers: boolean;

  constructor(now: () => number, memory?: WorldMemory, calling: Calling = "real") {
    this.#now = now;
    this.#memory = memory;
    this.recalls = calling === "recall";
    this.defers = calling === "defer";
  }

  get dependence(): Dependence {
    return this.#memory?.dependence ?? this.read;
  }

  get readsFailures(): boolean {
    return this.#memory?.readsFailures ?? true;
  }

  recordFailureRead(): void {
    if (this.#memory) this.#memory.readsFailures = true;
  }

  get isParted(): boolean {
    return this.#memory?.isParted === true;
  }

  /** Names the world's state, alike in every process. */
  get digest(): string {
    return [...this.#states.values()].map(digestAfter).join();
  }

  digestOf(participant: string): string {
    return digestAfter(this.#stateOf(participant));
  }

  async open(world: World): Promise<void> {
    const memory = this.#memory;
    if (!memory) return;
    this.#world = world;
    memory.isParted ??= tellsStates(world);
    this.#states.set(whole, memory.stateNamed(whole));
    for (const { name } of memory.isParted ? world.participants : []) {
      const first = memory.stateNamed(name);
      first.leadsTo ??= memory.stateNamed(await digestOf(world, name));
      this.#states.set(name, first.leadsTo);
    }
  }

  recall<T>(cause: string, participant = whole): T {
    const call = this.#memory?.find(this.#stateOf(participant) as Call, this.#inFull(cause, participant));
    if (!call) throw unknownCall;
    this.#pass(call, participant);
    return call.answer.value as T;
  }

  /** Whether a call's answer is known, and that of each call that `follow` names after an answer. */
  knows(cause: string, participant = whole, follow?: (answer: unknown) => string | undefined): boolean {
    let call = this.#stateOf(participant);
    for (let next: string | undefined = cause; call && next !== undefined; next = follow?.(call?.answer.value)) {
      call = this.#memory?.find(call, this.#inFull(next, participant));
    }
    return call !== undefined;
  }

  defer(participant: string, call: () => Promise<void>): void {
    this.#deferred.set(participant, [...(this.#deferred.get(participant) ?? []), call]);
  }

  /** Makes the calls that have been put off, of one participant or of all. */
  async catchUp(participant?: string): Promise<void> {
    for (const [name, calls] of this.#deferred) {
      if (participant !== undefined && name !== participant) continue;
      for (const call of calls.splice(0)) await call();
    }
  }

  /** `gist` is the part of the answer that must be the same each time. */
  record(cause: string, answer: unknown, gist: unknown, changes = true, participant = whole): void {
    if (!this.#memory || this.wavered) return;
    const [before, text] = [this.#stateOf(participant) as Call, this.#inFull(cause, participant)];
    const call = this.#memory.add(before, text, answer, toStoredText([gist]), changes);
    if (call) this.#pass(call, participant);
    else this.wavered = true;
  }

  /** Has a parted world name the state that a participant's last call has led to, unless that is known. */
  async askState(participant: string): Promise<void> {
    const last = this.#states.get(participant);
    if (!last?.before || !this.#memory || this.wavered) return;
    last.leadsTo = this.#memory.stateNamed(await digestOf(this.#world as World, participant));
    this.#states.set(participant, last.leadsTo);
  }

  /** At a schedule's end: a state that is not the one remembered shows that `stateOf` leaves something out. */
  async confirmStates(): Promise<void> {
    if (this.defers) return;
    for (const [name, { before, digest }] of this.#states) {
      if (name !== whole && !before) this.wavered ||= digest !== (await digestOf(this.#world as World, name));
    }
  }

  /** Runs the user's own code, such as a webhook. A recalled schedule skips it, and gets nothing. */
  async run<T>(cause: string, code: () => T): Promise<Awaited<T> | undefined> {
    if (this.recalls) return this.recall<undefined>(cause);
    const result = await code();
    this.record(cause, undefined, null);
    return result;
  }

  #stateOf(participant: string): Call | undefined {
    return this.#states.get(this.isParted ? participant : whole);
  }

  #inFull(cause: string, participant: string): string {
    const placed =
      this.isParted && participant === whole
        ? `${[...this.#states.values()].map(digestAfter).map(withoutBarrier)} ${cause}`
        : cause;
    return this.dependence.clock ? `${this.#now()} ${placed}` : placed;
  }

  #pass(call: Call, participant: string): void {
    if (call.changes) this.#states.set(this.isParted ? participant : whole, call.leadsTo ?? call);
  }
}

function digestAfter(last: Call | undefined): string {
  const unnamed: Call[] = [];
  let call = last;
  for (; call && call.digest === undefined; call = call.before) unnamed.push(call);
  let digest = call?.digest ?? "";
  for (const each of unnamed.reverse()) digest = each.digest = hash("sha256", digest + each.cause.text, "base64");
  return digest;
}
