import { AsyncResource } from "node:async_hooks";
import type { PoolClient } from "pg";
import { writeAtEndOfTurn } from "./pg-writes.js";
import type { Guard } from "./transaction-guard.js";

type Method = (...parameters: unknown[]) => unknown;
type Callback = (error: unknown, result?: unknown) => void;

/** A cursor, a stream, a COPY or a `Query`: an object that speaks the protocol by itself. */
interface Submittable {
  readonly text?: string;
  readonly cursor?: { readonly text?: string };
  close?(): Promise<unknown>;
  destroy?(): unknown;
  [handler: `handle${string}`]: Method | undefined;
}

const messageHandlers = [
  "handleRowDescription",
  "handleDataRow",
  "handlePortalSuspended",
  "handleCommandComplete",
  "handleCopyData",
  "handleReadyForQuery",
  "handleError",
] as const;

function refuse(): never {
  throw new Error("tx is lent for one transaction: a handler must not connect or end it");
}

/** Stands in for a client of `pg` until its transaction ends. */
export function lendClient(client: PoolClient, guard: Guard): PoolClient {
  const own: Record<string, unknown> = {
    query: (...parameters: unknown[]) => query(client, guard, parameters),
    // Query builders release the client after each query. It goes back to the pool when the transaction ends.
    release() {},
    connect: refuse,
    end: refuse,
  };
  const proxy: PoolClient = new Proxy(client, {
    get(_, name) {
      if (Object.hasOwn(own, name)) return own[name as string];
      const member = Reflect.get(client, name);
      if (typeof member !== "function" || name === "constructor") return member;
      return (...parameters: unknown[]): unknown => {
        const result = member.apply(client, parameters);
        return result === client ? proxy : result;
      };
    },
  });
  return proxy;
}

function query(client: PoolClient, guard: Guard, parameters: unknown[]): unknown {
  const [config] = parameters as [string | { text?: string; submit?: unknown; callback?: Callback } | undefined];
  const send = (given: unknown[]): unknown => {
    writeAtEndOfTurn(client);
    return (client.query as Method).apply(client, given);
  };
  const object = typeof config === "object" ? config : undefined;
  if (typeof object?.submit === "function") {
    submit(object as Submittable, guard, () => send(parameters));
    return object;
  }
  const callback = (parameters.find((each) => typeof each === "function") as Callback | undefined) ?? object?.callback;
  const plain = parameters.filter((each) => each !== callback);
  if (object?.callback) plain[0] = { ...object, callback: undefined };
  const result = (async () => guard.send(object ? object.text : (config as string), () => send(plain)))();
  if (!callback) return result;
  // pg would call it from the socket, where a throw ends the process.
  result.then((value) => callback(null, value), callback);
  return undefined;
}

function submit(query: Submittable, guard: Guard, send: () => unknown): void {
  const start = (): Promise<void> =>
    new Promise((resolve, reject) => {
      for (const name of messageHandlers) {
        const handle = query[name];
        if (!handle) continue;
        // The handler's listeners run inside these, called from the socket: a throw must be put down to the handler.
        query[name] = AsyncResource.bind((...message: unknown[]) => {
          if (name === "handleError") reject(message[0]);
          if (name === "handleReadyForQuery") resolve();
          try {
            handle.apply(query, message);
          } catch (error) {
            void Promise.reject(error);
          }
        });
      }
      send();
    });
  const cancel = (): unknown => (query.destroy ? query.destroy() : query.close?.());
  // Its own listeners or its reader hear of a failure.
  guard.send(query.text ?? query.cursor?.text, start, cancel).catch(() => {});
}
