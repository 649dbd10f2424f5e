import { AsyncResource } from "node:async_hooks";
import { AttemptError } from "../core/causes.js";

/** The abort signal of one attempt. It is made only if the handler asks for it. */
export class HandlerAbort {
  #controller: AbortController | undefined;
  #handlersContext: AsyncResource | undefined;
  #givenUp = false;
  /** Whether a store has dropped the attempt before it began. */
  shed = false;

  readonly signal = (): AbortSignal => {
    this.#controller ??= new AbortController();
    this.#handlersContext ??= new AsyncResource("skald.abort");
    return this.#controller.signal;
  };

  /** A store asks this just before it begins the attempt, and drops the attempt if it gets an error. */
  readonly unwanted = (): Error | undefined => {
    this.shed = this.#givenUp;
    return this.shed ? new AttemptError("stale", "the saga gave this run up while it waited for its turn") : undefined;
  };

  /** Also drops a run that has not begun. A mere `abort`, as after `handlerTimeout`, does not, since the saga still wants its verdict. */
  giveUp(reason: string): void {
    this.#givenUp = true;
    this.abort(reason);
  }

  /** The listeners run as part of the handler, so that one which throws does not end the process. */
  abort(reason: string): void {
    this.#controller ??= new AbortController();
    const abort = (): void => this.#controller?.abort(new Error(reason));
    if (this.#handlersContext) this.#handlersContext.runInAsyncScope(abort);
    else abort();
  }
}
