import { join } from "node:path";
import { findNatsServer } from "../../dist/broker/binary.js";
import { Broker } from "../../dist/broker/server.js";
import { reservePort, reservePorts } from "./ports.js";

const size = 3;

/** Three private nats-servers that form one JetStream cluster. They are named n0, n1 and n2, as `nodes` has them. */
export class Cluster {
  nodes;

  constructor(nodes) {
    this.nodes = nodes;
  }

  /** Resolves once a stream with three replicas can be made. */
  static async start(options) {
    const binary = options.binary ?? (await findNatsServer());
    const ports = await reservePorts(size);
    const routes = ports.map((port) => `"nats://127.0.0.1:${port}"`).join(", ");
    const nodes = [];
    const cluster = new Cluster(nodes);
    try {
      for (const [index, port] of ports.entries()) {
        const config = [
          `server_name: n${index}`,
          `cluster { name: skald, listen: "127.0.0.1:${port}", routes: [${routes}] }`,
          options.config ?? "",
        ].join("\n");
        const dataDir = join(options.dataDir, `n${index}`);
        nodes.push(
          await Broker.start({ ...options, binary, dataDir, config, port: await reservePort(), monitor: true }),
        );
      }
      await cluster.ready();
      return cluster;
    } catch (error) {
      await cluster.kill();
      throw error;
    }
  }

  /** Every node's URL, separated by commas. */
  get url() {
    return this.nodes.map((node) => node.url).join(",");
  }

  /** Waits until the cluster has a leader that every node follows. All nodes must be running. */
  async ready() {
    await this.nodes[0]?.child.until("the NATS cluster to elect a leader", async () =>
      (await Promise.all(this.nodes.map(leadsAll))).includes(true),
    );
  }

  async kill() {
    await Promise.all(this.nodes.map((node) => node.kill()));
  }

  async stop() {
    await Promise.all(this.nodes.map((node) => node.stop()));
  }
}

/** Only the leader lists replicas. It knows a follower's name once it has the report that placing a stream needs. */
async function leadsAll(node) {
  try {
    const report = await (await fetch(`${node.monitorUrl}/jsz`)).json();
    const followers = report.meta_cluster?.replicas ?? [];
    return (
      followers.filter(({ name, current, offline }) => current && !offline && /^n\d$/.test(name)).length === size - 1
    );
  } catch {
    return false;
  }
}
