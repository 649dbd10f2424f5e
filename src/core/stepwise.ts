import { SkaldError } from "./errors.js";

/** Work that yields each thing it would await. */
export type Stepwise<T> = Generator<unknown, T, unknown>;

/** Unlike `instanceof Promise`, this holds for a promise of another realm or library. */
export function isThenable<T = unknown>(value: unknown): value is Promise<T> {
  return typeof (value as Promise<T> | undefined)?.then === "function";
}

/** Throws `problem` for a promise. */
export function atOnce<T>(result: T | Promise<T>, problem: string): T {
  if (!isThenable(result)) return result as T;
  // Left alone, its rejection would end the process.
  result.then(undefined, () => {});
  throw new SkaldError("invalid", problem);
}

/** Runs the work as an async function would, but returns a promise only if the work meets one, as few schemas do. */
export function drive<T>(work: Stepwise<T>, step = work.next()): T | Promise<T> {
  while (!step.done) {
    if (isThenable(step.value)) {
      return Promise.resolve(step.value).then(
        (value) => drive(work, work.next(value)),
        (error) => drive(work, work.throw(error)),
      );
    }
    step = work.next(step.value);
  }
  return step.value;
}
