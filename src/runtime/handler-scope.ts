import { AsyncResource, createHook, executionAsyncResource } from "node:async_hooks";

/** Hears of an error that a handler's leftover work threw, and that nobody caught. */
export type OnStray = (error: unknown) => void;

const scopeKey = Symbol("skald.scope");
type Resource = { [scopeKey]?: HandlerScope };

/**
 * A connection that a handler happens to open, say through a pool, goes on to serve the whole application.
 * AsyncLocalStorage would put all its later callbacks down to that handler, which is why it is not used here.
 */
const outlivesItsMaker = /^(TCP|TLS|PIPE|UDP|TTY|SIGNAL|FSEVENT|TCPSERVER|PIPESERVER)WRAP$|^HTTP2SESSION|^MESSAGEPORT/;

let entered: HandlerScope | undefined;
let watching = false;
const root = new AsyncResource("skald.root");

/** One call of the user's code, with every promise, timer and callback that stems from it. */
export class HandlerScope {
  readonly outer: HandlerScope | undefined = currentScope();
  readonly onStray: OnStray;

  constructor(onStray: OnStray) {
    this.onStray = onStray;
  }

  run<T>(code: () => T): T {
    if (!watching) watch();
    const before = entered;
    entered = this;
    try {
      return code();
    } finally {
      entered = before;
    }
  }

  /** Called for each timer that the code sets. */
  adoptTimer(_timer: object): void {}
}

/** The scope that the running code stems from. There is none for the application's own code, or for Skald's. */
export function currentScope(): HandlerScope | undefined {
  return entered ?? (watching ? (executionAsyncResource() as Resource)[scopeKey] : undefined);
}

/** For work that one caller sets off and that goes on to serve others. Nothing it makes is put down to that caller. */
export function outsideScopes<T>(code: () => T): T {
  const before = entered;
  entered = undefined;
  try {
    return root.runInAsyncScope(code);
  } finally {
    entered = before;
  }
}

function watch(): void {
  watching = true;
  createHook({
    init(_id, type, _trigger, resource) {
      const scope = currentScope();
      if (!scope || (type !== "PROMISE" && outlivesItsMaker.test(type))) return;
      (resource as Resource)[scopeKey] = scope;
      if (type === "Timeout" || type === "Immediate") scope.adoptTimer(resource);
    },
  }).enable();

  // A listener would not do: adding one keeps the application's own errors from ending the process, and the
  // application's listeners, which mostly exit, would still hear of a handler's.
  const emit = process.emit as (...event: unknown[]) => boolean;
  process.emit = function (this: unknown, ...event: unknown[]): boolean {
    const [name, error, source] = event;
    const scope = culpritOf(name, source);
    if (!scope) return emit.apply(this, event);
    scope.onStray(error);
    return true;
  } as typeof process.emit;
}

function culpritOf(event: unknown, source: unknown): HandlerScope | undefined {
  if (event === "unhandledRejection") return (source as Resource | undefined)?.[scopeKey];
  return event === "uncaughtException" ? currentScope() : undefined;
}
