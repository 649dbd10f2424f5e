import { setImmediate as nextTurn, setTimeout as sleep } from "node:timers/promises";
import { promiseHooks } from "node:v8";
import { currentScope, HandlerScope } from "../../runtime/handler-scope.js";
import { endOfTurn } from "../../runtime/maybe-promise.js";
import type { Patience } from "./patience.js";

interface Timer {
  readonly _destroyed?: boolean;
  readonly _idleTimeout?: number;
  hasRef(): boolean;
}

let watching = false;

/** A scope that knows which of its promises and timers are still to come. */
export class Leftovers extends HandlerScope {
  readonly #promises = new Set<Promise<unknown>>();
  /** Promises that follow from no other, such as an async function's, and that nothing waits for. */
  readonly #floating = new Set<Promise<unknown>>();
  #timers: Timer[] = [];
  #counting = true;
  #madeAny = false;

  override run<T>(code: () => T): T {
    if (!watching) Leftovers.#watch();
    return super.run(code);
  }

  static #watch(): void {
    watching = true;
    promiseHooks.createHook({
      init(promise, parent) {
        const awaited = parent && ownerOf(parent);
        if (awaited) awaited.#floating.delete(parent);
        const scope = currentScope();
        if (!(scope instanceof Leftovers && scope.#counting)) return;
        // A subclass is a lazy query, as in postgres.js, and one that is only part of another never settles.
        if (promise.constructor.name !== "Promise") return;
        scope.#madeAny = true;
        scope.#promises.add(promise);
        if (!parent) scope.#floating.add(promise);
        (promise as Owned)[owner] = scope;
      },
      settled(promise) {
        const scope = ownerOf(promise);
        if (scope) scope.#promises.delete(promise);
      },
    });
  }

  override adoptTimer(timer: object): void {
    this.#madeAny = true;
    if (this.#counting) this.#timers.push(timer as Timer);
  }

  /** False for code that was synchronous throughout, which can have left nothing. */
  get possible(): boolean {
    return this.#madeAny;
  }

  /**
   * Gives what is left the time to finish or to show itself, and stops as soon as `shown` says that it has.
   * With nothing left it lets no other callback in, unless `mayHaveRejected`.
   */
  async outwait(patience: Patience, limitMs: number, mayHaveRejected: boolean, shown: () => boolean): Promise<void> {
    await endOfTurn();
    const notBefore = performance.now() + Math.min(patience.leastMs, limitMs);
    while (!shown() && performance.now() < notBefore) await sleep(2);
    const waitMs = Math.min(patience.leftMs, limitMs - Math.min(patience.leastMs, limitMs));
    if (!mayHaveRejected && this.#floating.size === 0 && !this.#remain(waitMs)) return;
    // Node tells of an unhandled rejection only between turns.
    await nextTurn();
    if (!this.#remain(waitMs) || waitMs < 1) return;
    const began = performance.now();
    while (!shown() && this.#remain(waitMs) && performance.now() < began + waitMs) await sleep(2);
    if (!shown()) patience.spend(performance.now() - began);
  }

  /** Nothing more is counted, and what was is let go. */
  forget(): void {
    this.#counting = false;
    this.#promises.clear();
    this.#floating.clear();
    this.#timers = [];
  }

  #remain(withinMs: number): boolean {
    this.#timers = this.#timers.filter((timer) => !timer._destroyed && timer.hasRef());
    return this.#promises.size > 0 || this.#timers.some((timer) => (timer._idleTimeout ?? 0) <= withinMs);
  }
}

const owner = Symbol("skald.leftovers");
type Owned = { [owner]?: Leftovers };

function ownerOf(promise: Promise<unknown>): Leftovers | undefined {
  return (promise as Owned)[owner];
}
