import { Option } from "commander";
import type { Logger, LoggerOptions } from "pino";
import { printable } from "./render/output.js";

const levels = ["trace", "debug", "info", "warn", "error", "fatal", "silent"] as const;

export interface LogFlag {
  readonly logLevel: (typeof levels)[number];
}

export function logLevelOption(byDefault: LogFlag["logLevel"]): Option {
  return new Option("--log-level <level>", "the least severe level to log")
    .choices(levels)
    .default(byDefault)
    .env("SKALD_LOG_LEVEL");
}

/** Logs to stderr: a line of JSON each, or readable text on a terminal. */
export async function createLogger(level: LogFlag["logLevel"], hooks: LoggerOptions["hooks"] = {}): Promise<Logger> {
  const { pino } = await import("pino");
  if (!process.stderr.isTTY) return pino({ level, hooks }, pino.destination({ dest: 2, sync: true }));
  const { prettyFactory } = await import("pino-pretty");
  const pretty = prettyFactory({ ignore: "pid,hostname", singleLine: true, errorLikeObjectKeys: ["err"] });
  const escapeText = (_: string, value: unknown): unknown => (typeof value === "string" ? printable(value) : value);
  return pino({ level, hooks }, { write: (line) => void process.stderr.write(pretty(JSON.parse(line, escapeText))) });
}
