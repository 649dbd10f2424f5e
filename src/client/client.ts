import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { endsWait } from "../core/answer.js";
import type { SagaDefinition } from "../core/definition.js";
import { readDelay, type StartTime, startTimeOptions } from "../core/delayed-start.js";
import { type Duration, toMs, toPositiveMs } from "../core/duration.js";
import type { ErasureReport } from "../core/erasure.js";
import { SkaldError } from "../core/errors.js";
import type { Author, Requested } from "../core/inputs.js";
import type { AnswerOf, AnyMarks, MarksOf, Signal, SignalOf, StepName } from "../core/marks.js";
import { checkId, checkName } from "../core/names.js";
import { checkOptions, type OptionNames } from "../core/options.js";
import { type Payload, toOptionalPayload, toPayload } from "../core/payload.js";
import type { Answer } from "../core/protocol.js";
import { retry } from "../runtime/retry.js";
import { activeTraceHeaders } from "../telemetry/tracer.js";
import type { Bus } from "../transport/bus.js";
import { pendingAfterMs } from "../transport/erase-request.js";
import type { Verb } from "../transport/subjects.js";
import { ask } from "../transport/wire.js";
import { type EraseOptions, eraseThrough } from "./erase.js";

/** A saga's definition, which types the call, or only its name. */
export type SagaRef<Input = unknown, Output = Payload, Marks = unknown> = SagaDefinition<Input, Output, Marks> | string;

/** Every saga with this ref, or only those of one definition. */
interface ByRef {
  readonly ref: string | number;
  readonly saga?: SagaRef<never, unknown>;
}

export interface ClientOptions {
  /** How long a request is repeated through `busy`, `unavailable` and silence. Default 30 seconds; 0 sends it once. */
  readonly retryFor?: Duration;
  /** How long one attempt may stay silent, beyond the time that it asked to wait. Default 3 seconds. */
  readonly timeout?: Duration;
}

export interface StartOptions<Input> extends StartTime {
  /** Choose it before the first attempt, from your own data: the same id and input never start a second saga. */
  readonly id: string | number;
  readonly input: Input;
  /** A business key to search by, such as an order number. Several sagas may share one. */
  readonly ref?: string | number;
}

export interface WaitOptions<Step extends string = string> {
  /** Stop waiting after this long, and take the saga's present state. Default: no limit. */
  readonly wait?: Duration;
  /** Stop waiting once this step has finished. */
  readonly until?: Step;
  readonly signal?: AbortSignal;
}

export interface Handle<Output, Marks = AnyMarks> {
  /** The saga as it was when the start was answered. */
  readonly started: AnswerOf<Output, Marks>;
  /** Waits until the saga is completed, compensated or stuck. */
  outcome(options?: WaitOptions<StepName<Marks>>): Promise<AnswerOf<Output, Marks>>;
}

/** `Saga` is the definition as it was passed, so that a choice between several keeps the steps of each. */
type Typed<Saga, Input, Output> = Saga & SagaRef<Input, Output>;
type Answered<Saga, Output> = Promise<AnswerOf<Output, MarksOf<Saga>>>;
type StepOf<Saga> = NoInfer<StepName<MarksOf<Saga>>>;

/** What a saga that is given by its name may return. */
type AnyOutput = Payload | undefined;

const startOptions: OptionNames<StartOptions<unknown>> = { id: true, input: true, ref: true, ...startTimeOptions };
const waitOptions: OptionNames<WaitOptions> = { wait: true, until: true, signal: true };
const runOptions = { ...startOptions, ...waitOptions };
const requestOptions: OptionNames<Requested> = { by: true, reason: true, requestId: true };

/** A long wait is many short ones, so that an engine that dies holding one costs little. */
const pollMs = 3000;
/** An engine sees a start in an outbox only while its participant is served, and not at the moment when it leaves. */
const unknownForMs = 5000;

/** Starts sagas and asks about them. */
export class Client {
  readonly #bus: Bus;
  readonly #retryForMs: number;
  readonly #timeoutMs: number;

  constructor(bus: Bus, { retryFor = 30_000, timeout = 3000 }: ClientOptions) {
    this.#bus = bus;
    this.#retryForMs = toMs(retryFor, "retryFor");
    this.#timeoutMs = toPositiveMs(timeout, "timeout");
  }

  /**
   * Resolves once the start is durable. If it throws `unavailable`, the saga may have started all the same:
   * repeat the call with the same id.
   */
  async start<Input, Output = AnyOutput, Saga = unknown>(
    saga: Typed<Saga, Input, Output>,
    options: StartOptions<NoInfer<Input>>,
  ): Promise<Handle<Output, MarksOf<Saga>>> {
    checkOptions("start()", options, startOptions);
    const started = await this.#ask<Saga, Output>("start", saga, startBody(options));
    return { started, outcome: (wait) => this.outcome<Output, Saga>(saga, options.id, wait) };
  }

  /** Starts a saga and waits until it is completed, compensated or stuck. A quick saga takes one request. */
  async run<Input, Output = AnyOutput, Saga = unknown>(
    saga: Typed<Saga, Input, Output>,
    options: StartOptions<NoInfer<Input>> & WaitOptions<StepOf<Saga>>,
  ): Answered<Saga, Output> {
    checkOptions("run()", options, runOptions);
    return this.#wait("start", saga, startBody(options), options);
  }

  /** Waits until the saga is completed, compensated or stuck, also if its start is still in an outbox. */
  async outcome<Output = AnyOutput, Saga = unknown>(
    saga: Typed<Saga, unknown, Output>,
    id: string | number,
    options: WaitOptions<StepOf<Saga>> = {},
  ): Answered<Saga, Output> {
    checkOptions("outcome()", options, waitOptions);
    return this.#wait("get", saga, { id: checkId(id) }, options);
  }

  async get<Output = AnyOutput, Saga = unknown>(
    saga: Typed<Saga, unknown, Output>,
    id: string | number,
    options: { readonly history?: boolean } = {},
  ): Answered<Saga, Output> {
    checkOptions("get()", options, { history: "boolean" });
    return this.#ask("get", saga, { id: checkId(id), history: options.history });
  }

  /** Throws `tooLate` past the point of no return. With the pivot in flight the saga may still complete: see `receipt`. */
  async cancel<Output = AnyOutput, Saga = unknown>(
    saga: Typed<Saga, unknown, Output>,
    id: string | number,
    options: Requested = {},
  ): Answered<Saga, Output> {
    checkOptions("cancel()", options, requestOptions);
    return this.#ask("cancel", saga, requestBody(id, options));
  }

  /** `signalId` names this delivery, so that a repeat is ignored: use the id of the webhook or event behind it. */
  async signal<Output = AnyOutput, Saga = unknown>(
    saga: Typed<Saga, unknown, Output>,
    id: string | number,
    signal: NoInfer<SignalOf<MarksOf<Saga>>> & Author & { readonly signalId: string | number },
  ): Answered<Saga, Output> {
    const given = signal as Signal & Author & { signalId: unknown };
    checkOptions("signal()", given, { name: true, signalId: true, data: true, by: true, reason: true });
    return this.#ask("signal", saga, { ...given, id: checkId(id), data: toOptionalPayload(given.data, "data") });
  }

  /** Sends a stuck saga's op again, under the same key and with a fresh deadline. */
  async retry<Output = AnyOutput, Saga = unknown>(
    saga: Typed<Saga, unknown, Output>,
    id: string | number,
    options: Requested & { readonly step?: string } = {},
  ): Answered<Saga, Output> {
    checkOptions("retry()", options, { ...requestOptions, step: true });
    return this.#ask("admin.retry", saga, requestBody(id, options));
  }

  /** Records a person's verdict on a stuck op. Only a pivot, or an alternative with another behind it, can have `failed`. */
  async resolve<Output = AnyOutput, Saga = unknown>(
    saga: Typed<Saga, unknown, Output>,
    id: string | number,
    options: Requested & {
      readonly verdict: "done" | "failed";
      readonly output?: unknown;
      readonly step?: string;
      /** Refuses the verdict unless the saga is, or is not, being undone. */
      readonly undoing?: boolean;
    },
  ): Answered<Saga, Output> {
    checkOptions("resolve()", options, {
      ...requestOptions,
      verdict: true,
      output: true,
      step: true,
      undoing: "boolean",
    });
    return this.#ask("admin.resolve", saga, {
      ...requestBody(id, options),
      output: toOptionalPayload(options.output, "output"),
    });
  }

  /** Ends a saga whose journal is lost or unreadable. Nothing is done or undone, and its id stays taken. */
  async abandon<Output = AnyOutput, Saga = unknown>(
    saga: Typed<Saga, unknown, Output>,
    id: string | number,
    options: Requested & { readonly reason: string },
  ): Answered<Saga, Output> {
    checkOptions("abandon()", options, requestOptions);
    return this.#ask("admin.abandon", saga, requestBody(id, options));
  }

  /**
   * Removes the payloads of an ended saga, or of all ended sagas with a ref, for good. Their ids stay taken.
   * Unless the report is `complete`, its `remnants` say what was not reached. It is safe to repeat.
   */
  erase(saga: SagaRef<never, unknown>, id: string | number, options: EraseOptions): Promise<ErasureReport>;
  erase(withRef: ByRef, options: EraseOptions): Promise<ErasureReport>;
  async erase(what: SagaRef<never, unknown> | ByRef, second: unknown, third?: EraseOptions): Promise<ErasureReport> {
    const byRef = typeof what === "object" && what !== null && "ref" in what;
    if (byRef) checkOptions("erase()", what, { ref: true, saga: true });
    const { saga, ...which } = byRef ? what : { saga: what, id: second };
    const target = { ...which, saga: typeof saga === "string" ? saga : saga?.name };
    const bus = this.#bus;
    const mayRepeat = (error: unknown): boolean => error instanceof SkaldError && error.retryable && !bus.closed;
    return eraseThrough(
      (body) =>
        retry(() => ask(bus, bus.subjects.erase(), body, this.#timeoutMs + pendingAfterMs), {
          mayRepeat,
          forMs: this.#retryForMs,
        }),
      target,
      (byRef ? second : third) as EraseOptions,
    );
  }

  async #wait<Saga, Output>(
    verb: Verb,
    saga: SagaRef<unknown, unknown>,
    body: Body,
    options: WaitOptions,
  ): Answered<Saga, Output> {
    const { until, signal } = options;
    const endAt = options.wait === undefined ? Infinity : performance.now() + toMs(options.wait, "wait");
    const next = (): Body => ({ until, waitMs: Math.ceil(Math.max(0, Math.min(pollMs, endAt - performance.now()))) });
    let answer =
      verb === "start" ? await this.#ask<Saga, Output>(verb, saga, Object.assign(body, next()), signal) : undefined;
    let unknownSince: number | undefined;
    while (!answer || (!endsWait(answer as Answer) && performance.now() < endAt)) {
      try {
        const later = await this.#ask<Saga, Output>("get", saga, { id: body.id, ...next() }, signal, 0);
        answer = answer ? { ...later, created: answer.created } : later;
      } catch (error) {
        // An accepted saga outlives any outage, and so does the wait for it.
        const now = performance.now();
        const hopeless = this.#bus.closed || (!answer && now >= endAt);
        if (!(error instanceof SkaldError) || hopeless) throw error;
        unknownSince = error.code === "notFound" && !answer ? (unknownSince ?? now) : undefined;
        if (unknownSince === undefined ? !error.retryable : now - unknownSince >= unknownForMs) throw error;
        await sleep(100 + 200 * Math.random(), undefined, { signal });
      }
    }
    return answer;
  }

  async #ask<Saga, Output>(
    verb: Verb,
    saga: SagaRef<unknown, unknown>,
    body: Body,
    signal?: AbortSignal,
    retryForMs = this.#retryForMs,
  ): Answered<Saga, Output> {
    const name = checkName(typeof saga === "string" ? saga : saga?.name, "the saga's name");
    const subject = this.#bus.subjects.request(verb, name);
    const headers = verb === "start" ? activeTraceHeaders() : undefined;
    const timeoutMs = this.#timeoutMs + Number(body.waitMs ?? 0);
    return retry(() => ask(this.#bus, subject, body, timeoutMs, headers), {
      mayRepeat: (error) => error instanceof SkaldError && error.retryable && !this.#bus.closed,
      forMs: retryForMs,
      signal,
    });
  }
}

type Body = Record<string, unknown>;

function startBody({ id, input, ref, ...time }: StartOptions<unknown>): Body {
  return { id: checkId(id), input: toPayload(input, "input"), ref, ...readDelay(time) };
}

/** Every attempt has the same `requestId`, so one that follows a lost answer cannot act on what has got stuck since. */
function requestBody(id: string | number, options: Requested): Body {
  return { ...options, id: checkId(id), requestId: options.requestId ?? randomUUID() };
}

export function createClient(bus: Bus, options: ClientOptions = {}): Client {
  checkOptions("createClient()", options, { retryFor: true, timeout: true });
  return new Client(bus, options);
}
