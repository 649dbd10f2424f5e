import type { StandardJSONSchemaV1, StandardSchemaV1 } from "@standard-schema/spec";
import { formatPath, messageOf, SkaldError } from "./errors.js";
import { validateWithZod } from "./zod-promises.js";

/** Any Standard Schema: zod, valibot, arktype and others. */
export type Schema<In = unknown, Out = In> = StandardSchemaV1<In, Out>;
/** What a sender writes. The wire carries this form. */
export type Sent<S extends Schema> = StandardSchemaV1.InferInput<S>;
/** What a receiver reads, after the schema's defaults and transforms. */
export type Parsed<S extends Schema> = StandardSchemaV1.InferOutput<S>;

const maxIssuesShown = 3;

export function isSchema(value: unknown): value is Schema {
  return typeof (value as Schema | undefined)?.["~standard"]?.validate === "function";
}

/** What a sender must write, as JSON Schema. Nothing if the schema's library cannot say. */
export function jsonSchemaOf(schema: Schema): Record<string, unknown> | undefined {
  try {
    const { jsonSchema } = (schema as unknown as StandardJSONSchemaV1)["~standard"];
    const described = jsonSchema.input({ target: "draft-2020-12", libraryOptions: { unrepresentable: "any" } });
    return JSON.parse(JSON.stringify(described));
  } catch {
    return undefined;
  }
}

/** Validates a value, or throws `invalid` naming the fields at fault. Returns a promise only if the schema does. */
export function parse<S extends Schema>(schema: S, value: unknown, label: string): Parsed<S> | Promise<Parsed<S>> {
  const result = validate(schema, value);
  return typeof (result as Promise<unknown>).then === "function"
    ? Promise.resolve(result).then((late) => unwrap(late, label))
    : unwrap(result as StandardSchemaV1.Result<Parsed<S>>, label);
}

/** The places at which a value does not fit. Returns a promise only if the schema does. */
export function pathsRefused(schema: Schema, value: unknown): PropertyKey[][] | Promise<PropertyKey[][]> {
  const pathsIn = ({ issues = [] }: StandardSchemaV1.Result<unknown>): PropertyKey[][] => issues.map(keysOf);
  const result = validate(schema, value);
  return "then" in result ? Promise.resolve(result).then(pathsIn) : pathsIn(result);
}

function validate(schema: Schema, value: unknown): ReturnType<Schema["~standard"]["validate"]> {
  const standard = schema["~standard"];
  return standard.vendor === "zod" ? validateWithZod(schema, () => standard.validate(value)) : standard.validate(value);
}

function keysOf({ path = [] }: StandardSchemaV1.Issue): PropertyKey[] {
  return path.map((part) => (typeof part === "object" ? part.key : part));
}

function unwrap<T>(result: StandardSchemaV1.Result<T>, label: string): T {
  if (!result.issues) return result.value;
  const shown = result.issues
    .slice(0, maxIssuesShown)
    .map((issue) => `${formatPath(label, keysOf(issue))}: ${issue.message}`);
  const more = result.issues.length - shown.length;
  throw new SkaldError("invalid", messageOf(shown.join("; ") + (more > 0 ? `; and ${more} more` : "")));
}
