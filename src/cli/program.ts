import { createRequire } from "node:module";
import { Command, CommanderError } from "commander";
import { messageOf, SkaldError } from "../core/errors.js";
import { exitCodeOf, exitCodes, exitSoon } from "./exit.js";
import { printable } from "./render/output.js";

export const manifest = createRequire(import.meta.url)("../../package.json") as {
  readonly name: string;
  readonly version: string;
  readonly description: string;
  readonly dependencies: Readonly<Record<string, string>>;
  readonly devDependencies: Readonly<Record<string, string>>;
};

export function createProgram(): Command {
  return new Command("skald")
    .description(manifest.description)
    .version(manifest.version)
    .enablePositionalOptions()
    .exitOverride();
}

/** Runs the command line. Whatever a command throws becomes one line on stderr and an exit code. */
export async function runProgram(program: Command): Promise<void> {
  // The reader has seen enough, as in `skald list | head`.
  process.stdout.on("error", (error: NodeJS.ErrnoException) => {
    if (error.code !== "EPIPE") throw error;
    process.exit();
  });
  try {
    await program.parseAsync();
  } catch (error) {
    if (error instanceof CommanderError) {
      process.exitCode = error.exitCode === 0 ? exitCodes.ok : exitCodes.invalid;
      return;
    }
    const message = error instanceof SkaldError ? error.message : messageOf(error);
    console.error(`error: ${printable(message.trim().replace(/\s*\n\s*/g, " "))}`);
    if (process.env.SKALD_DEBUG) console.error(error);
    process.exitCode = exitCodeOf(error);
  }
  exitSoon();
}
