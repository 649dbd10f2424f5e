// W3C trace context, as a message's two headers and as the one text that a journal keeps: `<traceparent> <tracestate>`.
import { type Headers, headerOf, type Message } from "./bus.js";

const traceparentForm = /^00-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}$/;
const traceparentLength = 55;
/** The length that the standard asks everyone to pass on. */
const tracestateForm = /^[ -~]{1,512}$/;

export function joinTrace(traceparent: string, tracestate: string | undefined): string {
  return tracestate && tracestateForm.test(tracestate) ? `${traceparent} ${tracestate}` : traceparent;
}

/** A malformed header counts as absent: tracing must not fail a request. */
export function traceOf(message: Message): string | undefined {
  const traceparent = headerOf(message, "traceparent");
  return traceparent && traceIn({ traceparent, tracestate: headerOf(message, "tracestate") });
}

export function traceIn({ traceparent, tracestate }: Record<string, unknown>): string | undefined {
  if (typeof traceparent !== "string" || !traceparentForm.test(traceparent)) return undefined;
  return joinTrace(traceparent, typeof tracestate === "string" ? tracestate : undefined);
}

export function traceHeaders(trace: string | undefined): Headers | undefined {
  if (trace === undefined) return undefined;
  if (trace.length === traceparentLength) return { traceparent: trace };
  return { traceparent: trace.slice(0, traceparentLength), tracestate: trace.slice(traceparentLength + 1) };
}
