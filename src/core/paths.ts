// Places inside a payload.
import { clonePayload, type Payload } from "./payload.js";

export type Path = (string | number)[];

type Container = Record<string | number, unknown>;

export function valueAt<T>(value: T, path: Path): T | undefined {
  return path.reduce((inner: unknown, key) => (inner as Container | null | undefined)?.[key], value) as T | undefined;
}

/** Changes `value`, and returns it, or at the empty path returns the part. */
export function setAt(value: unknown, path: Path, part: unknown): unknown {
  if (path.length === 0) return part;
  (valueAt(value, path.slice(0, -1)) as Container)[path.at(-1) as string | number] = part;
  return value;
}

export function copyWith(value: Payload | undefined, path: Path, part: Payload): Payload {
  return setAt(clonePayload(value), path, clonePayload(part)) as Payload;
}
