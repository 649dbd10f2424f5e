import { type Options, Packr } from "msgpackr";
import type { Encoding } from "../core/contract.js";
import { messageOf, SkaldError } from "../core/errors.js";
import { fromJsonText, toJsonText } from "../core/json-form.js";
import { isMap } from "../core/payload.js";
import { extendBigints } from "./msgpack-bigint.js";

/** Standard MessagePack only: msgpackr's records are an extension that other languages cannot read. */
const standard = {
  useRecords: false,
  mapsAsObjects: true,
  int64AsType: "auto" as "number",
  structuredClone: false,
  // A payload may have keys named "constructor" and "toJSON", and the second would be called.
  useToJSON: false,
  encodeUndefinedAsNil: true,
};

/** Leaves out a map's `undefined` values, as JSON does. */
export const msgpack = new Packr({ ...standard, skipValues: [undefined] } as Options);

const unskipping = new Packr(standard as Options);

/** Quicker, for maps that are known to hold no `undefined`, as checked payloads do not. */
export function packChecked(value: unknown): Buffer {
  return unskipping.pack(extendBigints(value));
}

/** Drops a byte order mark, and refuses bytes that it would otherwise have to replace. */
const utf8 = new TextDecoder("utf-8", { fatal: true });

export function encodingOf(data: Uint8Array): Encoding {
  const first = data[0] ?? 0;
  return (first >= 0x80 && first <= 0x8f) || first === 0xde || first === 0xdf ? "msgpack" : "json";
}

/** Reads a message's body, which is a map in either encoding. Its values still need checking. */
export function decode(data: Uint8Array): Record<string, unknown> {
  const encoding = encodingOf(data);
  let body: unknown;
  try {
    body = encoding === "msgpack" ? unpackExactly(data) : fromJsonText(utf8.decode(data));
  } catch (error) {
    if (error instanceof SkaldError) throw error;
    // Both parsers quote the body in their messages, and this one may reach a log.
    const place = /at position \d+/.exec(messageOf(error))?.[0];
    const format = encoding === "msgpack" ? "MessagePack" : "UTF-8 JSON";
    throw new SkaldError("invalid", `the body is not valid ${format}${place ? ` ${place}` : ""}`);
  }
  if (!isMap(body)) throw new SkaldError("invalid", "the body must be a map");
  return body;
}

export function encode(body: object, encoding: Encoding = "msgpack"): Uint8Array {
  return encoding === "msgpack" ? msgpack.pack(extendBigints(body)) : Buffer.from(toJsonText(body));
}

/** msgpackr renames the key `__proto__`, and puts U+FFFD for bytes that are not UTF-8, so two ids could become one. */
function unpackExactly(data: Uint8Array): unknown {
  const body = msgpack.unpack(data);
  if (!looksRepaired(body)) return body;
  const found = { replacements: 0, renamed: false };
  findRepairs(body, found);
  const bytes = Buffer.from(data).toString("latin1");
  if (found.renamed && bytes.includes("__proto__"))
    throw new SkaldError("invalid", 'the body has a key named "__proto__"');
  // A sender may also have written U+FFFD itself.
  if (found.replacements >= bytes.split("\xef\xbf\xbd").length) {
    throw new SkaldError("invalid", "the body has a string that is not valid UTF-8");
  }
  return body;
}

/** Whether a decoded value has something that msgpackr may have put there. */
export function looksRepaired(value: unknown): boolean {
  if (typeof value === "string") return value.includes("\ufffd");
  if (typeof value !== "object" || value === null || ArrayBuffer.isView(value)) return false;
  if (Array.isArray(value)) return value.some(looksRepaired);
  for (const key in value) {
    if (key === "__proto_" || key.includes("\ufffd") || looksRepaired(value[key as never])) return true;
  }
  return false;
}

function findRepairs(value: unknown, found: { replacements: number; renamed: boolean }): void {
  if (typeof value === "string") {
    if (value.includes("\ufffd")) found.replacements += value.split("\ufffd").length - 1;
  } else if (Array.isArray(value)) {
    for (const item of value) findRepairs(item, found);
  } else if (isMap(value)) {
    for (const key in value) {
      if (key === "__proto_") found.renamed = true;
      findRepairs(key, found);
      findRepairs(value[key], found);
    }
  }
}
