export type { Broker } from "../../src/broker/server.js";
export { Cluster } from "../../tools/servers/cluster.js";
export { Postgres } from "../../tools/servers/postgres.js";
export { cleanUp, tempDir } from "./cleanup.js";
export { linkedProject, projectRoot, SkaldProcess, skald } from "./cli.js";
export { describePostgres, hasPostgres, startBroker, startCluster, startPostgres } from "./servers.js";
export { until } from "./until.js";
