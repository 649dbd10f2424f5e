import { type Command, Option } from "commander";
import { SkaldError } from "../../core/errors.js";
import { adviseFlag, readJson } from "../input.js";
import { type RemedyFlags, withRemedy } from "../operate/remedy-options.js";

interface ResolveFlags extends RemedyFlags {
  readonly verdict: "done" | "failed";
  readonly output?: string;
  readonly undo?: true;
}

export function registerResolve(program: Command): void {
  const verdict = new Option(
    "--verdict <verdict>",
    "done: it took effect. failed, for a pivot or a step with a fallback: it never will",
  );
  const command = program
    .command("resolve")
    .description("record your own verdict on a stuck step; the participant is not asked")
    .addOption(verdict.choices(["done", "failed"]).makeOptionMandatory())
    .option("--output <json|file|->", "with done: the output that the participant would have given")
    .option("--undo", "the verdict is on the step's undo; needed if the saga was also stuck before it turned back");
  const examples = [
    `checkout order-1042 --verdict done --output '{"trackingId": "T-77"}' --reason "booked by phone"`,
    'checkout --step payment --verdict failed --reason "the provider confirms that it took none"',
  ];
  withRemedy(command, ["stuck"], examples).action(resolve);
}

async function resolve(saga: string | undefined, id: string | undefined, flags: ResolveFlags): Promise<void> {
  const { verdict, step, reason, dryRun, undo: undoing } = flags;
  if (!reason?.trim() && !dryRun) throw new SkaldError("invalid", "a verdict needs its --reason, for the journal");
  if (verdict === "failed" && flags.output !== undefined)
    throw new SkaldError("invalid", "a failed step has no --output");
  const output = flags.output === undefined ? undefined : await readJson(flags.output, "output");
  const { applyRemedy } = await import("../operate/apply-remedy.js");
  await applyRemedy(saga, id, flags, { type: "resolve", verdict, output, step, undoing }).catch(
    adviseFlag("output", output),
  );
}
