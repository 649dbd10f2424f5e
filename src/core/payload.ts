import { formatPath, SkaldError } from "./errors.js";

/** What a payload may hold: JSON, and the three types that json-form.ts gives a JSON form. */
export type Payload = null | boolean | number | string | bigint | Date | Uint8Array | Payload[] | PayloadMap;
export type PayloadMap = { [key: string]: Payload };

export const maxPayloadBytes = 256 * 1024;
const maxPayloadDepth = 64;
/** msgpackr writes a map's size in 16 bits. */
const maxMapKeys = 65_535;
export const maxBigintDigits = 1000;
const bigintBound = 10n ** BigInt(maxBigintDigits);

// These three hold for values of any realm. Under Jest, all that Node itself makes is of another.

export function isMap(value: unknown): value is Record<string, unknown> {
  if (typeof value !== "object" || value === null) return false;
  const prototype = Object.getPrototypeOf(value);
  return prototype === Object.prototype || prototype === null || Object.getPrototypeOf(prototype) === null;
}

export function isDate(value: unknown): value is Date {
  return Object.prototype.toString.call(value) === "[object Date]";
}

export function isBytes(value: unknown): value is Uint8Array {
  return ArrayBuffer.isView(value) && (value as Uint8Array)[Symbol.toStringTag] === "Uint8Array";
}

/** Whether anything inside the value's lists and maps, other than a list or a map, passes the test. */
export function holds(value: unknown, test: (leaf: unknown) => boolean): boolean {
  if (typeof value !== "object") return test(value);
  if (Array.isArray(value)) {
    for (let index = 0; index < value.length; index++) if (holds(value[index], test)) return true;
    return false;
  }
  if (!isMap(value)) return test(value);
  for (const key in value) if (holds(value[key], test)) return true;
  return false;
}

/** The length of a bigint in two's complement. */
export function bigintBytes(value: bigint): number {
  return ((value < 0n ? ~value : value).toString(2).length >> 3) + 1;
}

/**
 * Copies a value into the form that a journal gives back, so that live and replayed state cannot differ.
 * A property set to `undefined` is absent, as in JSON. Anything else that is not `Payload` is refused with its path.
 */
export function toPayload(value: unknown, label: string): Payload {
  return new PayloadCopy(label).of(value);
}

export function toOptionalPayload(value: unknown, label: string): Payload | undefined {
  return value === undefined ? undefined : toPayload(value, label);
}

/** A list or map that is being copied, and the key in it that the copy has reached. */
interface Parent {
  readonly value: object;
  readonly parent: Parent | undefined;
  readonly depth: number;
  key: string | number;
}

class PayloadCopy {
  readonly #label: string;
  /** The size as MessagePack, counted on the way so that an oversized value is refused before it is all read. */
  #bytes = 0;

  constructor(label: string) {
    this.#label = label;
  }

  of(value: unknown, parent?: Parent): Payload {
    if (typeof value === "string") return this.#text(value, parent);
    if (typeof value === "number") return this.#number(value, parent);
    if (typeof value === "boolean" || value === null) {
      this.#count(1);
      return value;
    }
    const isList = Array.isArray(value);
    if (!isList && !isMap(value)) return this.#typed(value, parent);
    for (let above = parent; above; above = above.parent) {
      if (above.value === value) throw this.#refuse(parent, "contains itself");
    }
    const here = { value, parent, depth: (parent?.depth ?? 0) + 1, key: "" };
    if (here.depth > maxPayloadDepth) {
      throw new SkaldError("tooLarge", `${this.#label} is nested more than ${maxPayloadDepth} levels deep`);
    }
    return isList ? this.#list(value, here) : this.#map(value as Record<string, unknown>, here);
  }

  #typed(value: unknown, parent: Parent | undefined): Payload {
    if (typeof value === "bigint") {
      if (value >= bigintBound || value <= -bigintBound)
        throw this.#refuse(parent, `has over ${maxBigintDigits} digits`);
      const bytes = bigintBytes(value);
      this.#count(bytes + ([1, 2, 4, 8, 16].includes(bytes) ? 2 : bytes < 256 ? 3 : 4));
      return value;
    }
    if (isBytes(value)) {
      this.#count(value.length + (value.length < 256 ? 2 : value.length < 65_536 ? 3 : 5));
      return Buffer.from(value);
    }
    if (!isDate(value)) throw this.#refuse(parent, `is ${describe(value)}, which a payload cannot hold`);
    const time = value.getTime();
    if (Number.isNaN(time)) throw this.#refuse(parent, "is an invalid Date");
    this.#count(time < 0 || time >= 2 ** 34 * 1000 ? 15 : time % 1000 === 0 && time < 2 ** 32 * 1000 ? 6 : 10);
    return new Date(time);
  }

  #text(text: string, parent: Parent | undefined): string {
    let bytes = text.length;
    if (!isShortAscii(text)) {
      if (!text.isWellFormed()) throw this.#refuse(parent, "holds half of a surrogate pair, which UTF-8 cannot");
      bytes = Buffer.byteLength(text);
      // Without its native add-on, msgpackr drops the mark from strings of this length.
      if (bytes > 64 && text.charCodeAt(0) === 0xfeff)
        throw this.#refuse(parent, "starts with a byte order mark (U+FEFF)");
    }
    this.#count(bytes + (bytes < 32 ? 1 : bytes < 256 ? 2 : bytes < 65_536 ? 3 : 5));
    return text;
  }

  #number(number: number, parent: Parent | undefined): number {
    if (!Number.isFinite(number)) throw this.#refuse(parent, `is ${number}, which a payload cannot hold`);
    // A negative number needs a sign bit, and only those from -32 fit in the marker itself.
    const size = number >= -32 ? Math.abs(number) : Math.max(128, -2 * number - 1);
    this.#count(
      !Number.isInteger(number) || size >= 2 ** 32 ? 9 : size < 128 ? 1 : size < 256 ? 2 : size < 65_536 ? 3 : 5,
    );
    return number === 0 ? 0 : number;
  }

  #list(list: unknown[], here: Parent): Payload[] {
    this.#count(list.length < 16 ? 1 : list.length < 65_536 ? 3 : 5);
    const copy: Payload[] = [];
    for (let index = 0; index < list.length; index++) {
      here.key = index;
      copy.push(this.of(list[index], here));
    }
    return copy;
  }

  #map(map: Record<string, unknown>, here: Parent): PayloadMap {
    const copy: PayloadMap = {};
    let size = 0;
    for (const key in map) {
      if (key === "__proto__") throw this.#refuse(here.parent, 'has a key named "__proto__"');
      const value = map[key];
      if (value === undefined) continue;
      if (++size > maxMapKeys) throw new SkaldError("tooLarge", `${this.#label} has a map of over ${maxMapKeys} keys`);
      here.key = this.#text(key, here.parent);
      copy[key] = this.of(value, here);
    }
    this.#count(size < 16 ? 1 : 3);
    return copy;
  }

  #count(bytes: number): void {
    this.#bytes += bytes;
    if (this.#bytes > maxPayloadBytes) {
      throw new SkaldError("tooLarge", `${this.#label} is larger than ${maxPayloadBytes / 1024} KiB as MessagePack`);
    }
  }

  #refuse(parent: Parent | undefined, problem: string): SkaldError {
    const path = [];
    for (let above = parent; above; above = above.parent) path.unshift(above.key);
    return new SkaldError("invalid", `${formatPath(this.#label, path)} ${problem}`);
  }
}

/** Most keys and values are, and for them this is quicker than two calls into the runtime. */
function isShortAscii(text: string): boolean {
  if (text.length > 40) return false;
  for (let index = 0; index < text.length; index++) if (text.charCodeAt(index) > 127) return false;
  return true;
}

function describe(value: unknown): string {
  if (value === undefined) return "undefined";
  return `a ${typeof value === "object" ? (value?.constructor?.name ?? "object") : typeof value}`;
}

/** Equality of payloads, key order aside. It has loops, since a closure would be allocated for each value compared. */
export function samePayload(a: Payload | undefined, b: Payload | undefined): boolean {
  if (a === b) return true;
  if (typeof a !== "object" || typeof b !== "object" || a === null || b === null) return false;
  if (Array.isArray(a) || Array.isArray(b)) {
    if (!Array.isArray(a) || !Array.isArray(b) || a.length !== b.length) return false;
    for (let index = 0; index < a.length; index++) if (!samePayload(a[index], b[index])) return false;
    return true;
  }
  if (!isMap(a) || !isMap(b)) {
    if (isDate(a)) return isDate(b) && a.getTime() === b.getTime();
    return isBytes(a) && isBytes(b) && Buffer.compare(a, b) === 0;
  }
  for (const key in a) {
    if (Object.hasOwn(a, key) && !(Object.hasOwn(b, key) && samePayload(a[key], b[key]))) return false;
  }
  for (const key in b) if (Object.hasOwn(b, key) && !Object.hasOwn(a, key)) return false;
  return true;
}

/** A deep copy, several times quicker than `structuredClone` on the small values that sagas pass around. */
export function clonePayload<T extends Payload | undefined>(value: T): T {
  if (typeof value !== "object" || value === null) return value;
  if (Array.isArray(value)) return value.map(clonePayload) as T;
  if (!isMap(value)) return (isDate(value) ? new Date(value.getTime()) : Buffer.from(value as Uint8Array)) as T;
  const copy: PayloadMap = {};
  for (const key in value) copy[key] = clonePayload((value as PayloadMap)[key] as Payload);
  return copy as T;
}
