type Class = abstract new (...args: never[]) => object;

/**
 * Makes `instanceof` hold for what another copy of Skald made, as when an application and the command line each load
 * their own. `name` is what the copies agree on, so it must never change.
 */
export function shareAcrossCopies(shared: Class, name: string): void {
  const mark = Symbol.for(`skald.${name}`);
  const ordinary = Function.prototype[Symbol.hasInstance];
  Object.defineProperty(shared.prototype, mark, { value: true });
  Object.defineProperty(shared, Symbol.hasInstance, {
    value(this: Class, value: unknown): boolean {
      // A subclass inherits this method, and must not claim all that its parent marks.
      if (this !== shared) return ordinary.call(this, value);
      return typeof value === "object" && value !== null && mark in value;
    },
  });
}
