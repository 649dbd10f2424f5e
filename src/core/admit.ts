// Runs payloads through their schemas before `decide` sees them. A schema may be asynchronous, and `decide` is not.
import { checkInput, ownDefinition } from "./decide.js";
import { findStep, type SagaDefinition } from "./definition.js";
import type { Replied, SagaInput } from "./inputs.js";
import { taskToResolve } from "./interventions.js";
import { cloneJson, type Json, toOptionalPayload } from "./json.js";
import { parse, type Schema } from "./schema.js";
import { waitStepFor } from "./signals.js";
import { type SagaState, type Task, taskAwaiting } from "./state.js";

/** Returns the input with its payload parsed, or throws. It returns a promise only if the schema does. */
export function admit(
  definition: SagaDefinition | undefined,
  state: SagaState,
  input: SagaInput,
): SagaInput | Promise<SagaInput> {
  if (!definition || !ownDefinition(state, definition) || !checkInput(state, input)) return input;
  switch (input.type) {
    case "start":
      // A copy, since a schema may change what it is given, and identity compares the input as it was sent.
      return check(definition.input, cloneJson(input.sent), "input", (parsed = null) => ({ ...input, input: parsed }));
    case "signal":
      return check(waitStepFor(definition, input.name).schema, input.data, "data", (data) => ({ ...input, data }));
    case "replied":
      return admitReply(definition, state, input);
    case "resolve": {
      const schema = input.verdict === "done" && outputSchema(definition, taskToResolve(state, input.step));
      return schema ? check(schema, input.output, "output", (output) => ({ ...input, output })) : input;
    }
    default:
      return input;
  }
}

function admitReply(definition: SagaDefinition, state: SagaState, input: Replied): SagaInput | Promise<SagaInput> {
  const { key, op, reply } = input;
  const task = taskAwaiting(state, key, op);
  if (task && reply.outcome === "done") {
    const schema = outputSchema(definition, task);
    if (!schema) return input;
    return check(schema, reply.output, "output", (output) => ({
      type: "replied",
      key,
      op,
      reply: { outcome: "done", output },
    }));
  }
  if (task && reply.outcome === "rejected") {
    const step = findStep(definition, task.step);
    // A code that the contract lacks is still a definite no: the participant may be newer than the saga.
    if (!step || !("command" in step) || !Object.hasOwn(step.command.rejects, reply.code)) {
      return { ...input, reply: { ...reply, data: toOptionalPayload(reply.data, "data") } };
    }
    return check(step.command.rejects[reply.code] as Schema, reply.data, "data", (data) => ({
      ...input,
      reply: { ...reply, data },
    }));
  }
  return input;
}

function outputSchema(definition: SagaDefinition, task: Task): Schema | undefined {
  const step = task.phase === "undoing" ? undefined : findStep(definition, task.step);
  if (step?.kind === "wait") return step.schema;
  return step && "command" in step ? step.command.output : undefined;
}

function check(
  schema: Schema,
  value: Json | undefined,
  label: string,
  build: (parsed: Json | undefined) => SagaInput,
): SagaInput | Promise<SagaInput> {
  const parsed = value === undefined ? parseAbsent(schema, label) : parse(schema, value, label);
  if (parsed instanceof Promise) return parsed.then((late) => build(toOptionalPayload(late, label)));
  return build(toOptionalPayload(parsed, label));
}

/** An absent payload counts as an empty map, unless the schema lets it be absent, as `z.void()` does. */
function parseAbsent(schema: Schema, label: string): unknown {
  const asMap = (): unknown => parse(schema, {}, label);
  try {
    const parsed = parse(schema, undefined, label);
    return parsed instanceof Promise ? parsed.catch(asMap) : parsed;
  } catch {
    return asMap();
  }
}
