import { existsSync, writeFileSync } from "node:fs";
import { chmod, mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { Child } from "../../dist/broker/child.js";
import { reservePort } from "./ports.js";
import { unprivilegedUser } from "./postgres.js";

export function findPgBouncer() {
  const folders = [...(process.env.PATH ?? "").split(delimiter), "/usr/sbin"];
  return folders.map((folder) => join(folder, "pgbouncer")).find(existsSync);
}

/** A throwaway PgBouncer in transaction mode on loopback, whose `sessions` take turns at serving every client. */
export async function startPgBouncer(databaseUrl, sessions) {
  const url = new URL(databaseUrl);
  const folder = await mkdtemp(join(tmpdir(), "skald-pgbouncer-"));
  await chmod(folder, 0o711);
  const config = join(folder, "pgbouncer.ini");
  const server = `host=${url.hostname} port=${url.port} user=${url.username} password=${url.password}`;
  const port = await reservePort();
  const settings = {
    listen_addr: "127.0.0.1",
    listen_port: port,
    unix_socket_dir: "",
    auth_type: "any",
    pool_mode: "transaction",
    default_pool_size: sessions,
    server_round_robin: 1,
  };
  const lines = Object.entries(settings).map(([name, value]) => `${name} = ${value}`);
  writeFileSync(
    config,
    ["[databases]", `${url.pathname.slice(1)} = ${server}`, "[pgbouncer]", ...lines, ""].join("\n"),
  );
  const child = new Child(findPgBouncer() ?? "pgbouncer", [config], { ...unprivilegedUser() });
  await child.until("PgBouncer", () => child.stderr.includes("process up"));
  url.port = port;
  const stop = () => child.kill().then(() => rm(folder, { recursive: true }));
  return { url: url.href, stop };
}
