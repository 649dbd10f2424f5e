import { describeThrown, mayQuote } from "../../core/thrown.js";
import { HandlerScope } from "../../runtime/handler-scope.js";
import { andThen, type MaybePromise, orElse } from "../../runtime/maybe-promise.js";
import type { Session } from "../stores/store.js";
import type { HandleOptions } from "./barrier.js";
import type { Row } from "./row.js";
import { payloadsIn } from "./seen.js";

const strayMessage = "work that a handler left running has failed";

/** Every hook is called through this, so that what it leaves running cannot end the process or split its writes. */
export function callHandler<T>(
  row: Row,
  { logger, payloads, onTransaction }: HandleOptions,
  session: Session<unknown> | undefined,
  hook: () => MaybePromise<T>,
): MaybePromise<T> {
  const onStray = (thrown: unknown): void => {
    const { saga, id, step, command, key } = row;
    const error = describeThrown(thrown, [payloadsIn(row), payloads]);
    if (logger) logger.error({ saga, id, step, command, key, error }, strayMessage);
    else process.emitWarning(`${command}: ${strayMessage}: ${error}`);
  };
  const guard = session?.guard;
  const beforeCommit = session && onTransaction?.(session);
  // The state tells a run from an undo, which are different code.
  const result = orElse(
    () => (guard ? guard.call(`${row.command} ${row.state}`, hook, onStray) : new HandlerScope(onStray).run(hook)),
    (thrown) => {
      throw mayQuote(thrown, payloadsIn(row));
    },
  );
  return beforeCommit ? andThen(result, (value) => beforeCommit().then(() => value)) : result;
}
