import {
  type Context,
  createTraceState,
  isSpanContextValid,
  type ProxyTracerProvider,
  ROOT_CONTEXT,
  type SpanContext,
  SpanKind,
  type Tracer,
  trace,
} from "@opentelemetry/api";
import type { Headers } from "../transport/bus.js";
import { joinTrace, traceHeaders } from "../transport/trace-context.js";

/** Absent unless an SDK is registered. `trace.getTracer` would hand out a stand-in whose spans cost allocations. */
export function registeredTracer(): Tracer | undefined {
  return (trace.getTracerProvider() as ProxyTracerProvider).getDelegateTracer("skald");
}

export function formatTrace({ traceId, spanId, traceFlags, traceState }: SpanContext): string {
  return joinTrace(`00-${traceId}-${spanId}-${traceFlags.toString(16).padStart(2, "0")}`, traceState?.serialize());
}

export function parseTrace(text: string | undefined): SpanContext | undefined {
  const { traceparent = "", tracestate } = traceHeaders(text) ?? {};
  const [, traceId = "", spanId = "", flags = ""] = traceparent.split("-");
  const traceState = tracestate === undefined ? undefined : createTraceState(tracestate);
  const parsed = { traceId, spanId, traceFlags: Number.parseInt(flags, 16), traceState, isRemote: true };
  return isSpanContextValid(parsed) ? parsed : undefined;
}

/** Never the active context: actors share timers and sockets, so that may be any other saga's. */
export function under(parent: SpanContext | undefined): Context {
  return parent ? trace.setSpanContext(ROOT_CONTEXT, parent) : ROOT_CONTEXT;
}

/** The headers that name the caller's active span, if there is one. */
export function activeTraceHeaders(): Headers | undefined {
  return traceHeaders(activeTrace());
}

export function activeTrace(): string | undefined {
  const active = trace.getActiveSpan()?.spanContext();
  return active && isSpanContextValid(active) ? formatTrace(active) : undefined;
}

/** Begins a trace for a saga whose caller has none. The sampler's verdict is journaled with it, and holds for good. */
export function beginTrace(saga: string): string | undefined {
  const span = registeredTracer()?.startSpan(`start ${saga}`, { kind: SpanKind.SERVER }, ROOT_CONTEXT);
  span?.end();
  return span && isSpanContextValid(span.spanContext()) ? formatTrace(span.spanContext()) : undefined;
}
