// How a contract, an event or a saga names the fields that operators must ask to see.
import { SkaldError } from "./errors.js";
import type { Parsed, Schema, Sent } from "./schema.js";

/** Past a depth that only recursive types reach, and where the type is unknown, any path will do. */
type PathIn<T, Depth extends unknown[] = []> = unknown extends T
  ? string
  : Depth["length"] extends 6
    ? string
    : T extends Date | Uint8Array
      ? never
      : T extends readonly (infer Item)[]
        ? PathIn<Item, [...Depth, 0]>
        : T extends object
          ? { [Key in keyof T & string]-?: Key | `${Key}.${PathIn<T[Key], [...Depth, 0]>}` }[keyof T & string]
          : never;

/** A field's path, such as `card.number`. Arrays are passed through, and `*` stands for any one key. */
export type FieldOf<S> = SentField<S> | ParsedField<S>;

// Most payloads are stored in one form only, and a name that only the other form has would hide nothing.
export type SentField<S> = S extends Schema ? PathIn<Sent<S>> : never;
export type ParsedField<S> = S extends Schema ? PathIn<Parsed<S>> : never;

export function readSensitive(owner: string, fields: unknown): readonly string[] | undefined {
  if (fields === undefined) return undefined;
  const isPath = (field: unknown): boolean => typeof field === "string" && /^[^.[\]]+(\.[^.[\]]+)*$/.test(field);
  if (Array.isArray(fields) && fields.every(isPath)) return [...fields];
  const example = '["card.number", "guests.passport"], with no brackets for an array';
  throw new SkaldError("invalid", `sensitive of ${owner} must be a list of fields, such as ${example}`);
}
