import { context, ROOT_CONTEXT, SpanKind, SpanStatusCode, trace } from "@opentelemetry/api";
import { parseTrace, registeredTracer, under } from "./tracer.js";

interface Attempt {
  readonly participant: string;
  readonly topic: string;
  readonly attempt: number;
  readonly eventId: string;
  readonly correlationId: string;
  /** The span that published the event. */
  readonly trace?: string;
}

/** Runs one attempt at an event with its span active. `handle` resolves with its failure, if any, and never rejects. */
export async function inEventSpan<Failure extends { readonly cause: string }>(
  { participant, topic, attempt, eventId, correlationId, trace: parent }: Attempt,
  handle: () => Promise<Failure | undefined>,
): Promise<Failure | undefined> {
  const tracer = registeredTracer();
  if (!tracer) return handle();
  const attributes = {
    "skald.event": topic,
    "skald.event_id": eventId,
    "skald.correlation_id": correlationId,
    "skald.attempt": attempt,
  };
  const options = { kind: SpanKind.CONSUMER, attributes };
  const span = tracer.startSpan(`on ${participant}.${topic}`, options, under(parseTrace(parent)));
  const failure = await context.with(trace.setSpan(ROOT_CONTEXT, span), handle);
  span.setAttribute("skald.outcome", failure?.cause ?? "handled");
  if (failure) span.setStatus({ code: SpanStatusCode.ERROR });
  span.end();
  return failure;
}
