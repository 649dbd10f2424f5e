import type { Command } from "commander";
import { SkaldError } from "../../core/errors.js";
import { type RemedyFlags, withRemedy } from "../operate/remedy-options.js";

interface RetryFlags extends RemedyFlags {
  readonly events?: boolean;
  readonly discard?: boolean;
}

export function registerRetry(program: Command): void {
  const command = program
    .command("retry")
    .description("resume stuck sagas: send the same command again, safely")
    .option("--events", "retry the dead letters of events; the arguments are a participant and a letter's id")
    .option("--discard", "with --events: delete the letters, and leave their events unhandled");
  const examples = [
    "checkout order-1042",
    'checkout --step shipment --reason "the carrier is back"',
    "--events shipping --all",
  ];
  withRemedy(command, ["stuck"], examples).action(retry);
}

async function retry(saga: string | undefined, id: string | undefined, flags: RetryFlags): Promise<void> {
  if (flags.events) return (await import("../operate/events.js")).retryEvents(saga, id, flags);
  if (flags.discard) throw new SkaldError("invalid", "--discard needs --events");
  return (await import("../operate/apply-remedy.js")).applyRemedy(saga, id, flags, { type: "retry", step: flags.step });
}
