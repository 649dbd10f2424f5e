import { context, ROOT_CONTEXT, SpanKind, SpanStatusCode, type Tracer, trace } from "@opentelemetry/api";
import type { CommandMessage, Reply } from "../core/protocol.js";
import { parseTrace, under } from "./tracer.js";

/** Runs one attempt of a command with its span active. `reply` must neither throw nor reject. */
export function inCommandSpan(
  tracer: Tracer,
  command: string,
  { saga, id, step, op, attempt }: CommandMessage,
  parentTrace: string | undefined,
  reply: () => Reply | PromiseLike<Reply>,
): Reply | PromiseLike<Reply> {
  const attributes = {
    "skald.saga": saga,
    "skald.id": id,
    "skald.step": step,
    "skald.op": op,
    "skald.attempt": attempt,
  };
  const parent = under(parseTrace(parentTrace));
  const span = tracer.startSpan(`${op} ${command}`, { kind: SpanKind.SERVER, attributes }, parent);
  const end = (given: Reply): Reply => {
    span.setAttribute("skald.outcome", given.outcome);
    if (given.outcome === "rejected") span.setAttribute("skald.code", given.code);
    if (given.outcome === "retry") span.setStatus({ code: SpanStatusCode.ERROR });
    span.end();
    return given;
  };
  const result = context.with(trace.setSpan(ROOT_CONTEXT, span), reply);
  return "then" in result ? result.then(end) : end(result);
}
