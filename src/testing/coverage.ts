import { type Command, commandName } from "../core/contract.js";
import { pathOf } from "../core/definition.js";
import { messageOf, SkaldError } from "../core/errors.js";
import type { Verdict } from "../core/protocol.js";
import { checkRejection } from "../participants/barrier/handler-outcome.js";
import type { Participant } from "../participants/implement.js";
import type { Check } from "./check.js";
import type { Player } from "./player.js";

type Rejection = Extract<Verdict, { outcome: "rejected" }>;

/** What a search learns across its schedules: which faults it can make, and what it has not reached. */
export class Coverage {
  readonly #check: Check;
  readonly #rejections = new Map<Command, Rejection[]>();
  readonly #rollsBack = new Map<string, boolean>();
  readonly #done = new Set<string>();
  readonly #undone = new Set<string>();
  readonly #gaps = new Set<string>();

  constructor(check: Check) {
    this.#check = check;
  }

  /** The rejections that can be made up for a command: those with sample data, and those that need none. */
  async rejectionsOf(command: Command): Promise<Rejection[]> {
    const known = this.#rejections.get(command);
    if (known) return known;
    const samples = this.#check.rejections ?? {};
    const rejections: Rejection[] = [];
    for (const code of Object.keys(command.rejects)) {
      const sampled = Object.hasOwn(samples, code);
      const make = async (data: unknown): Promise<Verdict> => checkRejection(command, code, data);
      try {
        rejections.push((await (sampled ? make(samples[code]) : make({}).catch(() => make(undefined)))) as Rejection);
      } catch (error) {
        if (sampled) throw new SkaldError("invalid", `the check's rejections.${code}: ${messageOf(error)}`);
        this.#gaps.add(`a forced ${code} from ${commandName(command)}: give its data under rejections`);
      }
    }
    this.#rejections.set(command, rejections);
    return rejections;
  }

  /** `memory()` has no transaction, so a crash before its commit would blame the handler for the store. */
  async rollsBack({ name, store }: Participant): Promise<boolean> {
    const rollsBack = this.#rollsBack.get(name) ?? (await store.transaction((tx) => tx !== undefined));
    this.#rollsBack.set(name, rollsBack);
    if (!rollsBack) this.#gaps.add(`a crash of ${name} before a commit: its memory() store cannot roll back`);
    return rollsBack;
  }

  note({ definition, saga, witness }: Player): void {
    if (definition !== this.#check.saga) return;
    for (const event of saga.journal) if (event.type === "stepDone") this.#done.add(pathOf(event.step));
    for (const [step, { verdict, undoneAt }] of witness.trails) {
      if (verdict === "done" && undoneAt) this.#undone.add(pathOf(step));
    }
  }

  get gaps(): string[] {
    const unreached = [...this.#check.saga.paths].flatMap(([path, { kind }]) => {
      if (!this.#done.has(path)) return `step ${path}, which no schedule got done`;
      return kind === "compensable" && !this.#undone.has(path) ? `the undo of ${path}, which never had to run` : [];
    });
    return [...unreached, ...this.#gaps];
  }
}
