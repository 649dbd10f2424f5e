// Holds a saga to Skald's promise by what was sent and what the participants answered, heard by the engine or not.
import { type CommandStep, type FirstOfStep, itemPrefix, type Node, type SagaDefinition } from "../core/definition.js";
import type { CommandMessage, Op, Reply } from "../core/protocol.js";
import type { SagaState } from "../core/state.js";

/** Moments are counts of the oracle's own observations. */
export interface Trail {
  readonly sentAt: Partial<Record<Op, number>>;
  /** The participant's first verdict on the step's `run`. */
  verdict?: "done" | "rejected" | "fenced";
  verdictAt?: number;
  undoneAt?: number;
}

export class Oracle {
  readonly trails = new Map<string, Trail>();
  readonly #contradictions: string[] = [];
  #moment = 0;

  /** Its part of a state's key. */
  get state(): unknown {
    return [[...this.trails], this.#contradictions];
  }

  sent({ step, op }: Pick<CommandMessage, "step" | "op">): void {
    this.#trail(step).sentAt[op] ??= ++this.#moment;
  }

  answered({ step, op }: Pick<CommandMessage, "step" | "op">, { outcome }: Reply): void {
    if (outcome === "retry" || outcome === "pending") return;
    const trail = this.#trail(step);
    if (op === "undo") {
      if (outcome === "done") trail.undoneAt ??= ++this.#moment;
    } else if (trail.undoneAt !== undefined) {
      if (outcome === "done") this.#contradictions.push(`${step} was done after its undo`);
    } else if (trail.verdict && trail.verdict !== outcome) {
      this.#contradictions.push(`${step} was first ${trail.verdict} and then ${outcome}`);
    } else {
      trail.verdict = outcome;
      trail.verdictAt ??= ++this.#moment;
    }
  }

  /** One sentence for each breach so far. */
  breaches(definition: SagaDefinition, state: SagaState): string[] {
    const audit = new Audit(this.trails, state);
    const undos = audit.inOrder(definition.steps, "");
    if (audit.passed && (state.failure || undos.firstSentAt < Infinity)) {
      audit.found.push(`it compensates although ${audit.passed} passed the point of no return`);
    }
    return [...this.#contradictions, ...audit.found];
  }

  #trail(step: string): Trail {
    const trail = this.trails.get(step) ?? { sentAt: {} };
    this.trails.set(step, trail);
    return trail;
  }
}

/** When the first undo of some steps was sent, and when the last was done: Infinity while one is owed. */
interface Undos {
  readonly firstSentAt: number;
  readonly lastDoneAt: number;
}

const noUndos: Undos = { firstSentAt: Infinity, lastDoneAt: 0 };

function merge(a: Undos, b: Undos): Undos {
  return { firstSentAt: Math.min(a.firstSentAt, b.firstSentAt), lastDoneAt: Math.max(a.lastDoneAt, b.lastDoneAt) };
}

class Audit {
  readonly found: string[] = [];
  passed: string | undefined;
  readonly #trails: ReadonlyMap<string, Trail>;
  readonly #state: SagaState;

  constructor(trails: ReadonlyMap<string, Trail>, state: SagaState) {
    this.#trails = trails;
    this.#state = state;
  }

  inOrder(nodes: readonly Node[], prefix: string): Undos {
    return nodes.reduceRight((later, node) => {
      const own = this.#node(node, prefix);
      const name = prefix + ("name" in node ? node.name : "a parallel group");
      if (own.firstSentAt < later.lastDoneAt) this.found.push(`${name} was undone before a later step`);
      return merge(own, later);
    }, noUndos);
  }

  #node(node: Node, prefix: string): Undos {
    if (node.kind === "parallel") return node.steps.map((step) => this.#node(step, prefix)).reduce(merge, noUndos);
    const step = prefix + node.name;
    const task = this.#state.tasks.find((candidate) => candidate.step === step);
    if (task?.phase === "skipped") return noUndos;
    if ("command" in node) return this.#command(node, step);
    if (this.#state.end?.status === "completed" && task?.phase !== "done") {
      this.found.push(`it completed without ${step}`);
    }
    if (node.kind === "firstOf" && task) return this.#alternatives(node, step);
    if (node.kind === "saga" && task) return this.inOrder(node.steps, `${step}.`);
    if (node.kind !== "each") return noUndos;
    return (task?.keys ?? []).map((key) => this.inOrder(node.steps, itemPrefix(step, key))).reduce(merge, noUndos);
  }

  /** None may be sent until all before it are known to have had no effect. A check has none in any case. */
  #alternatives({ steps }: FirstOfStep, group: string): Undos {
    const sent = steps
      .map((node) => ({ node, step: `${group}.${node.name}`, ...this.#trails.get(`${group}.${node.name}`) }))
      .filter(({ sentAt }) => sentAt?.run !== undefined);
    if (this.#state.end?.status === "completed" && sent.length === 0) this.found.push(`it completed without ${group}`);
    return sent.reduce((undos, { node, step, verdict, verdictAt = Infinity }, index) => {
      const next = sent[index + 1];
      if (!next) return merge(undos, this.#command(node, step, true));
      if (node.kind !== "check" && (verdict === "done" || verdictAt > (next.sentAt?.run as number))) {
        this.found.push(`${next.step} was tried although ${step} may have taken effect`);
      }
      return undos;
    }, noUndos);
  }

  #command({ kind, accept }: CommandStep, step: string, isAlternative = false): Undos {
    const { sentAt = {}, verdict, undoneAt } = this.#trails.get(step) ?? {};
    const status = this.#state.end?.status;
    const sent = sentAt.run !== undefined;
    if (kind === "undoOnly") {
      if (status === "compensated" && verdict !== "done") this.found.push(`it compensated without ${step}`);
      if (status === "completed" && sent) this.found.push(`it completed although ${step} ran`);
      return { firstSentAt: sentAt.run ?? Infinity, lastDoneAt: verdict === "done" ? (sentAt.run ?? 0) : Infinity };
    }
    if (kind === "retryable" ? sent : kind === "pivot" && verdict === "done") this.passed = step;
    if (status === "completed" && verdict !== "done" && !(accept && verdict === "rejected")) {
      this.found.push(`it completed without ${step}`);
    }
    if (status === "completed" && sentAt.undo) this.found.push(`it completed although ${step} was undone`);
    if (kind === "pivot" && sent && !verdict && this.#state.failure) {
      this.found.push(`it compensates on a guess about ${step}`);
    }
    const settled = isAlternative && verdict === "fenced" && sentAt.undo === undefined;
    const owed = kind === "compensable" && sent && verdict !== "rejected" && !settled;
    if (status === "compensated" && owed && !undoneAt) this.found.push(`it compensated without undoing ${step}`);
    return { firstSentAt: sentAt.undo ?? Infinity, lastDoneAt: owed ? (undoneAt ?? Infinity) : 0 };
  }
}
