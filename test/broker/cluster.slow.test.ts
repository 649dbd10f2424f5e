import { expect, test } from "vitest";
import { startCluster } from "../support/index.js";
import { manager } from "./manager.js";

test("a cluster takes a stream with three replicas at once, and again after all its nodes were killed", async () => {
  const cluster = await startCluster();
  const made = await (await manager(cluster.url)).streams.add({ name: "first", num_replicas: 3 });
  expect(made.cluster.replicas).toHaveLength(2);
  await cluster.kill();
  for (const node of cluster.nodes) await node.restart();
  await cluster.ready();
  const { streams } = await manager(cluster.url);
  expect((await streams.add({ name: "second", num_replicas: 3 })).cluster.replicas).toHaveLength(2);
});
