import colors from "picocolors";
import type { Logger, LoggerOptions } from "pino";
import { createLogger, type LogFlag } from "../logger.js";
import { printable } from "../render/output.js";

const maxRemembered = 1000;

/** Tells of an exception in a handler or in saga code as one plain line, and not again for each attempt. */
export function createDevLogger(level: LogFlag["logLevel"]): Promise<Logger> {
  const told = new Set<string>();
  const hooks: LoggerOptions["hooks"] = {
    logMethod(args, log) {
      const { saga, id, step, op, code, error } = Object(args[0]) as Record<string, string | undefined>;
      const what = code === "threw" ? `the ${op} handler threw ${error}` : error;
      if (!saga || !step || (code !== "threw" && args[1] !== "the saga's code failed")) return log.apply(this, args);
      const line = printable(`${saga}/${id} at ${step}: ${what}`);
      if (told.size >= maxRemembered) told.clear();
      if (!told.has(line)) console.error(colors.red(line));
      told.add(line);
    },
  };
  return createLogger(level, hooks);
}
