import type { EmptySaga } from "./builder-types.js";
import { type Command, reservedCodes } from "./contract.js";
import {
  type CommandStep,
  cannotFail,
  define,
  isSaga,
  type Node,
  type QueueByKey,
  type SagaCode,
  type SagaDefinition,
} from "./definition.js";
import { type Duration, toMs, toPositiveMs } from "./duration.js";
import { SkaldError } from "./errors.js";
import { type Instant, toTime } from "./instant.js";
import { checkName } from "./names.js";
import { checkOptions, type OptionNames } from "./options.js";
import { isSchema, type Parsed, type Schema } from "./schema.js";
import { type FieldOf, readSensitive } from "./sensitive.js";
import { shapeProblem } from "./shape.js";
import type { StepOptions } from "./step-options.js";

export interface SagaOptions<S extends Schema> {
  /** Raise it whenever the steps change, and keep the old version loaded until its sagas have ended. */
  readonly version: number;
  readonly input: S;
  /** Compensates a saga that has not passed its point of no return this long after its start. */
  readonly deadline?: Duration;
  /** Runs the sagas of one key one at a time, or a few, in the order that they were accepted. */
  readonly queue?: QueueOptions<Parsed<S>>;
  /** Fields of the input that operators must ask to see, such as `card.number`. */
  readonly sensitive?: readonly FieldOf<NoInfer<S>>[];
}

export interface QueueOptions<Input> {
  readonly key: (context: { readonly id: string; readonly input: Input }) => string | number;
  /** How many sagas of one key run at once. Default 1, at most 100. */
  readonly concurrency?: number;
  /** Sagas that give the same name share their keys. Default: the saga's own name. */
  readonly name?: string;
}

/** Begins a saga's definition. Add steps, and end with `.returns()`. */
export function saga<S extends Schema>(name: string, options: SagaOptions<S>): EmptySaga<S> {
  checkName(name, "the saga's name");
  checkOptions(`saga ${name}`, options, { version: true, input: true, deadline: true, queue: true, sensitive: true });
  const { version, input, deadline } = options ?? {};
  if (!Number.isSafeInteger(version) || version < 1) throw misuse(name, "version must be a whole number from 1");
  if (!isSchema(input)) throw misuse(name, "input must be a Standard Schema");
  const queue = options.queue === undefined ? undefined : readQueue(name, options.queue as QueueOptions<unknown>);
  const sensitive = readSensitive(`saga ${name}`, options.sensitive);
  const head = { name, version, input, deadlineMs: limit(deadline, `the deadline of saga ${name}`), queue, sensitive };
  return new Steps(head, []) as unknown as EmptySaga<S>;
}

type Head = Pick<SagaDefinition, "name" | "version" | "input" | "deadlineMs" | "queue" | "sensitive">;

interface Options {
  readonly when?: SagaCode;
  readonly timeout?: Duration;
  readonly retryFor?: Duration;
  readonly accept?: readonly string[];
  readonly final?: readonly string[];
  readonly expose?: (output: unknown) => unknown;
  readonly code?: string;
  readonly data?: SagaCode;
  readonly optional?: boolean;
  readonly sensitive?: readonly string[];
  readonly concurrency?: number;
  readonly key?: (item: unknown, index: number) => unknown;
}

const optionsOf: { readonly [Kind in Node["kind"]]: OptionNames<StepOptions[Kind]> } = {
  compensable: { when: true, timeout: true, retryFor: true, accept: true, expose: true },
  check: { when: true, timeout: true, accept: true, expose: true },
  pivot: { when: true, timeout: true, retryFor: true, expose: true },
  retryable: { when: true, retryFor: true, expose: true },
  undoOnly: { retryFor: true },
  wait: { when: true, timeout: true, optional: "boolean", sensitive: true },
  sleep: { when: true },
  failIf: { code: true, data: true },
  firstOf: { when: true },
  parallel: { concurrency: true },
  each: { when: true, concurrency: true, key: true },
  saga: { when: true },
};

/** A rejection of an alternative is always gone on from, unless it is `final`. */
function alternativeOptions(kind: Node["kind"]): Record<string, true> {
  const { accept: _, ...own } = optionsOf[kind] as Record<string, true>;
  return kind === "retryable" ? own : { ...own, final: true };
}

const defaultConcurrency = 16;

/** Every method returns a new builder, so variants of a saga can share their first steps. */
class Steps {
  readonly #head: Head;
  readonly #nodes: readonly Node[];
  readonly #inFirstOf: boolean;

  constructor(head: Head, nodes: readonly Node[], inFirstOf = false) {
    this.#inFirstOf = inFirstOf;
    this.#head = head;
    this.#nodes = nodes;
  }

  compensable(name: string, command: Command, input: SagaCode, options?: Options): Steps {
    return this.#command("compensable", name, command, input, options);
  }

  check(name: string, command: Command, input: SagaCode, options?: Options): Steps {
    return this.#command("check", name, command, input, options);
  }

  pivot(name: string, command: Command, input: SagaCode, options?: Options): Steps {
    return this.#command("pivot", name, command, input, options);
  }

  retryable(name: string, command: Command, input: SagaCode, options?: Options): Steps {
    return this.#command("retryable", name, command, input, options);
  }

  undoOnly(name: string, command: Command, input: SagaCode, options?: Options): Steps {
    return this.#command("undoOnly", name, command, input, options);
  }

  waitFor(name: string, schema: Schema, options: Options = {}): Steps {
    const timeoutMs = limit(options.timeout, `the timeout of step ${name}`);
    this.#require(isSchema(schema), `step ${name} needs a Standard Schema for its signal`);
    this.#require(timeoutMs !== undefined, `step ${name} needs a timeout`);
    const optional = options.optional === true;
    const sensitive = readSensitive(`step ${name}`, options.sensitive);
    return this.#add(
      { kind: "wait", name, schema, timeoutMs: timeoutMs as number, optional, sensitive, when: options.when },
      options,
    );
  }

  sleep(name: string, duration: Duration | SagaCode, options: Options = {}): Steps {
    if (typeof duration !== "function") toMs(duration, `the length of sleep ${name}`);
    const code = typeof duration === "function" ? duration : () => duration;
    return this.#add({ kind: "sleep", name, duration: code, when: options.when }, options);
  }

  failIf(name: string, when: SagaCode, options: Options = {}): Steps {
    const { code = name, data } = options;
    this.#require(typeof when === "function", `step ${name} needs a function that says whether to fail`);
    checkName(code, `the code of step ${name}`);
    this.#require(
      !reservedCodes.includes(code),
      `step ${name} cannot fail with ${code}, which is the engine's own code`,
    );
    return this.#add({ kind: "failIf", name, when, code, data }, options);
  }

  firstOf(name: string, alternatives: (first: Steps) => Steps, options: Options = {}): Steps {
    const { steps } = this.#group(alternatives, {}, true);
    return this.#add({ kind: "firstOf", name, steps: steps as CommandStep[], when: options.when }, options);
  }

  sleepUntil(name: string, date: Instant | SagaCode, options: Options = {}): Steps {
    if (typeof date !== "function") toTime(date, `the date of sleep ${name}`);
    const code = typeof date === "function" ? date : () => date;
    return this.#add({ kind: "sleep", name, duration: code, until: true, when: options.when }, options);
  }

  parallel(steps: (group: Steps) => Steps, options: Options = {}): Steps {
    return this.#add({ kind: "parallel", ...this.#group(steps, options) }, options);
  }

  each(name: string, items: SagaCode, steps: (item: Steps) => Steps, options: Options = {}): Steps {
    this.#require(typeof items === "function", `step ${name} needs a function that lists its items`);
    const key = options.key ?? ((_: unknown, index: number) => index);
    return this.#add({ kind: "each", name, items, key, when: options.when, ...this.#group(steps, options) }, options);
  }

  saga(name: string, child: SagaDefinition, input: SagaCode, options: Options = {}): Steps {
    this.#require(isSaga(child), `step ${name} needs a saga's definition, ended with .returns()`);
    this.#require(child.queue === undefined, `the saga of step ${name} has a queue: give it to the parent`);
    this.#require(child.deadlineMs === undefined, `the saga of step ${name} has a deadline: give it to the parent`);
    this.#require(typeof input === "function", `step ${name} needs a function that builds its input`);
    return this.#add({ kind: "saga", name, child, input, steps: child.steps, when: options.when }, options);
  }

  returns(output?: SagaCode): SagaDefinition {
    this.#require(output === undefined || typeof output === "function", "returns takes a function");
    this.#require(this.#nodes.length > 0, "a saga needs at least one step");
    const problem = shapeProblem(this.#nodes);
    if (problem) throw misuse(this.#head.name, problem);
    return define({ ...this.#head, steps: this.#nodes, returns: output });
  }

  #command(kind: CommandStep["kind"], name: string, command: Command, input: SagaCode, options: Options = {}): Steps {
    this.#require(isSchema(command?.input), `step ${name} needs a command from a contract`);
    this.#require(typeof input === "function", `step ${name} needs a function that builds its input`);
    this.#require(
      kind !== "compensable" || command.undoable,
      `compensable step ${name} needs a command declared undoable`,
    );
    const mayReject = Object.keys(command.rejects).length > 0;
    this.#require(!(cannotFail(kind) && mayReject), `${kind} step ${name} needs a command that declares no rejections`);
    const { when, accept, final, expose } = options;
    for (const code of final ?? []) {
      this.#require(
        Object.hasOwn(command.rejects, code),
        `step ${name} has ${code} as final, which its command does not declare`,
      );
    }
    for (const code of accept ?? []) {
      this.#require(
        Object.hasOwn(command.rejects, code),
        `step ${name} accepts ${code}, which its command does not declare`,
      );
    }
    const timeoutMs = limit(options.timeout, `the timeout of step ${name}`);
    const retryForMs = limit(options.retryFor, `retryFor of step ${name}`);
    return this.#add({ kind, name, command, input, when, accept, final, expose, timeoutMs, retryForMs }, options);
  }

  #group(
    build: (group: Steps) => Steps,
    options: Options,
    inFirstOf = false,
  ): { steps: readonly Node[]; concurrency: number } {
    const { concurrency = defaultConcurrency } = options;
    this.#require(Number.isInteger(concurrency) && concurrency > 0, "concurrency must be a whole number from 1");
    const group = typeof build === "function" ? build(new Steps(this.#head, [], inFirstOf)) : undefined;
    this.#require(
      group instanceof Steps,
      "a group needs a function that returns the builder it is given, with steps added",
    );
    return { steps: (group as Steps).#nodes, concurrency };
  }

  #add(node: Node, options: Options): Steps {
    const label = node.kind === "parallel" ? "parallel" : `step ${checkName(node.name, "the step's name")}`;
    const known = this.#inFirstOf && "command" in node ? alternativeOptions(node.kind) : optionsOf[node.kind];
    checkOptions<object>(`saga ${this.#head.name}: ${label}`, options, known);
    for (const option of ["when", "expose", "key", "data"] as const) {
      const code = options[option];
      this.#require(code === undefined || typeof code === "function", `${option} of ${label} must be a function`);
    }
    return new Steps(this.#head, [...this.#nodes, node], this.#inFirstOf);
  }

  #require(holds: boolean, problem: string): void {
    if (!holds) throw misuse(this.#head.name, problem);
  }
}

/** Each turn reads this many tickets, one by one. */
const maxQueueConcurrency = 100;

function readQueue(saga: string, options: QueueOptions<unknown>): QueueByKey {
  checkOptions(`the queue of saga ${saga}`, options, { key: true, concurrency: true, name: true });
  const { key, concurrency = 1, name = saga } = options;
  if (typeof key !== "function") throw misuse(saga, "its queue needs a function that gives the key");
  if (!Number.isInteger(concurrency) || concurrency < 1 || concurrency > maxQueueConcurrency) {
    throw misuse(saga, `the concurrency of its queue must be a whole number from 1 to ${maxQueueConcurrency}`);
  }
  return { name: checkName(name, "the queue's name"), key, concurrency };
}

function misuse(name: string, problem: string): SkaldError {
  return new SkaldError("invalid", `saga ${name}: ${problem}`);
}

function limit(duration: Duration | undefined, label: string): number | undefined {
  return duration === undefined ? undefined : toPositiveMs(duration, label);
}
