// What the routes share: checked input, pages, and payloads as text.
import { z } from "zod";
import { SkaldError } from "../../../core/errors.js";
import { fromJsonText, toJsonText } from "../../../core/json-form.js";
import { type Payload, toPayload } from "../../../core/payload.js";
import { parse } from "../../../core/schema.js";

export type Route<Answer = unknown> = (input: unknown) => Promise<Answer>;

export const pageSize = 50;
export const text = z.string().optional();
export const requiredReason = z.string().trim().min(1, "a reason is needed, for the record");
export const pageNumber = z.coerce.number().int().min(0).default(0);
export const reveal = z.literal("1").optional().transform(Boolean);
export const SagaInput = z.object({ saga: z.string(), id: z.string() });

export function route<S extends z.ZodType, Answer>(
  schema: S,
  handle: (input: z.infer<S>) => Promise<Answer>,
): Route<Answer> {
  return async (input) => handle((await parse(schema, input as Payload, "request")) as z.infer<S>);
}

export interface Page<Row> {
  readonly rows: readonly Row[];
  readonly page: number;
  readonly pages: number;
  readonly total: number;
}

/** A list shrinks as it is mended, so a page past its end is its last. */
export function pageOf<Row>(all: readonly Row[], wanted: number): Page<Row> {
  const pages = Math.max(1, Math.ceil(all.length / pageSize));
  const page = Math.min(wanted, pages - 1);
  return { rows: all.slice(page * pageSize, (page + 1) * pageSize), page, pages, total: all.length };
}

/** Payloads travel as text both ways, since a browser would round a long integer. */
export function payloadIn(typed: string | undefined, label: string): Payload | undefined {
  try {
    return typed === undefined ? undefined : toPayload(fromJsonText(typed.trim()), `the ${label}`);
  } catch (error) {
    if (!(error instanceof SyntaxError)) throw error;
    throw new SkaldError("invalid", `The ${label} is not valid JSON: ${error.message}`);
  }
}

export function payloadText(payload: unknown): string | undefined {
  return payload === undefined ? undefined : toJsonText(payload);
}
