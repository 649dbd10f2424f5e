// A span that is open in memory dies with its process, and leaves its children without a parent. So the engine opens
// none. Span ids follow from the journal, and whichever engine ends a saga writes all of its spans from that journal.
import { createHash } from "node:crypto";
import {
  type Attributes,
  type Span,
  type SpanContext,
  SpanKind,
  type SpanOptions,
  SpanStatusCode,
  TraceFlags,
  type Tracer,
} from "@opentelemetry/api";
import { pathOf } from "../core/definition.js";
import type { SagaEvent } from "../core/events.js";
import type { Op } from "../core/protocol.js";
import type { SagaState } from "../core/state.js";
import type { Headers } from "../transport/bus.js";
import { traceHeaders } from "../transport/trace-context.js";
import { formatTrace, parseTrace, registeredTracer, under } from "./tracer.js";

/** The trace headers of a command. An engine that writes no spans passes the caller's on, so that the trace stays whole. */
export function traceHeadersOf(state: SagaState, step: string, op: Op): Headers | undefined {
  const caller = recordedCaller(state);
  return traceHeaders(caller ? formatTrace({ ...caller, spanId: spanIdOf(state, op, step) }) : state.trace);
}

/** The caller's span, if this engine writes spans under it. */
export function recordedCaller(state: SagaState): SpanContext | undefined {
  const caller = state.trace !== undefined && registeredTracer() ? parseTrace(state.trace) : undefined;
  return caller && caller.traceFlags & TraceFlags.SAMPLED ? caller : undefined;
}

function spanIdOf({ runId }: SagaState, ...names: string[]): string {
  return createHash("sha256")
    .update([runId, ...names].join(" "))
    .digest("hex")
    .slice(0, 16);
}

/** Writes the spans of a saga that has ended. They hold names and codes, but no payload and no error's text. */
export function writeSpans(state: SagaState, caller: SpanContext, journal: readonly SagaEvent[]): void {
  const writer = new SpanWriter(registeredTracer() as Tracer, state, caller);
  for (const event of journal) writer.take(event);
}

class SpanWriter {
  readonly #tracer: Tracer;
  readonly #state: SagaState;
  readonly #saga: Span;
  readonly #common: Attributes;
  readonly #commands: Map<string, string | undefined>;
  /** By step. A step has one op at a time. */
  readonly #open = new Map<string, Span>();
  readonly #settled = new Set<string>();
  /** Ended after the saga's own span: an exporter's full queue drops the newest spans, which must not be their parent. */
  readonly #closed: [Span, Date][] = [];

  constructor(tracer: Tracer, state: SagaState, caller: SpanContext) {
    const { saga, id, version, ref, startedAt, tasks } = state;
    this.#tracer = tracer;
    this.#state = state;
    this.#commands = new Map(tasks.map(({ step, command }) => [step, command]));
    this.#common = { "skald.saga": saga, "skald.id": id };
    const attributes = { ...this.#common, "skald.version": version, "skald.ref": ref };
    this.#saga = this.#start(`saga ${saga}`, spanIdOf(state), caller, { attributes, startTime: new Date(startedAt) });
  }

  take(event: SagaEvent): void {
    const at = new Date(event.at);
    switch (event.type) {
      case "stepStarted":
        if (event.kind === "wait" || event.kind === "sleep") this.#begin(event.step, event.kind, at);
        else if (event.command !== undefined) this.#begin(event.step, "run", at);
        break;
      case "settleStarted":
        // A cancel or the deadline has met the settle of an alternative, which goes on.
        if (this.#settled.has(event.step)) break;
        this.#settled.add(event.step);
        this.#finish(event.step, "unknown", at);
        this.#begin(event.step, "settle", at);
        break;
      case "undoStarted":
        this.#begin(event.step, "undo", at);
        break;
      case "stepRejected":
        this.#open.get(event.step)?.setAttribute("skald.code", event.code);
        this.#finish(event.step, "rejected", at);
        break;
      case "stepDone":
      case "stepUndone":
        this.#finish(event.step, "done", at);
        break;
      case "stepFenced":
        this.#finish(event.step, "fenced", at);
        break;
      case "stepSkipped":
        this.#finish(event.step, "skipped", at);
        break;
      case "compensationStarted":
        for (const step of this.#open.keys()) this.#finish(step, "abandoned", at);
        this.#saga.setAttributes({ "skald.failure.step": event.step, "skald.failure.code": event.code });
        break;
      case "attemptFailed":
        this.#open.get(event.step)?.addEvent("attempt failed", { "skald.attempt": event.attempt }, at);
        break;
      case "stepDeferred":
        this.#open.get(event.step)?.addEvent("pending", {}, at);
        break;
      case "letterRaised":
        (this.#open.get(event.step) ?? this.#saga)
          .addEvent("dead letter", { "skald.cause": event.cause, "skald.next": event.next }, at)
          .setStatus({ code: SpanStatusCode.ERROR, message: event.cause });
        break;
      case "intervened":
        this.#saga.addEvent(event.action, { "skald.step": event.step }, at);
        break;
      case "migrated":
        this.#saga.addEvent("migrated", { "skald.version": event.version }, at);
        break;
      case "ended":
        this.#saga.setAttribute("skald.outcome", event.status).end(at);
        for (const [span, endedAt] of this.#closed) span.end(endedAt);
    }
  }

  #begin(step: string, op: Op | "wait" | "sleep", startTime: Date): void {
    const command = this.#commands.get(step);
    const attributes = { ...this.#common, "skald.step": step, "skald.op": op, "skald.command": command };
    const options = { kind: command ? SpanKind.CLIENT : SpanKind.INTERNAL, attributes, startTime };
    const spanId = spanIdOf(this.#state, op, step);
    this.#open.set(step, this.#start(`${op} ${pathOf(step)}`, spanId, this.#saga.spanContext(), options));
  }

  #finish(step: string, outcome: string, at: Date): void {
    const span = this.#open.get(step);
    this.#open.delete(step);
    if (span) this.#closed.push([span.setAttribute("skald.outcome", outcome), at]);
  }

  #start(name: string, spanId: string, parent: SpanContext, options: SpanOptions): Span {
    const span = this.#tracer.startSpan(name, options, under(parent));
    // The API has no way to choose an id. The SDK hands out the span's own context, and reads it again on export.
    if (span.isRecording()) span.spanContext().spanId = spanId;
    return span;
  }
}
