import { once } from "node:events";
import { constants } from "node:os";
import { type ErrorCode, SkaldError } from "../core/errors.js";

/** docs/cli.md lists these. */
export const exitCodes = {
  ok: 0,
  /** A check found something wrong, or the command failed for a reason that has no code of its own. */
  failed: 1,
  invalid: 2,
  notFound: 3,
  refused: 4,
  unavailable: 5,
  compensated: 6,
  unfinished: 7,
} as const;

const byError: Record<ErrorCode, number> = {
  invalid: exitCodes.invalid,
  tooLarge: exitCodes.invalid,
  notFound: exitCodes.notFound,
  conflict: exitCodes.refused,
  tooLate: exitCodes.refused,
  busy: exitCodes.unavailable,
  unavailable: exitCodes.unavailable,
};

export function exitCodeOf(error: unknown): number {
  return (error instanceof SkaldError && byError[error.code]) || exitCodes.failed;
}

/**
 * Ends the process once its output is read, even if an application's module has left a timer or a connection pool open.
 * The NATS client, too, keeps the socket of a server that did not greet it in time.
 */
export function exitSoon(): void {
  setTimeout(() => process.stdout.write("", () => process.exit()), 500).unref();
}

/** npm and the terminal both deliver one Ctrl-C, which must not count as two. */
const sameKeyPressMs = 1000;

/** Aborts on SIGINT or SIGTERM, so that a command can stop cleanly. A later signal ends the process at once. */
export function stopSignal(): AbortSignal {
  const controller = new AbortController();
  let firstAt: number | undefined;
  for (const name of ["SIGINT", "SIGTERM"] as const) {
    process.on(name, () => {
      firstAt ??= performance.now();
      if (performance.now() - firstAt > sameKeyPressMs) process.exit(128 + constants.signals[name]);
      controller.abort();
    });
  }
  return controller.signal;
}

/** npm passes SIGTERM only to the shell that it runs a script in, which dies and leaves the command running. */
export function stopWithNpm(): void {
  if (!process.env.npm_lifecycle_event) return;
  const shell = process.ppid;
  const watch = setInterval(() => {
    if (process.ppid === shell) return;
    clearInterval(watch);
    process.kill(process.pid, "SIGTERM");
  }, 250).unref();
}

export async function aborted(signal: AbortSignal): Promise<void> {
  if (!signal.aborted) await once(signal, "abort");
}
