// Restate's server looks for updates at each start, even with telemetry off. So it runs only where it can reach nothing.
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";

const marker = "BENCH_ISOLATED";

/** Reads the kernel's table, since `os.networkInterfaces()` leaves out interfaces that are down. */
export function requireLoopbackOnly(table = readFileSync("/proc/self/net/dev", "utf8")) {
  const others = [...table.matchAll(/^\s*([^\s:]+):/gm)].map(([, name]) => name).filter((name) => name !== "lo");
  if (others.length > 0) {
    throw new Error(`Restate runs only in a network namespace with nothing but loopback, and this one has ${others}`);
  }
}

/** Runs this program again in a new network namespace, and ends with it. Returns only in there. */
export async function isolate() {
  if (process.env[marker]) {
    execFileSync("ip", ["link", "set", "lo", "up"], { env: { PATH: `${process.env.PATH}:/usr/sbin:/sbin` } });
    return;
  }
  // The user keeps their own id in there, because PostgreSQL refuses to run as root.
  const privileges = process.getuid() === 0 ? [] : ["--map-current-user", "--keep-caps"];
  const command = [process.execPath, ...process.execArgv, ...process.argv.slice(1)];
  const inner = spawn("unshare", ["--net", ...privileges, ...command], {
    stdio: "inherit",
    env: { ...process.env, [marker]: "1" },
  });
  for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => inner.kill(signal));
  const [code] = await once(inner, "exit");
  process.exit(code ?? 1);
}
