// The real processes of a run: three brokers, three engines, and two replicas that each run every participant.
import { appendFileSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import pg from "pg";
import { findNatsServer } from "../../dist/broker/binary.js";
import { Child } from "../../dist/broker/child.js";
import { Broker } from "../../dist/broker/server.js";
import { generateKey } from "../../dist/transport/key-settings.js";
import { reservePorts } from "../servers/ports.js";
import { Postgres } from "../servers/postgres.js";
import { Disk } from "./disk.js";
import { Link } from "./link.js";

const skald = fileURLToPath(new URL("../../dist/cli/main.js", import.meta.url));
const app = fileURLToPath(new URL("app.js", import.meta.url));
const stopWithinMs = 90_000;

/** A process that is started again after each fault. It is a violation if it ends by itself. */
class Member {
  #launch;
  #logFile;
  #violations;
  #doomed = new WeakSet();
  /** Remembered, since a child keeps only the end of its log. */
  #served = new WeakSet();

  constructor(name, launch, { folder, violations }) {
    this.name = name;
    this.#launch = launch;
    this.#logFile = join(folder, "logs", `${name}.log`);
    this.#violations = violations;
  }

  timesLogged(text) {
    return readFileSync(this.#logFile, "utf8").split(text).length - 1;
  }

  async start() {
    const child = await this.#launch();
    this.child = child;
    appendFileSync(this.#logFile, child.stderr);
    child.process.stderr.on("data", (text) => {
      appendFileSync(this.#logFile, text);
      if (this.link && !this.#served.has(child) && child.stderr.includes('"serving"')) this.#served.add(child);
    });
    child.exited.then(({ code, signal }) => {
      if (this.#doomed.has(child)) return;
      this.#violations.push(`${this.name} ended by itself with ${code ?? signal}: ${child.lastWords}`);
    });
  }

  kill(signal) {
    this.#doomed.add(this.child);
    return this.child.kill(signal);
  }

  /** SIGTERM. Only Skald's own processes are held to a clean exit. */
  async stop() {
    // Until it has loaded, a Node process has no handler for the signal.
    if (this.link) await this.serving();
    const exit = await Promise.race([this.kill("SIGTERM"), sleep(stopWithinMs, undefined, { ref: false })]);
    if (this.link && exit?.code !== 0) {
      const what = exit ? `ended with ${exit.code ?? exit.signal}` : `still ran after ${stopWithinMs} ms`;
      this.#violations.push(`${this.name} ${what} on SIGTERM: ${this.child.lastWords}`);
    }
    await this.kill();
  }

  async serving() {
    const { child } = this;
    await child.until(`${this.name} to serve`, () => this.#served.has(child));
  }
}

export class Fleet {
  brokers = [];
  engines = [];
  replicas = [];
  /** One for each engine and replica, and the customers' own. */
  links = [];
  /** The way from each broker to each other one. */
  routes = [];
  disks = [];
  /** When the backup was taken from which the brokers were last restored. */
  backupAt = 0;
  violations = [];

  constructor(folder) {
    this.folder = folder;
    this.dataDir = join(folder, "services");
    mkdirSync(join(folder, "logs"));
  }

  get members() {
    return [...this.brokers, ...this.engines, ...this.replicas];
  }

  async start({ keys, postgres, shareTransactions, stepTimeout, retryFor }) {
    // In the folder, so that the evidence of a failed run can be read.
    this.keysFile = keys ? join(this.folder, "keys") : undefined;
    if (keys) writeFileSync(this.keysFile, generateKey());
    if (postgres) await this.#startPostgres();
    const ports = await this.#startBrokers();
    const link = async (name) => this.links[this.links.push(await Link.open(name, ports)) - 1];
    this.customers = await link("customers");
    // Nothing of the user's own NATS or database settings may reach the processes.
    const env = { PATH: process.env.PATH, BOOKSTORE_POSTGRES_URL: this.postgres?.url, SKALD_KEYS_FILE: this.keysFile };
    if (shareTransactions) env.BOOKSTORE_SHARE_TRANSACTIONS = "1";
    const serve = async (group, name, flags) => {
      const own = await link(name);
      const args = [skald, "serve", app, "--server", own.url, ...flags];
      const member = new Member(name, () => new Child(process.execPath, args, { env }), this);
      member.link = own;
      await member.start();
      group.push(member);
    };
    const limits = ["--step-timeout", stepTimeout, "--retry-for", retryFor];
    // Each has a folder of its own, as on a machine of its own.
    for (const name of ["engine-1", "engine-2", "engine-3"])
      await serve(this.engines, name, ["--role", "engine", "--data", join(this.folder, name), ...limits]);
    for (const number of [1, 2])
      await serve(this.replicas, `replica-${number}`, ["--role", "participants", "--data", this.dataDir]);
    await this.serving();
  }

  async serving() {
    await Promise.all([...this.engines, ...this.replicas].map((member) => member.serving()));
  }

  /** Runs a command of `skald` as an operator would, over the customers' link. */
  async cli(...args) {
    const env = { SKALD_KEYS_FILE: this.keysFile };
    const child = new Child(process.execPath, [skald, ...args, "--server", this.customers.url], { env });
    let stdout = "";
    child.process.stdout.on("data", (text) => {
      stdout += text;
    });
    return { ...(await child.exited), stdout, stderr: child.stderr };
  }

  /** With `keep`, the brokers' and PostgreSQL's data stay on disk. */
  async close({ keep }) {
    await Promise.all(this.members.map((member) => member.kill()));
    for (const link of [...this.links, ...this.routes]) link.close();
    for (const disk of this.disks) disk.close({ keep });
    await (keep ? this.postgres?.kill() : this.postgres?.stop());
  }

  async #startPostgres() {
    this.postgres = await Postgres.start({ settings: { max_connections: 300 } });
    const pool = new pg.Pool({ connectionString: this.postgres.url });
    this.postgresDir = (await pool.query("SHOW data_directory")).rows[0].data_directory;
    await pool.end();
  }

  /** They advertise no real addresses, or clients and other brokers would learn the way around their proxies. */
  async #startBrokers() {
    const binary = await findNatsServer();
    this.disks = [1, 2, 3].map((number) => new Disk(join(this.folder, `broker-${number}`)));
    const [ports, routePorts] = [await reservePorts(3), await reservePorts(3)];
    const nowhere = await Link.open("nowhere", [routePorts[0]]);
    // A broker dials an address that hangs up on it again at once, a hundred times a second.
    nowhere.mute();
    this.routes.push(Object.assign(nowhere, { ends: [] }));
    for (const [index, routePort] of routePorts.entries()) {
      const name = `broker-${index + 1}`;
      const routes = [];
      for (const other of [0, 1, 2].filter((number) => number !== index)) {
        const route = await Link.open(name, [routePorts[other]]);
        this.routes.push(Object.assign(route, { ends: [index, other] }));
        routes.push(`"${route.url}"`);
      }
      const config = `server_name: ${name}
          cluster { name: chaos, listen: "127.0.0.1:${routePort}", routes: [${routes}], no_advertise: true
            advertise: "${new URL(nowhere.url).host}" }`;
      const launch = async () => {
        const broker = await Broker.start({ binary, dataDir: this.disks[index].folder, config, port: ports[index] });
        return broker.child;
      };
      const member = Object.assign(new Member(name, launch, this), { disk: this.disks[index] });
      await member.start();
      this.brokers.push(member);
    }
    return ports;
  }
}
