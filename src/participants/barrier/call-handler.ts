import type { Logger } from "pino";
import { messageOf } from "../../core/errors.js";
import { HandlerScope } from "../../runtime/handler-scope.js";
import type { MaybePromise } from "../../runtime/maybe-promise.js";
import type { Session } from "../stores/store.js";
import type { Row } from "./row.js";

const strayMessage = "work that a handler left running has failed";

/** Every hook is called through this, so that what it leaves running cannot end the process or split its writes. */
export function callHandler<T>(
  row: Row,
  logger: Logger | undefined,
  session: Session<unknown> | undefined,
  hook: () => MaybePromise<T>,
): MaybePromise<T> {
  const onStray = (thrown: unknown): void => {
    const { saga, id, step, command, key } = row;
    const error = messageOf(thrown);
    if (logger) logger.error({ saga, id, step, command, key, error }, strayMessage);
    else process.emitWarning(`${command}: ${strayMessage}: ${error}`);
  };
  if (!session?.guard) return new HandlerScope(onStray).run(hook);
  // The state tells a run from an undo, which are different code.
  return session.guard.call(`${row.command} ${row.state}`, hook, onStray);
}
