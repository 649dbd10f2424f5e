// A saga's outline and its journal, joined into the tree that `show`, `graph` and the console draw.
import type { Attempts } from "../actors/delivery/command-delivery.js";
import { itemPrefix, type Outline } from "../core/definition.js";
import { delayOf, startStep } from "../core/delayed-start.js";
import { settlesForFallback } from "../core/fallbacks.js";
import { type Pauses, pausedMs } from "../core/pauses.js";
import { isOpen, opOf, type SagaState, type Task } from "../core/state.js";
import { counted, relative, span, type Tone, toneOf } from "./words.js";

export interface StepView {
  /** `item` is one item of an `each`. `step` stands for a kind that is not known. */
  readonly kind: Outline["kind"] | "item" | "step";
  readonly name: string;
  /** The full name, by which `retry`, `resolve` and `signal` know it. */
  readonly step: string;
  readonly command?: string;
  /** One word, such as `done`, `retrying`, `stuck`, `undone`, or `ahead` for a step that is not reached yet. */
  readonly state: string;
  readonly tone: Tone;
  readonly detail: string;
  /** Whether the saga is here now. */
  readonly present: boolean;
  /** Whether this is the point of no return: the pivot, or without one the first retryable step. */
  readonly noReturn?: true;
  /** Whether it is the pivot, or a `firstOf` of pivots, and so can be turned back from until it is done. */
  readonly pivot?: true;
  readonly conditional?: true;
  /** Whether the next alternative is tried, should this step turn out to have had no effect. */
  readonly fallsBack?: true;
  readonly attempts?: number;
  readonly dueAt?: number;
  readonly steps?: readonly StepView[];
}

export interface Moment {
  readonly state: SagaState;
  readonly attempts: readonly Attempts[];
  readonly pauses: Pauses;
  readonly now: number;
}

/** Without an outline, only the steps that the journal knows. */
export function stepViews(outline: readonly Outline[] | undefined, moment: Moment): StepView[] {
  const { state } = moment;
  const delay: Outline[] = delayOf(state) ? [{ kind: "sleep", name: startStep }] : [];
  const nodes = outline
    ? [...delay, ...outline]
    : state.tasks.map(({ kind, step }) => ({ kind: kind ?? "step", name: step }) as Outline);
  return new Joiner(nodes, moment).views(nodes, "", false);
}

/** The order in which its members' states speak for a group. */
const precedence =
  "stuck held paused undoing settling retrying running pending waiting sleeping rejected interrupted".split(" ");

class Joiner {
  readonly #moment: Moment;
  readonly #tasks: Map<string, Task>;
  readonly #noReturn: Outline | undefined;
  #marked = false;

  constructor(outline: readonly Outline[], moment: Moment) {
    this.#moment = moment;
    this.#tasks = new Map(moment.state.tasks.map((task) => [task.step, task]));
    this.#noReturn = pointOfNoReturn(outline);
  }

  views(nodes: readonly Outline[], prefix: string, skipped: boolean): StepView[] {
    return nodes.map((node) => {
      // One child saga may stand at several steps.
      const noReturn = node === this.#noReturn && !this.#marked;
      this.#marked ||= noReturn;
      const pivot = noReturn && (node.kind === "firstOf" ? node.steps?.[0] : node)?.kind === "pivot";
      return { ...this.#view(node, prefix, skipped), ...(noReturn && { noReturn }), ...(pivot && { pivot }) };
    });
  }

  #view(node: Outline, prefix: string, inSkipped: boolean): StepView {
    const { kind, name = kind, steps = [] } = node;
    const conditional = kind === "failIf" ? undefined : node.conditional;
    if (kind === "parallel") return this.#group({ kind, name, step: "" }, this.views(steps, prefix, inSkipped), "");
    const step = prefix + name;
    const task = this.#tasks.get(step);
    const skipped = inSkipped || task?.phase === "skipped";
    const head = { kind, name, step, command: node.command ?? task?.command, conditional };
    const { halt } = this.#moment.state;
    const own = halt?.step === step ? (halt.cause === "definition" ? "held" : "stuck") : undefined;
    if (kind === "firstOf") return this.#alternatives(head, this.views(steps, `${step}.`, skipped), own);
    if (node.steps) {
      const keys = kind === "each" ? task?.keys : undefined;
      const members = keys
        ? keys.map((key) => {
            const inner = itemPrefix(step, key);
            return this.#group(
              { kind: "item", name: key, step: inner.slice(0, -1) },
              this.views(steps, inner, false),
              "",
            );
          })
        : this.views(steps, `${step}.`, skipped);
      const detail = keys ? counted(keys.length, "item") : kind === "each" ? "for each item" : "child saga";
      return this.#group(head, members, detail, own ?? (members.length === 0 ? "done" : undefined));
    }
    if (kind === "failIf" && task?.phase === "skipped")
      return finish({ ...head, state: "passed", detail: "", present: false });
    if (task && !own) return finish({ ...head, ...this.#started(task), present: isOpen(task) });
    if (own) {
      const detail = own === "held" ? "its definition is not loaded" : task ? "halted" : "the saga's code failed";
      return finish({ ...head, state: own, detail, present: true });
    }
    return finish({ ...head, ...this.#unstarted(node, step, skipped), present: false });
  }

  #group(
    head: Pick<StepView, "kind" | "name" | "step">,
    steps: StepView[],
    detail: string,
    own?: string,
    present = own === "stuck" || own === "held",
  ): StepView {
    const states = steps.map(({ state }) => state);
    const has = (state: string): boolean => states.includes(state);
    const settled = has("undone")
      ? "undone"
      : has("done") || has("accepted") || has("passed")
        ? "done"
        : (states[0] as string);
    const state = own ?? precedence.find(has) ?? (has("ahead") && settled === "done" ? "running" : settled);
    return finish({ ...head, state, detail, present, steps });
  }

  /** The last one that was tried speaks for the group, and those behind one that is done are never needed. */
  #alternatives(head: Pick<StepView, "kind" | "name" | "step">, views: StepView[], own?: string): StepView {
    const all = views.map((view, index): StepView => {
      const task = index < views.length - 1 && this.#tasks.get(view.step);
      return task && (task.phase === "running" || settlesForFallback(task)) ? { ...view, fallsBack: true } : view;
    });
    const chosen = all.find(({ step }) => this.#tasks.get(step)?.phase === "done");
    const members = all.map((view) =>
      chosen && view.state === "ahead" ? finish({ ...view, state: "unused", detail: "" }) : view,
    );
    const speaker = members.findLast(({ state }) => !["ahead", "unused", "skipped"].includes(state)) ?? members[0];
    const detail = chosen ? `by ${chosen.name}` : "the first of these that is done";
    return this.#group(head, members, detail, own ?? speaker?.state, own !== undefined);
  }

  #unstarted({ kind, conditional }: Outline, step: string, skipped: boolean): Pick<StepView, "state" | "detail"> {
    const { failure, end, signals, committed } = this.#moment.state;
    if (skipped) return { state: "skipped", detail: "" };
    if (kind === "undoOnly") {
      return { state: end || committed ? "unused" : "standby", detail: "runs only if the saga is undone" };
    }
    if (failure || end) return { state: "unused", detail: "" };
    const early = signals.some((signal) => signal.step === step);
    return {
      state: "ahead",
      detail: early
        ? "its signal has come already"
        : kind === "failIf"
          ? "fails the saga if its condition holds"
          : conditional
            ? "if its condition holds"
            : "",
    };
  }

  #started(task: Task): Pick<StepView, "state" | "detail" | "attempts" | "dueAt"> {
    const { state, pauses, now } = this.#moment;
    const { phase, kind, rejection } = task;
    if (phase === "rejected") {
      const isAlternative = this.#tasks.get(task.step.replace(/\.[^.]*$/, ""))?.kind === "firstOf";
      const accepted = state.failure?.step !== task.step && !isAlternative;
      return { state: accepted ? "accepted" : phase, detail: `${accepted ? "rejected with " : ""}${rejection?.code}` };
    }
    if (phase === "done") return { state: phase, detail: span(task.since - task.startedAt) };
    if (phase === "skipped" && kind === "check") return { state: phase, detail: "it gave no answer in time" };
    if (phase === "skipped") return { state: phase, detail: kind === "wait" ? "its signal did not come" : "" };
    if (phase === "fenced") return { state: phase, detail: "it never ran, and never will" };
    if (phase === "interrupted") return { state: phase, detail: kind === "compensable" ? "it may have landed" : "" };
    if (phase === "undone") return { state: phase, detail: "" };
    if (kind === "queue") return { state: "waiting", detail: "for its key" };
    const stoodMs = task.stuck || state.halt ? 0 : pausedMs(pauses, state.saga, task);
    if (stoodMs === Infinity) return { state: "paused", detail: "its time stands still" };
    const dueAt = task.stuck || state.halt ? undefined : task.since + task.limitMs + stoodMs;
    const due = (verb: string): string => (dueAt === undefined ? "paused" : `${verb} ${dueIn(dueAt, now)}`);
    if (kind === "sleep") {
      const date = typeof task.input === "string" ? `, at ${task.input}` : "";
      return { state: "sleeping", detail: due("wakes") + (dueAt === undefined ? "" : date), dueAt };
    }
    if (kind === "wait" && !task.stuck)
      return { state: "waiting", detail: `for its signal; ${due("times out")}`, dueAt };
    const live = this.#moment.attempts.find(({ step }) => step === task.step);
    const attempts = live?.attempts ?? task.lastError?.attempt;
    // The journal notes only the first attempt that failed in each way.
    const tries = live ? counted(live.attempts, "attempt") : "";
    if (task.stuck) {
      const what = { run: "", undo: "its undo ", settle: "its settle " }[opOf(task) ?? "run"];
      const how = `${what}gave up after ${span(task.stuck.at - task.since)}`;
      return { state: "stuck", detail: how, attempts };
    }
    const failing = !task.deferred && (live?.lastError ?? task.lastError) !== undefined;
    const word = phase !== "running" ? phase : task.deferred ? "pending" : failing ? "retrying" : phase;
    const next =
      live?.stage === "queued"
        ? "queued"
        : live?.stage === "waiting" && live.nextAt && `next ${dueIn(live.nextAt, now)}`;
    const purpose = settlesForFallback(task) && "before the next is tried";
    const parts = [purpose, task.deferred ? "finishes later" : tries, task.deferred ? "" : next, due("times out")];
    return { state: word, detail: parts.filter(Boolean).join(", "), attempts, dueAt };
  }
}

function dueIn(time: number, now: number): string {
  return time > now ? relative(time, now) : "now";
}

function finish(view: Omit<StepView, "tone">): StepView {
  return { ...view, tone: toneOf(view.state) };
}

export function leavesOf(views: readonly StepView[]): StepView[] {
  return views.flatMap((view) => (view.steps ? leavesOf(view.steps) : view));
}

/** A group counts as a whole, since all its branches start together. */
function pointOfNoReturn(nodes: readonly Outline[]): Outline | undefined {
  for (const node of nodes) {
    const inner = node.steps && pointOfNoReturn(node.steps);
    if (node.kind === "saga" && inner) return inner;
    if (inner || node.kind === "pivot" || node.kind === "retryable") return node;
  }
  return undefined;
}
