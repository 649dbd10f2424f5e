import { randomUUID } from "node:crypto";
import { type Command, Option } from "commander";
import { SkaldError } from "../../core/errors.js";
import { type Answer, hasEnded } from "../../core/protocol.js";
import { type ConnectionFlags, withBus, withConnection } from "../connection.js";
import { isUnderDev } from "../dev/server-name.js";
import { exitCodes } from "../exit.js";
import { adviseFlag, readJson, readPipedJson } from "../input.js";
import { date, duration, type JsonFlag, jsonOption } from "../options.js";
import { print, printable, shellWord } from "../render/output.js";
import { outcomeOf } from "../render/trace.js";

interface StartFlags extends ConnectionFlags, JsonFlag {
  readonly id?: string;
  readonly input?: string;
  readonly ref?: string;
  readonly at?: string;
  readonly delay?: number;
  readonly wait?: boolean;
  readonly timeout?: number;
}

export function registerStart(program: Command): void {
  withConnection(
    program
      .command("start")
      .description("start a saga")
      .argument("<saga>", "the saga's name")
      .option("--id <id>", "starting again with the same id and input is harmless (default: a random one)")
      .option("--input <json|file|->", "JSON, a file of JSON, or - for stdin (default: what is piped in, else {})")
      .option("--ref <ref>", "a business key to search by, such as an order number")
      .option("--at <date>", "begin at a date with a zone, such as 2030-01-31T09:00:00+01:00", date)
      .addOption(new Option("--delay <duration>", "begin after this long").argParser(duration).conflicts("at"))
      .option("--wait", "wait until the saga has ended or is stuck")
      .option("--timeout <duration>", "wait, but no longer than this", duration)
      .addOption(jsonOption()),
  ).action(start);
}

/** Long enough for NATS to elect a leader, and short enough for someone who has started no engine. */
const retryFor = "10s";

async function start(saga: string, flags: StartFlags): Promise<void> {
  const { id = randomUUID(), ref, timeout, at: startAt, delay } = flags;
  const waits = flags.wait || timeout !== undefined;
  const input = flags.input === undefined ? await readPipedJson("input") : await readJson(flags.input, "input");
  const { createClient } = await import("../../client/client.js");
  const answer = await withBus(flags, async (bus) => {
    const client = createClient(bus, { retryFor });
    const handle = await client
      .start(saga, { id, input: input === undefined ? {} : input, ref, startAt, delay })
      .catch(adviseFlag("input", input))
      .catch((error) => {
        if (!(error instanceof SkaldError && error.retryable)) throw error;
        const advice = `skald serve must be running with ${saga}; it is safe to repeat this with --id ${shellWord(id)}`;
        throw new SkaldError(error.code, `${error.message} (${advice})`);
      });
    if (!waits) return handle.started;
    if (process.stderr.isTTY) console.error(printable(`waiting for ${saga}/${id}, which goes on if you press Ctrl-C`));
    const { tellOfErrors } = await import("../start-errors.js");
    const givingUp = new AbortController();
    const { signal } = givingUp;
    // In production an exception may pass with an outage, and a script must get the saga's real end.
    const onLasting = timeout === undefined && isUnderDev(bus) ? (step: string) => givingUp.abort(step) : undefined;
    const stopTelling = tellOfErrors(bus, client, saga, id, onLasting);
    const outcome = await handle
      .outcome({ wait: timeout, signal })
      .finally(stopTelling)
      .catch((error) => (signal.aborted ? client.get(saga, id) : Promise.reject(error)));
    if (signal.aborted && !hasEnded(outcome.status)) console.error(printable(mendingAdvice(signal.reason, id)));
    return { ...outcome, created: handle.started.created };
  });
  print(flags, answer, describe);
  if (waits && answer.status !== "completed") {
    process.exitCode = answer.status === "compensated" ? exitCodes.compensated : exitCodes.unfinished;
  }
}

function mendingAdvice(step: string, id: string): string {
  return (
    `${step} keeps failing, so the wait ends here. Mend its handler and save: the saga goes on by itself, ` +
    `if the step's time is not up. To wait for it again, repeat this command with --id ${shellWord(id)}`
  );
}

function describe(answer: Answer): string {
  const name = printable(`${answer.saga}/${answer.id}`);
  return `${name}${answer.created ? "" : " (started earlier)"} ${outcomeOf(answer)}`;
}
