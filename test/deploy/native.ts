// Runs docker-compose.yml's services as plain processes. Only addresses and mount points are changed.
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { parseEnv } from "node:util";
import { parse } from "yaml";
import { Child } from "../../src/broker/child.js";
import { reservePort } from "../../tools/servers/ports.js";
import { cleanUp, projectRoot, tempDir } from "../support/index.js";

export const composeFile = join(projectRoot, "docker-compose.yml");
export const makeSecretsScript = join(projectRoot, "deploy/make-secrets.sh");

export function makeSecrets(folder = tempDir()) {
  execFileSync(makeSecretsScript, { cwd: folder });
  return parseEnv(readFileSync(join(folder, ".env"), "utf8")) as Record<string, string>;
}

export function readServices(secrets) {
  const text = readFileSync(composeFile, "utf8").replace(/\$\{(\w+)([^}]*)\}/g, (_, name, rule) => {
    if (rule === ":-") return secrets[name] ?? '""';
    if (!secrets[name]) throw new Error(`${name} is not among the secrets`);
    return secrets[name];
  });
  return parse(text, { merge: true }).services;
}

/** The ports that each container has to itself. */
const innerPorts = ["4222", "6222", "8222", "9464"];

export class NativeCompose {
  readonly secrets = makeSecrets();
  readonly services = readServices(this.secrets);
  readonly #ports = new Map<string, number>();
  readonly #postgresUrl: string | undefined;

  private constructor(postgresUrl) {
    this.#postgresUrl = postgresUrl;
  }

  /** `postgresUrl` takes the place of the postgres service. */
  static async create(postgresUrl?: string) {
    const compose = new NativeCompose(postgresUrl);
    const addresses = Object.keys(compose.services).flatMap((name) => innerPorts.map((port) => `${name}:${port}`));
    for (const address of addresses) compose.#ports.set(address, await reservePort());
    return compose;
  }

  address(name, port) {
    return `127.0.0.1:${this.#ports.get(`${name}:${port}`)}`;
  }

  environment(name): Record<string, string> {
    const entries = Object.entries(this.services[name].environment);
    return Object.fromEntries(entries.map(([key, value]) => [key, this.#localize(name, value)]));
  }

  /** With `args`, it is `docker compose run`. */
  run(name, args?: string[]) {
    const { build, command } = this.services[name];
    const dockerfile = readFileSync(join(projectRoot, "Dockerfile"), "utf8");
    const entrypoint = build ? JSON.parse(/^ENTRYPOINT (.*)$/m.exec(dockerfile)[1]) : [];
    return this.#spawn(name, [...entrypoint, ...(args ?? (Array.isArray(command) ? command : command.split(" ")))]);
  }

  async isHealthy(name) {
    const [, ...command] = this.services[name].healthcheck.test;
    return (await this.#spawn(name, command).exited).code === 0;
  }

  #spawn(name, command) {
    const [program, ...args] = command.map((word) => this.#localize(name, word));
    const path = { node: process.execPath, "nats-server": process.env.NATS_SERVER }[program] ?? program;
    const child = new Child(path, args, {
      cwd: projectRoot,
      env: { PATH: process.env.PATH, ...this.environment(name) },
    });
    cleanUp(() => child.kill());
    return child;
  }

  readonly #volumes = tempDir();

  #localize(name, text) {
    if (/^postgres:\/\/postgres:\w+@postgres:5432\//.test(text)) return this.#postgresUrl;
    const { volumes = [], tmpfs = [] } = this.services[name];
    for (const [source, target] of [...volumes.map((v) => v.split(":")), ...tmpfs.map((path) => [name, path])]) {
      const folder = join(source.startsWith(".") ? projectRoot : this.#volumes, source);
      const moved = text.replace(new RegExp(`(?<=^"?)${target}`), folder);
      if (moved !== text) return moved;
    }
    return text.replace(/([\w.-]+):(\d{4})\b/g, (_, host, port) => this.address(/^\d/.test(host) ? name : host, port));
  }
}
