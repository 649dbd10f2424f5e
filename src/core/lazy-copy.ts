// Saga code gets copies. A long list or map is copied member by member as it is read, or else each of a thousand items
// that reads one result would pay for all thousand.
import { clonePayload, isMap, type Payload, type PayloadMap } from "./payload.js";

/** Up to this many members are copied at once. */
export const copiedUpTo = 32;

const inspect = Symbol.for("nodejs.util.inspect.custom");
const longMaps = new WeakSet<object>();

type Members = Record<string | symbol, unknown>;

/** Makes the copies for one call of saga code. */
export class Copier {
  /** Whether any of them is a proxy. */
  deferred = false;
  readonly lazy: boolean;

  constructor(lazy: boolean) {
    this.lazy = lazy;
  }

  of(value: Payload | undefined): unknown {
    if (typeof value !== "object" || value === null) return value;
    if (Array.isArray(value)) return this.list(value.length, (index) => this.of(value[index]));
    if (!this.lazy || !isMap(value)) return clonePayload(value);
    const map = value as PayloadMap;
    const keys = longMaps.has(map) ? undefined : Object.keys(map);
    if (keys && keys.length <= copiedUpTo) {
      const copy: Members = {};
      for (const key of keys) copy[key] = this.of(map[key]);
      return copy;
    }
    longMaps.add(map);
    return this.map(
      () => Object.keys(map),
      (key) => (Object.hasOwn(map, key) ? this.of(map[key]) : undefined),
    );
  }

  list(length: number, member: (index: number) => unknown): unknown[] {
    if (!this.lazy || length <= copiedUpTo) {
      const list = [];
      for (let index = 0; index < length; index++) list.push(member(index));
      return list;
    }
    const at = (key: string): unknown => {
      const index = Number(key) >>> 0;
      return index < length && String(index) === key ? member(index) : undefined;
    };
    return this.#defer(new Array(length), () => Array.from({ length }, (_, index) => String(index)), at);
  }

  /** `member` gives `undefined` for a key that the map lacks. */
  map(keys: () => readonly string[], member: (key: string) => unknown): Record<string, unknown> {
    return this.#defer({}, keys, member);
  }

  /** Anything but the reading of one member fills the target, which from then on is an ordinary copy. */
  #defer<Target extends object>(target: Target, keys: () => readonly string[], member: (key: string) => unknown) {
    this.deferred = true;
    const members = target as Members;
    const made = new Map<string, unknown>();
    let filled = false;
    const read = (key: string): unknown => {
      if (!made.has(key)) made.set(key, member(key));
      return made.get(key);
    };
    const fill = (): Target => {
      if (filled) return target;
      filled = true;
      delete members[inspect];
      for (const key of keys()) put(members, key, () => read(key));
      return target;
    };
    // `console.log` looks past a proxy at its target.
    members[inspect] = fill;
    return new Proxy(target, {
      get(_, key) {
        const value = filled || typeof key === "symbol" ? undefined : read(key);
        return value === undefined ? members[key] : value;
      },
      has: (_, key) => (!filled && typeof key === "string" && read(key) !== undefined) || key in target,
      set: (_, key, value) => Reflect.set(fill(), key, value),
      ownKeys: () => Reflect.ownKeys(fill()),
      getOwnPropertyDescriptor: (_, key) => Reflect.getOwnPropertyDescriptor(fill(), key),
      defineProperty: (_, key, descriptor) => Reflect.defineProperty(fill(), key, descriptor),
      deleteProperty: (_, key) => Reflect.deleteProperty(fill(), key),
      preventExtensions: () => Reflect.preventExtensions(fill()),
    });
  }
}

/** Sets a member, unless it is absent. One that cannot be made fails only the code that reads it. */
export function put(members: Record<string, unknown>, key: string, make: () => unknown): void {
  try {
    const value = make();
    if (value !== undefined) members[key] = value;
  } catch (error) {
    const get = (): never => {
      throw error;
    };
    Object.defineProperty(members, key, { enumerable: true, get });
  }
}

/** Code that fails on a proxy, as `structuredClone` does, is run again on ordinary copies. */
export function withCopies<Result>(code: (copier: Copier) => Result): Result {
  const copier = new Copier(true);
  try {
    return code(copier);
  } catch (error) {
    if (!copier.deferred) throw error;
    return code(new Copier(false));
  }
}
