import { AsyncResource } from "node:async_hooks";

/** The abort signal of one attempt. It is made only if the handler asks for it. */
export class HandlerAbort {
  #controller: AbortController | undefined;
  #handlersContext: AsyncResource | undefined;

  readonly signal = (): AbortSignal => {
    this.#controller ??= new AbortController();
    this.#handlersContext ??= new AsyncResource("skald.abort");
    return this.#controller.signal;
  };

  /** The listeners run as part of the handler, so that one which throws does not end the process. */
  abort(reason: string): void {
    this.#controller ??= new AbortController();
    const abort = (): void => this.#controller?.abort(new Error(reason));
    if (this.#handlersContext) this.#handlersContext.runInAsyncScope(abort);
    else abort();
  }
}
