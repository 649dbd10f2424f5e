import { expect, test } from "vitest";
import { streamInfo } from "../../src/transport/jetstream/api.js";
import { startCluster, until } from "../support/index.js";
import { order } from "./sagas.js";
import { down, ids, world } from "./world.js";

test("on a cluster the streams have three replicas, and sagas go on when a node dies", async () => {
  const cluster = await startCluster();
  const w = await world({}, cluster);
  await w.engine();
  const { config } = await until("the log to have a leader", () => streamInfo(w.bus, "skald_log_0"));
  expect(config.num_replicas).toBe(3);
  w.stand.script = (command, apply) => (command.step === "pay" ? down : apply());
  await Promise.all(ids(20).map((id) => w.client.start(order, { id, input: {} })));
  await cluster.nodes[0].kill();
  w.stand.heal();
  for (const id of ids(20))
    expect([(await w.client.outcome(order, id)).status, w.stand.standing(id)]).toEqual([
      "completed",
      ["hold", "pay", "ship"],
    ]);
});
