import { exec } from "node:child_process";
import { promisify } from "node:util";
import { type Command, Option } from "commander";
import colors from "picocolors";
import type { Encoding } from "../../core/contract.js";
import { toPositiveMs } from "../../core/duration.js";
import { messageOf, SkaldError } from "../../core/errors.js";
import { isName } from "../../core/names.js";
import { type ConnectionFlags, withBus, withConnection } from "../connection.js";
import { exitCodes, stopSignal } from "../exit.js";
import { readJson } from "../input.js";
import { duration, type JsonFlag, jsonOption } from "../options.js";
import { jsonLine, printable } from "../render/output.js";
import type { Finding } from "../verify/verify.js";

interface VerifyFlags extends ConnectionFlags, JsonFlag {
  readonly server: string;
  readonly input: string;
  readonly rejectedInput?: string;
  readonly undo: boolean;
  readonly encoding: Encoding;
  readonly state?: string;
  readonly timeout?: number;
  readonly prunesWithin?: number;
}

export function registerVerifyParticipant(program: Command): void {
  const command = withConnection(
    program
      .command("verify-participant")
      .description("send a live participant real duplicates and reorderings, and name the rules that it breaks")
      .argument("<participant.command>", "the command to try, such as inventory.reserve")
      .requiredOption("--input <json|file|->", "an input that it accepts; {id} in it becomes each trial's own id")
      .option("--rejected-input <json|file>", "an input that it rejects")
      .option("--no-undo", "the command cannot be undone, so the effects of up to four runs stay")
      .option(
        "--state <shell command>",
        "prints the participant's data, so that effects are checked as well as replies",
      )
      .addOption(new Option("--encoding <name>", "as in its contract").choices(["msgpack", "json"]).default("msgpack"))
      .option("--timeout <duration>", "how long to wait for each verdict (default 10s)", duration)
      .option(
        "--prunes-within <duration>",
        "try its pruning, which it has been set to do this soon after a saga's end",
        duration,
      )
      .addOption(jsonOption()),
  ).action(verify);
  const server = command.options.find((option) => option.long === "--server") as Option;
  server.makeOptionMandatory().description = "required, and never taken from NATS_URL: the commands are real";
}

async function verify(name: string, flags: VerifyFlags): Promise<void> {
  const [participant, command, ...rest] = name.split(".");
  if (!isName(participant) || !isName(command) || rest.length > 0)
    throw new SkaldError("invalid", "name the command with its participant, as in inventory.reserve");
  // As from `--server "$UNSET"`, which must not fall back to another server.
  if (flags.server.trim() === "") throw new SkaldError("invalid", "--server is empty");
  const { encoding, state, rejectedInput, undo: undoable } = flags;
  const timeoutMs = toPositiveMs(flags.timeout ?? "10s", "--timeout");
  const prunesWithinMs =
    flags.prunesWithin === undefined ? undefined : toPositiveMs(flags.prunesWithin, "--prunes-within");
  const accepted = await readJson(flags.input, "input");
  const rejected = rejectedInput === undefined ? undefined : await readJson(rejectedInput, "rejected-input");
  const readState = state === undefined ? undefined : await stateReader(state, timeoutMs);
  const { Verification } = await import("../verify/verify.js");
  const { StandInEngine } = await import("../verify/stand-in.js");
  await withBus(flags, async (bus) => {
    const signal = stopSignal();
    const engine = prunesWithinMs ? await StandInEngine.start(bus, prunesWithinMs, signal) : undefined;
    const subject = bus.subjects.command(participant, command);
    const target = { bus, subject, encoding, timeoutMs, readState, engine };
    const verification = new Verification(target, { accepted, rejected, undoable });
    const { left } = verification;
    const findings: Finding[] = [];
    try {
      for await (const finding of verification.findings(signal)) findings.push(finding);
    } finally {
      engine?.stop();
      // Not sooner: a closed pipe ends the process, which must not happen between a run and its undo.
      if (!flags.json) for (const finding of findings) console.log(describe(finding));
      if (left.length > 0) console.error(`Not undone, so their effects may remain: the keys ${left.join(", ")}`);
    }
    const broken = findings.filter(({ result }) => result === "broken").map(({ rule }) => rule);
    if (broken.length > 0 || (undoable && left.length > 0)) process.exitCode = exitCodes.failed;
    if (flags.json) return console.log(jsonLine({ command: name, broken, stateChecked: !!readState, left, findings }));
    console.log(`\n${name} ${broken.length > 0 ? `breaks ${broken.join(", ")}` : "keeps every rule that was tried"}.`);
    if (findings.length === 1)
      console.log("It gave no verdict, so no more was tried. Are --input and --encoding right?");
    else if (!readState)
      console.log("Only replies were checked. With --state, a handler that runs twice is caught too.");
  });
}

async function stateReader(command: string, timeout: number): Promise<() => Promise<string>> {
  const read = async (): Promise<string> => {
    const { stdout } = await promisify(exec)(command, { timeout, maxBuffer: 64 * 1024 * 1024 }).catch((error) => {
      // The error's message quotes the command, which may hold a password.
      const cause = error.killed ? "it did not finish" : error.stderr || `it ended with ${error.code}`;
      throw new SkaldError("invalid", `the --state command failed: ${messageOf(cause)}`);
    });
    return stdout;
  };
  const first = await read();
  if (first === (await read())) return read;
  throw new SkaldError("invalid", "what --state prints changes by itself, so it cannot show a command's effect");
}

function describe({ rule, text, result, problem = "", key, transcript = [] }: Finding): string {
  const paint = { kept: colors.green, broken: colors.red, skipped: colors.dim }[result];
  const details = result === "broken" ? [problem, `key ${key}: ${transcript.join("; ") || "no verdicts"}`] : [];
  return [`${paint(result.padEnd(8))} ${rule.padEnd(19)} ${text}`, ...details.map(printable)].join(
    `\n${" ".repeat(9)}`,
  );
}
