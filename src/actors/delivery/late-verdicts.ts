// Verdicts that no delivery waits for. Most are repeats, but one may contradict what a person has told its saga.
import pLimit from "p-limit";
import type { Decided } from "../../core/decide.js";
import { messageOf, SkaldError } from "../../core/errors.js";
import type { Replied } from "../../core/inputs.js";
import { contradictionOf, type Landed, lateEffectLetter, stepWithKey } from "../../core/late-effects.js";
import { splitSagaKey } from "../../core/names.js";
import type { DeadLetter } from "../../core/protocol.js";
import { readableDecisions } from "../../persistence/lost-sagas.js";
import { storeNotice } from "../../persistence/notices.js";
import type { PartitionStore } from "../../persistence/partition-store.js";
import { retry } from "../../runtime/retry.js";
import type { Bus } from "../../transport/bus.js";
import type { SagaSupervisor } from "../saga/saga-supervisor.js";
import { replyEnvelope } from "./replies.js";

/** What a verdict says, without its payload. */
type News = Omit<Landed, "step"> & { readonly key: string };

const checkForMs = 60_000;

export async function raiseLateEffect(bus: Bus, letter: DeadLetter): Promise<void> {
  await storeNotice(bus, letter);
  const { message: _, ...about } = letter;
  bus.logger.error(about, "an effect landed too late: dead letter");
}

export class LateVerdicts {
  readonly #bus: Bus;
  readonly #store: PartitionStore;
  readonly #sagas: SagaSupervisor;
  /** By saga. After an outage there are many repeats, and each saga's journal may have to come from the archive. */
  readonly #unchecked = new Map<string, Map<string, News>>();
  readonly #oneByOne = pLimit(1);

  constructor(bus: Bus, store: PartitionStore, sagas: SagaSupervisor) {
    this.#bus = bus;
    this.#store = store;
    this.#sagas = sagas;
  }

  /** No closure here may name the input, or a reply would stay decoded for as long as it waits. */
  take(sagaKey: string, input: Replied, body: Uint8Array | undefined): void {
    const news = newsIn(input);
    const check = (): void => news && this.#checkInTurn(sagaKey, news);
    if (this.#store.entries.get(sagaKey)?.ended !== false) {
      check();
      return;
    }
    // The saga has it first: a stuck one may still take it, and a resolve may be ahead of it in the mailbox.
    const envelope = replyEnvelope(input, body, check);
    const done = (decided: Decided): void => {
      envelope.done?.(decided);
      if (decided.state.interventions?.some(({ action }) => action === "resolve" || action === "abandon")) check();
    };
    this.#sagas.send(sagaKey, { ...envelope, done });
  }

  #checkInTurn(sagaKey: string, news: News): void {
    const waiting = this.#unchecked.get(sagaKey);
    const all = (waiting ?? new Map<string, News>()).set(`${news.key} ${news.op} ${news.outcome}`, news);
    if (waiting) return;
    this.#unchecked.set(sagaKey, all);
    const bus = this.#bus;
    // The participant does not repeat a reply, so this outlasts the partition's ownership.
    const mayRepeat = (error: unknown): boolean => error instanceof SkaldError && error.retryable && !bus.closed;
    this.#oneByOne(() => {
      this.#unchecked.delete(sagaKey);
      return retry(() => this.#check(sagaKey, all.values()), { mayRepeat, forMs: checkForMs });
    }).catch((error) => {
      const about = { ...splitSagaKey(sagaKey), error: messageOf(error) };
      if (!bus.closed) bus.logger.warn(about, "a late reply could not be compared with its journal: run skald audit");
    });
  }

  async #check(sagaKey: string, all: Iterable<News>): Promise<void> {
    const { entries, archive } = this.#store;
    const entry = entries.get(sagaKey) ?? (await archive.index.find(sagaKey));
    const events = entry ? readableDecisions(entry).flat() : [];
    for (const { key, op, outcome } of all) {
      const step = stepWithKey(events, key);
      const message = step !== undefined && contradictionOf(events, { step, op, outcome });
      if (!message) continue;
      const about = { ...splitSagaKey(sagaKey), step, at: Date.now(), message };
      await raiseLateEffect(this.#bus, lateEffectLetter(about, key, op));
    }
  }
}

function newsIn({ key, op, reply: { outcome } }: Replied): News | undefined {
  if (outcome === "pending") return undefined;
  if (op === "undo") return outcome === "done" ? { key, op, outcome } : undefined;
  // A run is also answered `fenced` once it has been undone. Only a settle's says that it never ran.
  return op === "run" && outcome === "fenced" ? undefined : { key, op: "run", outcome };
}
