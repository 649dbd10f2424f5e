import { type Command, commandName } from "../../core/contract.js";
import { type Duration, toMs } from "../../core/duration.js";
import { messageOf, SkaldError } from "../../core/errors.js";
import { checkId } from "../../core/names.js";
import { checkOptions } from "../../core/options.js";
import type { Verdict } from "../../core/protocol.js";
import { retry } from "../../runtime/retry.js";
import type { Bus } from "../../transport/bus.js";
import { ask } from "../../transport/wire.js";
import type { VerdictFor } from "../handlers.js";
import { checkOutput, checkRejection } from "./handler-outcome.js";
import type { OutsideBarrier } from "./outside.js";
import { bareClaim, type Row } from "./row.js";

export interface CompleteOptions {
  /** How to reach the engine from a process that does not serve this participant. */
  readonly bus?: Bus;
  /** How long to keep trying to tell the engine. Default 5 s. */
  readonly tellFor?: Duration;
}

export interface Completion {
  readonly saga: string;
  readonly id: string;
  /**
   * The verdict that stands. It is the earlier one if this call came second. After an undo, or once the saga has ended,
   * only its `outcome` is still known.
   */
  readonly verdict: Verdict;
  /** Whether this call stored it. */
  readonly stored: boolean;
  /** Whether the engine took the news. If not, it finds out when it next asks. */
  readonly told: boolean;
}

const answerWithinMs = 2000;

/** Stores the verdict of a command that finishes later, then wakes its saga. */
export async function complete(
  { command, barrier, buses }: { command: Command; barrier: OutsideBarrier; buses: readonly Bus[] },
  key: string,
  given: VerdictFor<Command>,
  options: CompleteOptions,
): Promise<Completion> {
  checkOptions("complete()", options, { bus: true, tellFor: true });
  const { bus, tellFor = "5s" } = options;
  const tellForMs = toMs(tellFor, "tellFor");
  const verdict = await checkVerdict(command, given);
  const of = bareClaim(commandName(command), checkId(key, "key"), "", 0);
  const logger = (bus ?? buses[0])?.logger;
  const { row, stored } = await barrier.keepFinding(of, verdict, { logger }, { tellsOfChange: true });
  const route = (bus ? [bus] : buses).find(({ subjects }) => subjects.namespace === row.namespace);
  // A repeat tells the engine again: the first call may have died between storing and telling.
  const news = row.reply !== undefined && (row.state === "done" || row.state === "rejected");
  const told = news && route !== undefined && (await tell(route, row, tellForMs));
  return { saga: row.saga, id: row.id, verdict: row.reply ?? outcomeOf(row), stored, told };
}

function outcomeOf({ state }: Row): Verdict {
  if (state === "rejected") return { outcome: "rejected", code: "" };
  return { outcome: state === "fenced" ? "fenced" : "done" };
}

async function checkVerdict(command: Command, verdict: VerdictFor<Command>): Promise<Verdict> {
  if (verdict?.outcome === "done") return checkOutput(command, verdict.output);
  if (verdict?.outcome === "rejected") return checkRejection(command, verdict.code, verdict.data);
  throw new SkaldError("invalid", 'the verdict\'s outcome must be "done" or "rejected"');
}

async function tell(bus: Bus, { saga, id, step, key, reply }: Row, forMs: number): Promise<boolean> {
  const report = () => ask(bus, bus.subjects.request("complete", saga), { id, key, reply }, answerWithinMs);
  try {
    await retry(report, { forMs, mayRepeat: (error) => error instanceof SkaldError && error.retryable && !bus.closed });
    return true;
  } catch (error) {
    bus.logger.warn({ saga, id, step, error: messageOf(error) }, "a verdict is stored, but the engine was not told");
    return false;
  }
}
