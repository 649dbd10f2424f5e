import { execFile, spawnSync } from "node:child_process";
import { randomUUID } from "node:crypto";
import { existsSync, readdirSync } from "node:fs";
import { chown, mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { promisify } from "node:util";
import { Child } from "../../dist/broker/child.js";
import { SkaldError } from "../../dist/core/errors.js";
import { reservePort } from "./ports.js";

const run = promisify(execFile);
const debianRoot = "/usr/lib/postgresql";

/** The folder of PostgreSQL's server programs: on PATH, or the newest of Debian's, which are not on PATH. */
export function findPostgres() {
  const versions = existsSync(debianRoot) ? readdirSync(debianRoot).sort((a, b) => Number(b) - Number(a)) : [];
  const folders = [...(process.env.PATH ?? "").split(delimiter), ...versions.map((v) => join(debianRoot, v, "bin"))];
  return folders.find((folder) => ["initdb", "postgres", "psql"].every((name) => existsSync(join(folder, name))));
}

/** A throwaway PostgreSQL on loopback, for tests and measurements. It does not outlive this process. */
export class Postgres {
  #programs;
  #folder;
  #settings;
  #user = unprivilegedUser();
  #password = randomUUID();
  #port = 0;
  #child;

  constructor(programs, folder, { settings = {} }) {
    this.#programs = programs;
    this.#folder = folder;
    const all = { listen_addresses: "127.0.0.1", unix_socket_directories: "", ...settings };
    this.#settings = Object.entries(all).flatMap(([name, value]) => ["-c", `${name}=${value}`]);
  }

  /** Resolves once the server takes connections. */
  static async start(options = {}) {
    const programs = findPostgres();
    if (!programs) throw new SkaldError("notFound", `PostgreSQL's initdb is neither on PATH nor under ${debianRoot}`);
    const postgres = new Postgres(programs, await mkdtemp(join(tmpdir(), "skald-postgres-")), options);
    try {
      await postgres.#initialize();
      await postgres.#launch(await reservePort());
      return postgres;
    } catch (error) {
      await postgres.stop();
      throw error;
    }
  }

  get port() {
    return this.#port;
  }

  get pid() {
    return this.#child.process.pid;
  }

  /** The database `postgres`, as its superuser. */
  get url() {
    return this.#urlOf("postgres");
  }

  /** Makes an empty database and returns its URL. */
  async createDatabase(name = `db_${randomUUID().replaceAll("-", "")}`) {
    const statement = `CREATE DATABASE "${name.replaceAll('"', '""')}"`;
    await run(join(this.#programs, "psql"), ["--no-psqlrc", "--command", statement, this.url]);
    return this.#urlOf(name);
  }

  /** Ends the server and its sessions at once, with no checkpoint. The next start recovers as from a crash. */
  async kill() {
    return this.#child?.kill();
  }

  /** Kills the server if it runs, and starts it on the same port and data. */
  async restart() {
    await this.kill();
    await this.#launch(this.#port);
  }

  /** Ends the server and deletes its data. */
  async stop() {
    await this.kill();
    await rm(this.#folder, { recursive: true, force: true });
  }

  #urlOf(database) {
    return `postgres://postgres:${this.#password}@127.0.0.1:${this.#port}/${encodeURIComponent(database)}`;
  }

  async #initialize() {
    await writeFile(join(this.#folder, "password"), this.#password, { mode: 0o644 });
    if (this.#user) await chown(this.#folder, this.#user.uid, this.#user.gid);
    const args = "-D data -U postgres --pwfile password --auth scram-sha-256 -E UTF8 --no-locale --no-sync".split(" ");
    await run(join(this.#programs, "initdb"), args, { cwd: this.#folder, ...this.#user });
  }

  async #launch(port) {
    const args = ["-D", "data", "-p", String(port), ...this.#settings];
    // SIGKILL would leave the server's own children and its shared memory behind.
    const options = { cwd: this.#folder, killSignal: "SIGQUIT", ...this.#user };
    const child = new Child(join(this.#programs, "postgres"), args, options);
    this.#child = child;
    this.#port = port;
    await child.until("PostgreSQL", () => child.stderr.includes("ready to accept connections"));
  }
}

/** PostgreSQL refuses to run as root. */
export function unprivilegedUser() {
  if (process.getuid?.() !== 0) return undefined;
  const id = (flag) => Number.parseInt(spawnSync("id", [flag, "nobody"]).stdout.toString(), 10);
  return { uid: id("-u"), gid: id("-g") };
}
