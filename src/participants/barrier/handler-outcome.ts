import type { Command } from "../../core/contract.js";
import { SkaldError } from "../../core/errors.js";
import { clonePayload, toPayload } from "../../core/payload.js";
import type { Verdict } from "../../core/protocol.js";
import { refusingMisfit } from "../../core/retry-reply.js";
import { parse, type Schema } from "../../core/schema.js";
import { andThen, type MaybePromise } from "../../runtime/maybe-promise.js";

type Outcome = "rejected" | "pending" | "fenced";

/** What a handler returns in place of an output. Only `reject`, `pending` and `fenced` make one. */
export class HandlerOutcome<Kind extends Outcome = Outcome> {
  // A private member keeps a look-alike object from passing the type check.
  readonly #outcome: Kind;
  readonly code: string | undefined;
  readonly data: unknown;

  constructor(outcome: Kind, code?: string, data?: unknown) {
    this.#outcome = outcome;
    this.code = code;
    this.data = data;
  }

  get outcome(): Kind {
    return this.#outcome;
  }
}

/** Hands out the outcomes of one call of a handler, and reads what that call returned. */
export class HandlerOutcomes {
  #made: HandlerOutcome | undefined;

  readonly reject = (code: string, data: unknown): HandlerOutcome<"rejected"> => this.make("rejected", code, data);

  make<Kind extends Outcome>(outcome: Kind, code?: string, data?: unknown): HandlerOutcome<Kind> {
    const made = new HandlerOutcome(outcome, code, data);
    this.#made = made;
    return made;
  }

  read(command: Command, result: unknown): MaybePromise<Verdict | { outcome: "pending" }> {
    if (!(result instanceof HandlerOutcome)) {
      // `if (short) reject(...)` without its `return` must not pass for success.
      if (this.#made) throw new Error(`the handler ruled "${this.#made.outcome}" but did not return that ruling`);
      return refusingMisfit(result, () => checkOutput(command, result));
    }
    const { outcome, code, data } = result as HandlerOutcome;
    return outcome === "rejected" ? refusingMisfit(data, () => checkRejection(command, code, data)) : { outcome };
  }
}

/** The schema only checks. What was returned is sent, and each receiver applies defaults and transforms itself. */
export function checkOutput(command: Command, returned: unknown): MaybePromise<Verdict> {
  const output = returned === undefined ? undefined : toPayload(returned, "output");
  return andThen(
    parse(command.output, clonePayload(output), "output"),
    (): Verdict => (output === undefined ? { outcome: "done" } : { outcome: "done", output }),
  );
}

export function checkRejection(command: Command, code: unknown, returned: unknown): MaybePromise<Verdict> {
  if (typeof code !== "string" || !Object.hasOwn(command.rejects, code)) {
    throw new SkaldError("invalid", `the contract of ${command.name} declares no rejection ${JSON.stringify(code)}`);
  }
  const data = returned === undefined ? undefined : toPayload(returned, "data");
  return andThen(
    parse(command.rejects[code] as Schema, clonePayload(data), "data"),
    (): Verdict => (data === undefined ? { outcome: "rejected", code } : { outcome: "rejected", code, data }),
  );
}
