// What a handler is told about the attempt that it serves.
import { type Logger, pino } from "pino";
import { AttemptError } from "../../core/causes.js";
import { type Duration, toMs } from "../../core/duration.js";
import type { AttemptContext, CommandContext } from "../handlers.js";
import type { HandleOptions } from "./barrier.js";

const slot = Symbol("skald.attempt");
const silent: Logger = pino({ enabled: false }, { write() {} });

interface Slotted extends CommandContext, Pick<AttemptContext, "attempt"> {
  readonly [slot]: { readonly options: HandleOptions; logger?: Logger; signal?: AbortSignal };
}

/** Most handlers use neither, and each would cost more than the rest of the context. A spread makes both. */
const madeOnDemand: PropertyDescriptorMap = {
  logger: {
    enumerable: true,
    get(this: Slotted): Logger {
      const { saga, id, step, [slot]: made } = this;
      made.logger ??= made.options.logger?.child({ saga, id, step, attempt: this.attempt }) ?? silent;
      return made.logger;
    },
  },
  signal: {
    enumerable: true,
    get(this: Slotted): AbortSignal {
      const made = this[slot];
      made.signal ??= made.options.signal?.() ?? new AbortController().signal;
      return made.signal;
    },
  },
};

function retryAfter(delay: Duration, reason = "the handler asked to be tried again later"): never {
  throw new AttemptError("retryAfter", reason, { afterMs: toMs(delay, "the delay of retryAfter") });
}

export function inAttempt<Context extends CommandContext>(
  context: Context,
  attempt: number,
  options: HandleOptions,
): Context & AttemptContext {
  Object.assign(context, { attempt, retryAfter, [slot]: { options } });
  const { onReadAttempt } = options;
  if (onReadAttempt) Object.defineProperty(context, "attempt", { get: () => onReadAttempt(attempt) });
  return Object.defineProperties(context, madeOnDemand) as Context & AttemptContext;
}
