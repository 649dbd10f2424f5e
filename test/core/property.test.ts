// Random sagas under random inputs, against a model of the barrier.
import fc from "fast-check";
import { SkaldError } from "skald-sagas";
import { scenario } from "skald-sagas/testing";
import { expect, test } from "vitest";
import { answerOf } from "../../src/core/answer.js";
import { Decision, defaultLimits } from "../../src/core/decision.js";
import { withoutPayloads } from "../../src/core/erasure.js";
import { replay } from "../../src/core/evolve.js";
import { commandFor } from "../../src/core/pending.js";
import { plan } from "../../src/core/plan.js";
import { payloadsOf, statusOf } from "../../src/core/state.js";
import { activeDeadline } from "../../src/core/timeouts.js";
import { Oracle } from "../../src/testing/oracle.js";
import { SimulatedSaga } from "../../src/testing/simulated-saga.js";
import { Story } from "../../src/testing/story.js";
import { Any, begin, none, paid, shop } from "./shop.js";

function nodes(kinds, depth) {
  const options = { skip: fc.nat(5).map((n) => n === 0), flag: fc.boolean(), count: fc.nat(3) };
  const leaf = fc.record({ kind: fc.constantFrom(...kinds), ...options });
  if (depth === 0) return fc.array(leaf, { minLength: 1, maxLength: 2 });
  const group = fc.record({
    kind: fc.constantFrom("parallel", "each", "saga"),
    steps: nodes(kinds, depth - 1),
    ...options,
  });
  return fc.array(fc.oneof(leaf, group), { minLength: 1, maxLength: 3 });
}

const shapes = fc.record({
  deadline: fc.constantFrom(undefined, "3m"),
  undoOnly: fc.boolean(),
  delay: fc.constantFrom(
    undefined,
    undefined,
    { delay: 600_000 },
    { startAt: "2030-01-01T00:10:00Z" },
    { startAt: "2001-01-01T00:00:00Z" },
  ),
  before: nodes(["compensable", "compensable", "compensable", "check", "wait", "sleep", "failIf", "firstOf"], 2),
  pivot: fc.constantFrom(
    [],
    [{ kind: "pivot" }],
    [{ kind: "pivot", skip: true }],
    [{ kind: "firstOf", of: "pivot", count: 1 }],
    [{ kind: "firstOf", of: "pivot", count: 2 }],
    [{ kind: "saga", steps: [{ kind: "pivot" }] }],
  ),
  after: fc.option(nodes(["retryable", "retryable", "wait", "sleep", "firstRetryable"], 1), { nil: [] }),
});

/** Gives each step a name that it keeps in every version. */
function named({ before, pivot, after, ...head }) {
  let count = 0;
  const name = (node) => ({ ...node, name: `s${++count}`, steps: node.steps?.map(name) });
  return { ...head, version: 1, steps: [...before, ...pivot, ...after].map(name) };
}

/** The next version: in some list of steps one is added, dropped, moved or made unconditional. */
function revised(shape, n) {
  const next = { ...structuredClone(shape), version: shape.version + 1 };
  const listsIn = ({ steps }) => (steps ? [steps, ...steps.flatMap(listsIn)] : []);
  const lists = listsIn(next);
  const list = lists[n % lists.length];
  const at = (n >> 1) % (list.length + 1);
  const kind = ["compensable", "retryable", "sleep"][n % 3];
  if (n % 5 < 2) list.splice(at, 0, { kind, name: `added${next.version}` });
  else if (n % 5 === 2) list.splice(at, 1);
  else if (n % 5 === 3) list.push(...list.splice(at, 1));
  else if (list[at]) Object.assign(list[at], { skip: false, always: true });
  return next;
}

function build({ version, deadline, undoOnly, steps }) {
  const addAll = (steps, list) => list.reduce(add, steps);
  function add(steps, { kind, name, skip, always, flag, count, of, steps: inner }) {
    const when = always ? undefined : () => !skip;
    const concurrency = flag ? 1 : 2;
    const seen = ({ results }) => ({ seen: Object.keys(results) });
    if (kind === "parallel") return steps.parallel((group) => addAll(group, inner), { concurrency });
    if (kind === "each")
      return steps.each(
        name,
        () => Array(count).fill(0),
        (item) => addAll(item, inner),
        { when, concurrency },
      );
    if (kind === "saga") return steps.saga(name, addAll(begin(), inner).returns(seen), none, { when });
    if (kind === "failIf") return steps.failIf(name, () => !!skip && count === 0, { data: seen });
    if (kind === "firstOf" || kind === "firstRetryable") {
      const member = of ?? (kind === "firstRetryable" ? "retryable" : flag ? "check" : "compensable");
      const command = { pivot: shop.pay, retryable: shop.tell }[member] ?? shop.hold;
      const third = member === "retryable" ? {} : { when: () => count > 1 };
      const alternatives = (first) =>
        first[member]("a", command, seen)
          [member]("b", command, seen, { when: () => count > 0 })
          [member]("c", command, seen, third);
      return steps.firstOf(name, alternatives, { when });
    }
    if (kind === "wait") return steps.waitFor(name, Any, { when, timeout: "1m", optional: flag });
    if (kind === "sleep" && flag) return steps.sleepUntil(name, `2030-01-01T00:${count}2:00Z`, { when });
    if (kind === "sleep") return steps.sleep(name, "90s", { when });
    if (kind === "pivot") return steps.pivot(name, shop.pay, seen, { when, expose: none });
    if (kind === "retryable") return steps.retryable(name, shop.tell, seen, { when });
    return steps[kind](name, shop.hold, seen, { when, accept: flag ? ["no"] : [] });
  }
  const head = undoOnly
    ? begin({ version, deadline }).undoOnly("first", shop.tell, none)
    : begin({ version, deadline });
  return addAll(head, steps).returns();
}

const calm = Array(14).fill("progress");
const rough = [
  "replay",
  "loseReply",
  "reject",
  "pending",
  "fail",
  "expire",
  "cancel",
  "retry",
  "resolve",
  "hold",
  "crash",
  "expire",
  "migrate",
  "migrate",
];
const actions = fc.array(fc.tuple(fc.constantFrom(...calm, ...rough), fc.nat(50)), { maxLength: 40, size: "max" });

class Trial {
  story = new Story();
  oracle = new Oracle();
  rows = new Map();
  sent = [];

  /** Steps that a version adds behind the failure of a saga would have run, had the saga begun under that version. */
  migratedGoingBack = false;

  constructor(shape) {
    this.shape = shape;
    this.definition = build(shape);
    this.saga = new SimulatedSaga(this.definition, "o", defaultLimits, this.story);
  }

  async migrate(shape) {
    const { saga } = this;
    const to = build(shape);
    try {
      saga.definition = to;
      await saga.feed({ type: "migrate", from: this.definition, to, shared: [] });
      Object.assign(this, { shape, definition: to });
    } finally {
      saga.definition = this.definition;
    }
    this.migratedGoingBack ||= !!saga.state.failure;
    const decision = new Decision({ ...defaultLimits, definition: to }, saga.state, this.story.now);
    plan(decision, to);
    expect(decision.events, "what the new version would start at once").toEqual([]);
  }

  /** What a barrier answers. Only the first message of a key can choose the verdict. */
  barrier(message, rejects) {
    const { key, op, step } = message;
    const { kind } = this.saga.state.tasks.find((task) => task.step === step);
    const rejected = rejects && kind !== "retryable" && kind !== "undoOnly";
    const fresh =
      op !== "run"
        ? { outcome: "fenced" }
        : rejected
          ? { outcome: "rejected", code: "no" }
          : { outcome: "done", output: paid };
    const row = this.rows.get(key) ?? fresh;
    this.rows.set(key, op === "undo" && row.outcome === "done" ? { outcome: "fenced" } : row);
    const reply = op === "undo" ? { outcome: "done" } : row;
    this.oracle.answered(message, reply);
    return reply;
  }

  async act(action, n) {
    const { saga, story } = this;
    const pick = (list) => list[n % list.length];
    const inFlight = saga.sends.map(({ task, op }) => commandFor(saga.state, task, op, 1));
    const message = pick(action === "replay" ? this.sent : inFlight);
    const wait = pick(saga.state.tasks.filter(({ kind, phase }) => kind === "wait" && phase === "running"));
    const stuck = saga.state.tasks.find((task) => task.stuck && task.phase === "settling");
    if (action === "cancel" || action === "retry") {
      const requestId = `request-${saga.journal.length}`;
      await saga.feed({ type: action, requestId });
      const { length } = saga.journal;
      await saga.feed({ type: action, requestId });
      expect(saga.journal).toHaveLength(length);
    } else if (action === "migrate") await this.migrate(revised(this.shape, n));
    else if (action === "crash") await saga.feed({ type: "crashed", message: "boom" });
    else if (action === "resolve" && stuck) {
      const { outcome, output } = this.barrier(commandFor(saga.state, stuck, "settle", 1));
      await saga.feed({ type: "resolve", step: stuck.step, verdict: outcome === "done" ? "done" : "failed", output });
    } else if (action === "hold") {
      saga.definition = undefined;
      saga.restart();
      story.now += n * 10_000;
      saga.definition = this.definition;
    } else if (action === "progress" && !message && wait)
      await saga.feed({ type: "signal", name: wait.step, signalId: "s" });
    else if (action === "expire" || !message) {
      const timer = saga.nextTimer;
      story.now = Math.max(story.now, timer?.dueAt ?? 0);
      await saga.feed({ type: "expired", step: timer?.step });
    } else if (action === "pending") await saga.answer(message, { outcome: "pending" });
    else if (action === "fail") await saga.answer(message, { outcome: "retry", message: `error ${n}` });
    else {
      const reply = this.barrier(message, action === "reject");
      if (action !== "loseReply") await saga.answer(message, reply);
    }
  }

  async step(action, n) {
    const { saga } = this;
    const before = saga.state;
    await this.act(action, n).catch((error) => {
      if (!(error instanceof SkaldError)) throw error;
    });
    if (before.end) expect(saga.state).toEqual(before);
    this.observe();
  }

  observe() {
    const { saga, oracle } = this;
    // Throws unless the journal replays to the live state.
    saga.restart();
    for (const { task, op } of saga.sends) {
      this.sent.push(commandFor(saga.state, task, op, 1));
      oracle.sent({ step: task.step, op });
    }
    const { state } = saga;
    expect(oracle.breaches(this.definition, state)).toEqual([]);
    expect(state.committed && state.failure !== undefined).toBe(false);
    const { startAt = 0 } = answerOf(state);
    // Only an undo-only step may run before the saga is due, and its deadline cannot pass before it has had its time.
    expect(state.tasks.filter((task) => task.startedAt < startAt && task.kind !== "undoOnly").length).toBeLessThan(2);
    expect(activeDeadline(state) ?? Infinity).toBeGreaterThanOrEqual(startAt + 180_000);
    expect(state.halt?.message ?? "").not.toContain("code failed");
    if (statusOf(state) === "stuck") expect(saga.letters.map(({ next }) => next)).toContain("operator");
    else expect(saga.effects.some(({ task }) => task)).toBe(!state.end);
  }
}

test("any saga under any inputs replays as it ran, keeps the promise, and ends once healed", async () => {
  const reached = new Set();
  const holds = async (shape, script) => {
    const trial = new Trial(named(shape));
    const { saga } = trial;
    await saga.feed({ type: "start", runId: "run", input: {}, sent: {}, delay: shape.delay });
    trial.observe();
    for (const [action, n] of script) await trial.step(action, n);
    for (let n = 0; n < 1000 && !saga.state.end; n++)
      await trial.step(statusOf(saga.state) === "stuck" ? "retry" : "progress", n);
    expect(saga.state.end, String(trial.story)).toBeDefined();

    const history = saga.journal.map((event, index) => ({ saga: "order", id: "o", seq: index + 1, ...event }));
    // So a saga that has migrated has done just what it would have done under its last version from the start.
    if (!trial.migratedGoingBack) {
      expect((await scenario.fromHistory(trial.definition, history)).answer.status).toBe(saga.state.end.status);
    }
    const erasure = { type: "erased", by: "ann", reason: "asked", at: 1 };
    const erased = replay("order", "o", [...saga.journal.map(withoutPayloads), erasure]);
    const outline = ({ end, tasks }) => [end.status, end.at, tasks.map(({ key, phase }) => [key, phase])];
    expect(outline(erased)).toEqual(outline(saga.state));
    expect(
      [payloadsOf(erased), erased.end.output, erased.failure?.data].flat(Infinity).filter((value) => value != null),
    ).toEqual([]);
    for (const event of saga.journal) reached.add(event.status ?? event.type).add(event.kind ?? event.code);
  };
  await fc.assert(fc.asyncProperty(shapes, actions, holds), {
    seed: 1,
    numRuns: Number(process.env.PROPERTY_RUNS ?? 400),
  });
  const rare = [
    "completed",
    "compensated",
    "settleStarted",
    "stepFenced",
    "stepStuck",
    "stepRetried",
    "signalled",
    "resumed",
    "migrated",
    "failIf",
    "fallback",
  ];
  expect([...reached]).toEqual(expect.arrayContaining(rare));
});
