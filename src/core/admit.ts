// Runs payloads through their schemas before `decide` sees them. A schema may be asynchronous, and `decide` is not.
import { checkInput, ownDefinition } from "./decide.js";
import { findStep, resultSchema, type SagaDefinition } from "./definition.js";
import { type RefusedField, SkaldError } from "./errors.js";
import type { Migrate, Replied, SagaInput } from "./inputs.js";
import { taskToResolve } from "./interventions.js";
import type { Kept } from "./kept.js";
import { requireSameData } from "./migration-data.js";
import { Misfit } from "./misfit.js";
import { type Payload, samePayload, toOptionalPayload } from "./payload.js";
import { type Reading, read } from "./reading.js";
import { prepareRemaking, rememberLate } from "./remaking.js";
import type { Schema } from "./schema.js";
import { waitStepFor } from "./signals.js";
import { payloadsOf, type SagaState, type Task, taskAwaiting } from "./state.js";
import { drive, isThenable } from "./stepwise.js";

type Admitted = SagaInput | Promise<SagaInput>;

/** Returns the input with its payload parsed, or throws. It returns a promise only if a schema does. */
export function admit(definition: SagaDefinition | undefined, state: SagaState, input: SagaInput): Admitted {
  if (definition && input.type === "migrate" && checkInput(state, input))
    return admitMigration(definition, state, input);
  if (!definition || !ownDefinition(state, definition) || !checkInput(state, input)) return input;
  const preparing = prepareRemaking(definition, state);
  return preparing ? preparing.then(() => parseInput(definition, state, input)) : parseInput(definition, state, input);
}

function parseInput(definition: SagaDefinition, state: SagaState, input: SagaInput): Admitted {
  switch (input.type) {
    case "start":
      return check(definition.input, input.sent, "input", ({ value = null, parsing }) => ({
        ...input,
        input: value,
        parsing,
      }));
    case "signal":
      return check(waitStepFor(definition, input.name).schema, input.data, "data", ({ value, parsing }) => ({
        ...input,
        data: value,
        parsing,
      }));
    case "replied":
      return admitReply(definition, state, input);
    case "resolve": {
      const schema = input.verdict === "done" && outputSchema(definition, taskToResolve(state, input.step));
      if (!schema) return input;
      const sent = input.output ?? {};
      return check(schema, input.output, "output", ({ value, parsing }) => ({
        ...input,
        output: value,
        // A repeat of the request is known by what was sent, since a schema may make another value of it each time.
        parsing: parsing?.opaque || samePayload(value ?? {}, sent) ? parsing : { ...parsing, sent },
      }));
    }
    default:
      return input;
  }
}

function admitMigration(target: SagaDefinition, state: SagaState, input: Migrate): Admitted {
  const refuse = (error: unknown): never => {
    throw error instanceof SkaldError
      ? error
      : new Misfit(error, `the schema of version ${target.version}`, payloadsOf(state));
  };
  try {
    const checked = drive(requireSameData(state, target, input.shared));
    return isThenable(checked) ? checked.then(() => input, refuse) : input;
  } catch (error) {
    return refuse(error);
  }
}

function admitReply(definition: SagaDefinition, state: SagaState, input: Replied): Admitted {
  const { key, op, reply } = input;
  const task = taskAwaiting(state, key, op);
  if (task && reply.outcome === "done") {
    const schema = outputSchema(definition, task);
    if (!schema) return input;
    return check(schema, reply.output, "output", ({ value, parsing }) => ({
      type: "replied",
      key,
      op,
      reply: { outcome: "done", output: value },
      parsing,
    }));
  }
  if (task && reply.outcome === "rejected") {
    const step = findStep(definition, task.step);
    // A code that the contract lacks is still a definite no: the participant may be newer than the saga.
    if (!step || !("command" in step) || !Object.hasOwn(step.command.rejects, reply.code)) {
      return { ...input, reply: { ...reply, data: toOptionalPayload(reply.data, "data") } };
    }
    // Its data goes on to callers and to other participants, so even saga code reads it as a payload.
    return check(step.command.rejects[reply.code] as Schema, reply.data, "data", ({ value, parsing }) => ({
      ...input,
      reply: { ...reply, data: value },
      parsing: parsing?.conversions && { conversions: parsing.conversions },
    }));
  }
  return input;
}

function outputSchema(definition: SagaDefinition, task: Task): Schema | undefined {
  return task.phase === "undoing" ? undefined : resultSchema(findStep(definition, task.step));
}

function check(
  schema: Schema,
  sent: Payload | undefined,
  label: RefusedField,
  build: (kept: Kept) => SagaInput,
): Admitted {
  const refuse = (error: unknown): never => {
    throw new Misfit(error, `the schema of ${label}`, sent, label);
  };
  try {
    const reading = sent === undefined ? readAbsent(schema, label) : read(schema, sent, label);
    return isThenable<Reading>(reading) ? reading.then((late) => build(rememberLate(late)), refuse) : build(reading);
  } catch (error) {
    return refuse(error);
  }
}

/** An absent payload counts as an empty map, unless the schema lets it be absent, as `z.void()` does. */
function readAbsent(schema: Schema, label: string): Reading | Promise<Reading> {
  const asMap = (): Reading | Promise<Reading> => read(schema, {}, label);
  try {
    const reading = read(schema, undefined, label);
    return isThenable<Reading>(reading) ? reading.catch(asMap) : reading;
  } catch {
    return asMap();
  }
}
