import { setImmediate as nextTurn, setTimeout as sleep } from "node:timers/promises";
import { promiseHooks } from "node:v8";
import { currentScope, HandlerScope } from "../../runtime/handler-scope.js";

interface Timer {
  readonly _destroyed?: boolean;
  readonly _idleTimeout?: number;
  hasRef(): boolean;
}

const firstPatienceMs = 1000;

/**
 * How long each handler's commit waits for what it left running. Nothing tells a forgotten write from the losing
 * timer of a `Promise.race` except waiting, so each wait that finds nothing shortens the next, and a handler with
 * harmless leftovers is soon not held up at all.
 */
const patienceMs = new Map<string, number>();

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
  async outwait(handler: string, limitMs: number, mayHaveRejected: boolean, shown: () => boolean): Promise<void> {
    await new Promise((resolve) => queueMicrotask(() => process.nextTick(resolve)));
    const waitMs = Math.min(patienceMs.get(handler) ?? firstPatienceMs, limitMs);
    if (!mayHaveRejected && this.#floating.size === 0 && !this.#remain(waitMs)) return;
    // Node tells of an unhandled rejection only between turns.
    await nextTurn();
    if (!this.#remain(waitMs) || waitMs < 1) return;
    const deadline = performance.now() + waitMs;
    while (!shown() && this.#remain(waitMs) && performance.now() < deadline) await sleep(2);
    if (!shown()) patienceMs.set(handler, waitMs / 4);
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

/** For a handler whose leftovers came after the wait: from now on they get all the time there is. */
export function waitLongerFor(handler: string): void {
  patienceMs.set(handler, Number.POSITIVE_INFINITY);
}

const owner = Symbol("skald.leftovers");
type Owned = { [owner]?: Leftovers };

function ownerOf(promise: Promise<unknown>): Leftovers | undefined {
  return (promise as Owned)[owner];
}
