// Spares a decision the walk through those items of an `each` that have not changed. A task is replaced whenever it
// changes, so an item whose walk started nothing will start nothing for as long as the tasks that it read are the same.
import type { Decision } from "./decision.js";
import type { Task } from "./state.js";
import { positionOf, scanUpTo } from "./step-index.js";

interface Read {
  readonly position: number;
  readonly task: Task;
}

interface QuietWalk {
  readonly reads: readonly Read[];
  readonly finished: boolean;
}

/** By an `each`'s keys going forward, and by the saga's failure going back; then by the `each`'s step and the item. */
const known = new WeakMap<object, Map<string, QuietWalk[]>>();

/** One walk's reads of tasks. */
export class QuietItems {
  readonly #decision: Decision;
  /** Those of the item that is being walked. */
  #reads: Read[] | undefined;

  constructor(decision: Decision) {
    this.#decision = decision;
  }

  task(step: string): Task | undefined {
    const { tasks } = this.#decision.state;
    const position = positionOf(tasks, step);
    if (position < 0) return undefined;
    const task = tasks[position] as Task;
    this.#reads?.push({ position, task });
    return task;
  }

  /** Wraps `walk`, which says whether the item at an index is finished. */
  skipping({ step, keys }: Task, walk: (index: number) => boolean): (index: number) => boolean {
    const decision = this.#decision;
    if (!keys || decision.state.tasks.length <= scanUpTo) return walk;
    const direction = decision.state.failure ?? keys;
    const bySteps = known.get(direction) ?? new Map<string, QuietWalk[]>();
    const walks = bySteps.get(step) ?? new Array<QuietWalk>(keys.length);
    known.set(direction, bySteps.set(step, walks));
    return (index) => {
      const outer = this.#reads;
      let last = walks[index];
      if (!last || !stillHold(last.reads, decision.state.tasks)) {
        const emitted = decision.events.length;
        this.#reads = [];
        last = { reads: this.#reads, finished: walk(index) };
        this.#reads = outer;
        if (decision.events.length === emitted) walks[index] = last;
      }
      if (outer) for (const read of last.reads) outer.push(read);
      return last.finished;
    };
  }
}

function stillHold(reads: readonly Read[], tasks: readonly Task[]): boolean {
  for (const { position, task } of reads) if (tasks[position] !== task) return false;
  return true;
}
