import { appendFileSync, chmodSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { shellWord } from "../../../dist/cli/render/output.js";

const syncCalls = "fsync,fdatasync";
/**
 * strace stops a new thread or process at every system call until it first makes a traced one, so threads that never
 * sync would be slowed for good. Threads of glibc, Rust and Go make one of these as they start, and seldom later.
 */
const threadStartCalls = "set_robust_list,sigaltstack,prctl";

/** Adds a delay to each fsync of a storage process, as a cloud disk would. With no delay it changes nothing. */
export function slowDisk(scope, delayMs) {
  if (!delayMs) return { wrap: (program) => program };
  const folder = join(scope.dir, "slow-disk");
  const names = new Set();
  const traceOf = (name) => join(folder, `${name}.syncs`);
  mkdirSync(folder);
  // PostgreSQL runs as another user when the benchmark runs as root.
  chmodSync(scope.dir, 0o711);
  return {
    delayMs,
    /** The path of a script of the same name that runs `program` on the slow disk. */
    wrap(program) {
      const name = basename(program);
      names.add(name);
      appendFileSync(traceOf(name), "");
      chmodSync(traceOf(name), 0o666);
      // With -D the program keeps the process id. With --seccomp-bpf no other system call stops for the tracer.
      const strace = [
        ...["strace", "-D", "-f", "-qq", "--seccomp-bpf", "-A", "-o", traceOf(name), "-e", "signal=none"],
        ...["-e", `trace=${syncCalls},${threadStartCalls}`, "-e", `inject=${syncCalls}:delay_exit=${delayMs * 1000}`],
      ];
      const script = join(folder, name);
      const command = [...strace, program].map(shellWord).join(" ");
      writeFileSync(script, `#!/bin/sh\nexec ${command} "$@"\n`, { mode: 0o755 });
      return script;
    },
    /** By the name of each program, since one program's calls prove nothing of another's. */
    delayedSyncs: () =>
      Object.fromEntries(
        [...names].map((name) => [name, readFileSync(traceOf(name), "utf8").split("(DELAYED)").length - 1]),
      ),
  };
}
