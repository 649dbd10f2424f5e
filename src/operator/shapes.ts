// What the output of a resolve, or the data of a signal, must look like.
import type { Inspection } from "../actors/saga/saga-requests.js";
import { checkId, checkName } from "../core/names.js";
import type { Bus } from "../transport/bus.js";
import { ask } from "../transport/wire.js";

interface JsonSchema {
  readonly type?: string | readonly string[];
  readonly format?: string;
  readonly const?: unknown;
  readonly enum?: readonly unknown[];
  readonly anyOf?: readonly JsonSchema[];
  readonly oneOf?: readonly JsonSchema[];
  readonly allOf?: readonly JsonSchema[];
  readonly $ref?: string;
  readonly $defs?: Readonly<Record<string, JsonSchema>>;
  readonly prefixItems?: readonly JsonSchema[];
  readonly items?: JsonSchema | boolean;
  readonly additionalProperties?: JsonSchema | boolean;
  readonly properties?: Readonly<Record<string, JsonSchema | boolean>>;
  readonly required?: readonly string[];
}

const answerWithinMs = 3000;

/** Nothing if the step's schema is of a library that cannot describe it. Only an engine has the schemas. */
export async function readShape(bus: Bus, saga: string, id: string, step: string): Promise<string | undefined> {
  const subject = bus.subjects.request("admin.inspect", checkName(saga, "the saga's name"));
  const question = { id: checkId(id), step, from: Number.MAX_SAFE_INTEGER };
  const { schema } = await ask<Inspection>(bus, subject, question, answerWithinMs);
  return schema && shapeOf(schema);
}

/** In the manner of a TypeScript type, such as `{ "trackingId": string, "parcels"?: integer }`. */
export function shapeOf(root: JsonSchema): string {
  /** `within` are the references that are being spelt out, one of which a recursive schema meets again. */
  const spell = (schema: JsonSchema | boolean, within: readonly string[]): string => {
    if (typeof schema === "boolean") return schema ? "anything" : "nothing";
    const { $ref, type = "anything", format, allOf, prefixItems, items = !prefixItems } = schema;
    const inner = (part: JsonSchema | boolean): string => spell(part, within);
    if ($ref) {
      const target = root.$defs?.[$ref.replace("#/$defs/", "")];
      return target && !within.includes($ref) ? spell(target, [...within, $ref]) : "…";
    }
    const values = "const" in schema ? [schema.const] : schema.enum;
    if (values) return values.map((value) => JSON.stringify(value)).join(" | ");
    const choices =
      schema.anyOf ?? schema.oneOf ?? (Array.isArray(type) && type.map((one) => ({ ...schema, type: one })));
    if (choices) return choices.map(inner).join(" | ");
    if (allOf && !schema.type) return allOf.map(inner).join(" & ");
    if (type === "array")
      return `[${[...(prefixItems ?? []).map(inner), ...(items ? [inner(items), "…"] : [])].join(", ")}]`;
    if (type !== "object") return format ? `${type} (${format})` : String(type);
    const { properties = {}, required = [], additionalProperties = false } = schema;
    const fields = Object.entries(properties).map(
      ([name, field]) => `${JSON.stringify(name)}${required.includes(name) ? "" : "?"}: ${inner(field)}`,
    );
    const others = inner(additionalProperties);
    if (others !== "anything" && others !== "nothing") fields.push(`[key]: ${others}`);
    return fields.length > 0 ? `{ ${fields.join(", ")} }` : "{}";
  };
  return spell(root, []);
}
