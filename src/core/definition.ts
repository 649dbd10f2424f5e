import { createHash } from "node:crypto";
import { type Command, commandName } from "./contract.js";
import { definitionLabel } from "./labels.js";
import type { Payload } from "./payload.js";
import type { Failure } from "./protocol.js";
import type { Schema } from "./schema.js";

/** What saga code may read. It runs inside a decision, so it must be quick, and must not wait or do I/O. */
export interface StepContext<Input = unknown, Results = Record<string, unknown>, Item = unknown> {
  readonly id: string;
  readonly input: Input;
  /** The outputs of the steps before this one. */
  readonly results: Results;
  /** The rejections that earlier steps accepted. */
  readonly rejections: { readonly [Step in keyof Results]?: { readonly code: string; readonly data?: Payload } };
  /** Inside `each`: the present item. */
  readonly item: Item;
  /** While compensating: why. */
  readonly failure: Failure | undefined;
}

export type SagaCode<Result = unknown> = (context: StepContext) => Result;

interface Named {
  readonly name: string;
  readonly when?: SagaCode;
}

export interface CommandStep extends Named {
  readonly kind: "compensable" | "check" | "pivot" | "retryable" | "undoOnly";
  readonly command: Command;
  readonly input: SagaCode;
  readonly timeoutMs?: number;
  readonly retryForMs?: number;
  readonly accept?: readonly string[];
  /** In `firstOf`: the rejections after which no other alternative is tried. */
  readonly final?: readonly string[];
  readonly expose?: (output: unknown) => unknown;
}

/** Such a step has no way to fail: it declares no rejections, and is repeated until it is done or its saga is stuck. */
export function cannotFail(kind: string | undefined): boolean {
  return kind === "retryable" || kind === "undoOnly";
}

export interface WaitStep extends Named {
  readonly kind: "wait";
  readonly schema: Schema;
  readonly timeoutMs: number;
  readonly optional: boolean;
  readonly sensitive?: readonly string[];
}

export interface SleepStep extends Named {
  readonly kind: "sleep";
  /** Gives its length, or with `until` its date. */
  readonly duration: SagaCode;
  readonly until?: true;
}

/** Fails the saga if its `when` holds. */
export interface FailStep extends Named {
  readonly kind: "failIf";
  readonly code: string;
  readonly data?: SagaCode;
}

export interface FirstOfStep extends Named {
  readonly kind: "firstOf";
  /** The alternatives, in the order that they are tried. */
  readonly steps: readonly CommandStep[];
}

export interface EachStep extends Named {
  readonly kind: "each";
  readonly items: SagaCode;
  readonly key: (item: unknown, index: number) => unknown;
  readonly steps: readonly Node[];
  readonly concurrency: number;
}

export interface ChildStep extends Named {
  readonly kind: "saga";
  readonly child: SagaDefinition;
  readonly input: SagaCode;
  readonly steps: readonly Node[];
}

export interface ParallelGroup {
  readonly kind: "parallel";
  readonly steps: readonly Node[];
  readonly concurrency: number;
}

export type Step = CommandStep | WaitStep | SleepStep | FailStep | FirstOfStep | EachStep | ChildStep;
export type Node = Step | ParallelGroup;
/** `queue` is no step of a definition: it is the wait of a saga for its key. */
export type TaskKind = Step["kind"] | "queue";

/** A definition's steps as plain data: enough to draw a saga without its code. */
export interface Outline {
  readonly kind: Node["kind"];
  readonly name?: string;
  readonly command?: string;
  readonly conditional?: true;
  readonly steps?: readonly Outline[];
}

export interface QueueByKey {
  readonly name: string;
  readonly key: (context: Pick<StepContext, "id" | "input">) => unknown;
  readonly concurrency: number;
}

export interface SagaDefinition<Input = unknown, Output = unknown, Marks = unknown> {
  readonly type: "skald.saga";
  readonly name: string;
  readonly version: number;
  /** A hash of the outline, so that steps changed under the same version number are noticed. */
  readonly fingerprint: string;
  /** `<name>.<version>.<fingerprint>` */
  readonly label: string;
  readonly input: Schema;
  readonly deadlineMs: number | undefined;
  readonly queue?: QueueByKey;
  /** Its own sensitive fields. `sensitiveFieldsOf` adds those of its steps. */
  readonly sensitive?: readonly string[];
  readonly steps: readonly Node[];
  readonly outline: readonly Outline[];
  readonly returns: SagaCode | undefined;
  /** Every step by its path without item keys, such as `sellers.reserve`. */
  readonly paths: ReadonlyMap<string, Step>;
  /** For the compiler only. */
  readonly types?: { input: Input; output: Output; marks: Marks };
}

export function isSaga(value: unknown): value is SagaDefinition {
  return (value as SagaDefinition | null | undefined)?.type === "skald.saga";
}

export function define(
  parts: Pick<
    SagaDefinition,
    "name" | "version" | "input" | "deadlineMs" | "queue" | "sensitive" | "steps" | "returns"
  >,
): SagaDefinition {
  const outline = parts.steps.map(outlineOf);
  const fingerprint = createHash("sha256").update(JSON.stringify(outline)).digest("hex").slice(0, 12);
  const label = definitionLabel(parts.name, parts.version, fingerprint);
  return { type: "skald.saga", ...parts, fingerprint, label, outline, paths: new Map(pathsOf(parts.steps, "")) };
}

// Journals hold the hash of this shape. Changing it would hold every live saga as stuck.
function outlineOf(node: Node): Outline {
  return {
    kind: node.kind,
    ...("name" in node && { name: node.name }),
    ...("command" in node && { command: commandName(node.command) }),
    ...("when" in node && node.when && { conditional: true }),
    ...("steps" in node && { steps: node.steps.map(outlineOf) }),
  };
}

function* pathsOf(nodes: readonly Node[], prefix: string): Generator<[string, Step]> {
  for (const node of nodes) {
    if (node.kind !== "parallel") yield [prefix + node.name, node];
    if ("steps" in node) yield* pathsOf(node.steps, node.kind === "parallel" ? prefix : `${prefix}${node.name}.`);
  }
}

/** Every mark applies to the whole journal, since a value is in the saga's input before its command is ever sent. */
export function sensitiveFieldsOf({ sensitive = [], paths }: SagaDefinition): string[] {
  const ofSteps = [...paths.values()].flatMap((step) => {
    if (step.kind === "wait") return step.sensitive ?? [];
    if (step.kind === "saga") return step.child.sensitive ?? [];
    return "command" in step ? (step.command.sensitive ?? []) : [];
  });
  return [...new Set([...sensitive, ...ofSteps])].sort();
}

/** The start of the step names of one item of an `each`: `sellers[acme].` */
export function itemPrefix(step: string, key: string): string {
  return `${step}[${key.replace(/[%\]]/g, encodeURIComponent)}].`;
}

/** A step's name without its item keys. */
export function pathOf(step: string): string {
  return step.includes("[") ? step.replace(/\[[^\]]*\]/g, "") : step;
}

export function findStep(definition: SagaDefinition, step: string): Step | undefined {
  return definition.paths.get(pathOf(step));
}

/** Whether the name has a key after every `each` on its path, and nowhere else. */
export function hasItemKeys(definition: SagaDefinition, name: string): boolean {
  let path = "";
  // A key has up to 256 bytes, and escaping may triple them.
  return name
    .replace(/\[[^\]]{1,768}\]/g, "*")
    .split(".")
    .every((part) => {
      path += (path && ".") + part.replace(/\*$/, "");
      const step = definition.paths.get(path);
      return step !== undefined && (step.kind === "each") === part.endsWith("*");
    });
}

/** Whether a saga that reaches this step has reached an undo-only step, such as a child's. */
export function opensWithUndoOnly(node: Node | undefined): boolean {
  if (node?.kind === "parallel") return node.steps.some(opensWithUndoOnly);
  return node && "steps" in node ? opensWithUndoOnly(node.steps[0]) : node?.kind === "undoOnly";
}

export function resultSchema(step: Step | undefined): Schema | undefined {
  if (step?.kind === "wait") return step.schema;
  return step && "command" in step ? step.command.output : undefined;
}
