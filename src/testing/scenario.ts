import { ownDefinition } from "../core/decide.js";
import { isSaga, type SagaDefinition } from "../core/definition.js";
import { readDelay, type StartTime, startTimeOptions } from "../core/delayed-start.js";
import { type Duration, toMs } from "../core/duration.js";
import { type ErrorCode, SkaldError } from "../core/errors.js";
import type { SagaEvent } from "../core/events.js";
import type { AnswerOf, AnyMarks, ExposedBy, FailureCode, MarksOf, SignalOf, StepName } from "../core/marks.js";
import { sharedSchemas } from "../core/migration-data.js";
import { checkId } from "../core/names.js";
import { checkOptions } from "../core/options.js";
import { type Payload, toOptionalPayload } from "../core/payload.js";
import type { DeadLetter, Failure, Op } from "../core/protocol.js";
import { isOpen } from "../core/state.js";
import { timeOptions } from "./check.js";
import { Conversation, expectFields, expectSame } from "./conversation.js";
import { type HistorySource, readHistory, replayHistory } from "./history.js";
import { limitsOf, SimulatedSaga, type TimeOptions } from "./simulated-saga.js";
import { Story } from "./story.js";

export interface ScenarioOptions<Input> extends TimeOptions, StartTime {
  readonly input: Input;
  /** Default "saga-1". */
  readonly id?: string;
}

/** What awaiting a scenario gives. */
export interface Played<Output = Payload | undefined, Marks = AnyMarks> {
  readonly answer: AnswerOf<Output, Marks>;
  /** In the form of `skald history --json`. */
  readonly history: readonly (SagaEvent & { saga: string; id: string; seq: number })[];
  readonly story: string;
}

export interface RestartOptions {
  /** How long no engine runs. */
  readonly downFor?: Duration;
  /** The definitions that the new engine has loaded. Default: as before. */
  readonly sagas?: readonly SagaDefinition[];
}

/** Starts a saga in virtual time, with the test in the part of every participant. Await the chain. */
export function scenario<Input, Output, Saga = unknown>(
  definition: Saga & SagaDefinition<Input, Output>,
  options: ScenarioOptions<NoInfer<Input>>,
): Scenario<Output, MarksOf<Saga>> {
  checkOptions("scenario()", options, { ...timeOptions, ...startTimeOptions, input: true, id: true });
  const delay = readDelay(options);
  const story = new Story();
  const saga = new SimulatedSaga(checked(definition), checkId(options.id ?? "saga-1"), limitsOf(options), story);
  return new Scenario(saga, story, () => saga.start(options.input, "run", undefined, delay));
}

/** Replays a recorded saga against a definition, fails where they first differ, and goes on from where it stopped. */
scenario.fromHistory = <Output, Saga = unknown>(
  definition: Saga & SagaDefinition<unknown, Output>,
  source: HistorySource,
  options: TimeOptions = {},
): Scenario<Output, MarksOf<Saga>> => {
  checkOptions("scenario.fromHistory()", options, timeOptions);
  const { id, events } = readHistory(source, checked(definition).name);
  const story = new Story(events[0]?.at);
  const saga = new SimulatedSaga(definition, id, limitsOf(options), story);
  return new Scenario(saga, story, () => replayHistory(saga, story, events));
};

function checked(definition: SagaDefinition): SagaDefinition {
  if (isSaga(definition)) return definition;
  throw new SkaldError("invalid", "a scenario needs a saga's definition, ended with .returns()");
}

/** Each line runs as soon as the one before it has, so a scenario that nobody awaits still fails loudly. */
export class Scenario<Output = unknown, Marks = AnyMarks> implements PromiseLike<Played<Output, Marks>> {
  readonly #story: Story;
  #talk: Promise<Conversation>;
  #signalCount = 0;
  /** The saga's own definition, which stands for the catalog while it is not loaded. */
  #definition: SagaDefinition;

  constructor(saga: SimulatedSaga, story: Story, begin: () => Promise<void>) {
    this.#story = story;
    this.#definition = saga.definition as SagaDefinition;
    this.#talk = begin().then(() => new Conversation(saga, story), this.#failHere());
  }

  /** The next command that the saga sent must be this step's `run`, with this input if one is given. */
  expectRun(step: StepName<Marks>, input?: unknown): this {
    return this.#line((talk) => talk.expectCommand("run", step, input));
  }

  expectUndo(step: StepName<Marks>): this {
    return this.#line((talk) => talk.expectCommand("undo", step));
  }

  expectSettle(step: StepName<Marks>): this {
    return this.#line((talk) => talk.expectCommand("settle", step));
  }

  /** Expects exactly these undos in this order, and answers each with `done`. */
  expectUndos(...steps: StepName<Marks>[]): this {
    for (const step of steps) this.expectUndo(step).done();
    return this.#line((talk) => talk.expectNoCommand("undo"));
  }

  expectNoCommand(): this {
    return this.#line((talk) => talk.expectNoCommand());
  }

  /** Makes the next reply answer an earlier command: one of a parallel group, or one whose reply comes late. */
  replyTo(step: StepName<Marks>, op?: Op): this {
    return this.#line((talk) => talk.select(step, op));
  }

  done(output?: unknown): this {
    return this.#line((talk) => talk.reply({ outcome: "done", output: toOptionalPayload(output, "output") }));
  }

  rejected(code: string, data?: unknown): this {
    return this.#line((talk) => talk.reply({ outcome: "rejected", code, data: toOptionalPayload(data, "data") }));
  }

  fenced(): this {
    return this.#line((talk) => talk.reply({ outcome: "fenced" }));
  }

  pending(): this {
    return this.#line((talk) => talk.reply({ outcome: "pending" }));
  }

  /** The handler throws. The command stays in flight. */
  failed(message: string): this {
    return this.#line((talk) => talk.reply({ outcome: "retry", message }));
  }

  /** Moves the clock on, and fires each timer on the way at its own time. */
  advance(duration: Duration): this {
    return this.#line((talk) => talk.advance(toMs(duration, "the time to advance")));
  }

  /** Rebuilds the saga from its journal. Commands in flight go out again, and may be expected again. */
  restart(options: RestartOptions = {}): this {
    checkOptions("restart()", options, { downFor: true, sagas: true });
    const { downFor = 0, sagas } = options;
    return this.#line((talk) => {
      const { saga, version, fingerprint } = talk.saga.state;
      const isOwn = (other: SagaDefinition): boolean =>
        other.name === saga && other.version === version && other.fingerprint === fingerprint;
      if (sagas) talk.saga.definition = sagas.find(isOwn);
      return talk.restart(toMs(downFor, "downFor"));
    });
  }

  /** Moves the saga to another version, as `skald migrate` does. A saga that cannot move refuses as `conflict`. */
  migrate<Next, Saga = unknown>(to: Saga & SagaDefinition<unknown, Next>): Scenario<Next, MarksOf<Saga>> {
    return this.#line(async (talk) => {
      const { saga } = talk;
      const loaded = saga.definition;
      if (checked(to).name !== saga.state.saga) throw new Error(`cannot migrate ${saga.state.saga} to saga ${to.name}`);
      saga.definition = to;
      await talk.request({
        type: "migrate",
        from: this.#definition,
        to,
        shared: loaded ? sharedSchemas(loaded, to) : [],
      });
      if (ownDefinition(saga.state, to) && !saga.state.end) this.#definition = to;
      else saga.definition = loaded;
    }) as unknown as Scenario<Next, MarksOf<Saga>>;
  }

  signal(name: SignalOf<Marks>["name"], data?: unknown, signalId = `signal-${++this.#signalCount}`): this {
    return this.#line((talk) =>
      talk.request({ type: "signal", name, signalId, data: toOptionalPayload(data, "data") }),
    );
  }

  cancel(): this {
    return this.#line((talk) => talk.request({ type: "cancel" }));
  }

  retry(step?: StepName<Marks>): this {
    return this.#line((talk) => talk.request({ type: "retry", step }));
  }

  resolve(verdict: "done" | "failed", options: { step?: StepName<Marks>; output?: unknown } = {}): this {
    checkOptions("resolve()", options, { step: true, output: true });
    const { step, output } = options;
    return this.#line((talk) =>
      talk.request({ type: "resolve", verdict, step, output: toOptionalPayload(output, "output") }),
    );
  }

  /** The line before must have been refused. Without this, a refusal fails the scenario. */
  expectRefusal(code: ErrorCode): this {
    return this.#append((talk) => talk.expectRefusal(code));
  }

  /** The next dead letter must have these fields. */
  expectDeadLetter(
    fields: Partial<Pick<DeadLetter, "cause" | "next" | "message"> & { step: StepName<Marks> }> = {},
  ): this {
    return this.#line((talk) => talk.expectLetter(fields));
  }

  /** The saga waits at this step, for a reply, a signal or the end of a sleep, and has sent nothing new. */
  expectWaiting(step: StepName<Marks>): this {
    return this.#line((talk) => {
      const waiting = talk.saga.state.tasks.filter((task) => isOpen(task) && !task.stuck).map((task) => task.step);
      if (talk.saga.state.halt) talk.expectStatus("running");
      if (!waiting.includes(step)) {
        throw new Error(`expected the saga to wait at ${step}, but it waits at ${waiting.join(", ") || "no step"}`);
      }
      talk.expectNoCommand();
    });
  }

  expectExposed(exposed: unknown extends Marks ? Record<string, unknown> : ExposedBy<Marks>): this {
    return this.#line((talk) => expectSame("what the saga exposes", exposed, talk.answer.exposed ?? {}));
  }

  expectStuck(step: StepName<Marks>, reason?: RegExp): this {
    return this.#line((talk) => {
      talk.expectStatus("stuck");
      expectSame("the stuck step", step, talk.answer.step);
      if (reason && !reason.test(talk.answer.reason ?? "")) {
        throw new Error(`expected a reason like ${reason}, but it is: ${talk.answer.reason}`);
      }
    });
  }

  expectCompleted(output?: Output): this {
    return this.#line((talk) => {
      talk.expectStatus("completed");
      if (output !== undefined) expectSame("the saga's output", output, talk.answer.output);
    });
  }

  expectCompensated(failure: Partial<Failure<FailureCode<Marks>> & { step: StepName<Marks> }> = {}): this {
    return this.#line((talk) => {
      talk.expectStatus("compensated");
      expectFields("the saga's failure", failure, talk.answer.failure);
    });
  }

  // biome-ignore lint/suspicious/noThenProperty: a scenario is awaited.
  then<A = Played<Output, Marks>, B = never>(
    fulfilled?: ((played: Played<Output, Marks>) => A | PromiseLike<A>) | null,
    rejected?: ((error: unknown) => B | PromiseLike<B>) | null,
  ): Promise<A | B> {
    const played = this.#line(() => {}).#talk.then(({ answer, saga: { journal }, story }) => ({
      answer: answer as AnswerOf<Output, Marks>,
      history: journal.map((event, index) => ({ saga: answer.saga, id: answer.id, seq: index + 1, ...event })),
      story: String(story),
    }));
    return played.then(fulfilled, rejected);
  }

  #line(act: (talk: Conversation) => unknown): this {
    return this.#append((talk) => {
      talk.expectNoRefusal();
      return act(talk);
    });
  }

  #append(act: (talk: Conversation) => unknown): this {
    const fail = this.#failHere();
    this.#talk = this.#talk.then((talk) =>
      Promise.resolve(talk)
        .then(act)
        .then(() => talk, fail),
    );
    return this;
  }

  /** The stack is taken now, so that a failure points to the test's own line. */
  #failHere(): (error: unknown) => never {
    const frames = (new Error().stack ?? "").split("\n").slice(1);
    const outside = frames.filter((frame) => !/[\\/]testing[\\/]scenario\.[jt]s:/.test(frame));
    return (cause) => {
      const story = String(this.#story);
      const problem = cause instanceof Error ? cause.message : String(cause);
      const error = new Error(story ? `${problem}\n\nThe story so far:\n${story}\n` : problem);
      error.stack = [`Error: ${error.message}`, ...outside].join("\n");
      throw error;
    };
  }
}
