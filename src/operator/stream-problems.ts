import { messageOf } from "../core/errors.js";
import type { Bus } from "../transport/bus.js";
import { faultOfServers } from "../transport/jetstream/servers.js";
import { findStream } from "../transport/jetstream/streams.js";
import { reread } from "./stored.js";

const engineRoles = ["catalog", "heads", "archive", "index", "deadletters", "flow"];
const eventRoles = ["events", "eventretries", "eventletters", "eventactions", "eventflows"];

/** What has become unsafe about the streams since an engine or a participant checked them at its start. */
export async function streamProblems(bus: Bus, partitions: number): Promise<string[]> {
  const logs = Array.from({ length: partitions }, (_, partition) => `log_${partition}`);
  // Engines and participants each choose the replicas of their own streams.
  const problems = await Promise.all(
    [[...engineRoles, ...logs], eventRoles].map((roles) =>
      reread(() => problemsOf(bus, roles)).catch((error) => [`the streams could not be checked: ${messageOf(error)}`]),
    ),
  );
  return [...new Set(problems.flat())];
}

async function problemsOf(bus: Bus, roles: readonly string[]): Promise<string[]> {
  const found = await Promise.all(roles.map((role) => findStream(bus, `${bus.subjects.namespace}_${role}`)));
  const streams = found.filter((info) => info !== undefined);
  const wanted = Math.max(...streams.map(({ config }) => config.num_replicas));
  const thin = streams
    .filter(({ config }) => config.num_replicas < wanted)
    .map(({ config: { name, num_replicas } }) => {
      const remedy = `nats stream edit ${name} --replicas ${wanted}`;
      return `stream ${name} has ${num_replicas} of the namespace's ${wanted} replicas: ${remedy}`;
    });
  const faults = await Promise.all(streams.map((info) => faultOfServers(bus, info)));
  return [...thin, ...faults.filter((fault) => fault !== undefined)];
}
