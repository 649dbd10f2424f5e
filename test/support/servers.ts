import { describe } from "vitest";
import { Broker, type BrokerOptions } from "../../src/broker/server.js";
import { Cluster } from "../../tools/servers/cluster.js";
import { reservePort } from "../../tools/servers/ports.js";
import { findPostgres, Postgres } from "../../tools/servers/postgres.js";
import { cleanUp, tempDir } from "./cleanup.js";

/** A private nats-server with empty storage. */
export async function startBroker(options: Partial<BrokerOptions> = {}): Promise<Broker> {
  const { port = await reservePort(), dataDir = tempDir() } = options;
  const broker = await Broker.start({ ...options, port, dataDir });
  cleanUp(() => broker.kill());
  return broker;
}

/** Three private nats-servers, ready for streams with three replicas. */
export async function startCluster(options = {}): Promise<Cluster> {
  const cluster = await Cluster.start({ ...options, dataDir: options.dataDir ?? tempDir() });
  cleanUp(() => cluster.kill());
  return cluster;
}

/** False only where PostgreSQL is missing and CI is not set: in CI, its absence fails the tests. */
export const hasPostgres = Boolean(process.env.CI || findPostgres());

/** `describe` for tests that need PostgreSQL. */
export function describePostgres(name: string, body: () => void): void {
  describe.skipIf(!hasPostgres)(hasPostgres ? name : `${name} (skipped: PostgreSQL is not installed)`, body);
}

/** A private PostgreSQL. It takes a second, so start one in `beforeAll` and give each test `createDatabase()`. */
export async function startPostgres({ settings } = {}): Promise<Postgres> {
  const postgres = await Postgres.start({ settings: { fsync: "off", ...settings } });
  cleanUp(() => postgres.stop());
  return postgres;
}
