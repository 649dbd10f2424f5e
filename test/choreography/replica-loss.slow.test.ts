import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { memory, subscriber } from "../../src/index.js";
import { listEventLetters } from "../../src/operator/events.js";
import { api } from "../../src/transport/jetstream/api.js";
import { consumerInfo } from "../../src/transport/jetstream/consumer.js";
import { startCluster, until } from "../support/index.js";
import { envelope, Rang, worldOn } from "./fixtures.js";

test("events that the consumer's own replica has lost are read from another, with no letter", async () => {
  const cluster = await startCluster();
  const world = await worldOn(cluster);
  const heard = [];
  const ear = subscriber("ear", memory()).on(Rang, { run: ({ data }) => heard.push(data.n) });
  const first = await world.serve([ear]);
  await until("a stored event", () => world.send(envelope(0)));
  await first.handled(1);
  await first.stop();
  for (let n = 1; n < 40; n++) await world.send(envelope(n));

  const stream = world.stream("events");
  const durable = { stream, name: "ear=Rang" };
  const [bad] = cluster.nodes;
  // A write is acknowledged once two of the three servers have it, so this one may lag.
  const block = await until("every event on the server to be damaged", () =>
    readdirSync(bad.dataDir, { recursive: true }).find(
      (path) => /_events.msgs.1\.blk$/.test(path) && readFileSync(join(bad.dataDir, path)).includes('"e39"'),
    ),
  );
  await bad.stop();
  const bytes = readFileSync(join(bad.dataDir, block));
  bytes[bytes.indexOf('"e20"')] ^= 1;
  writeFileSync(join(bad.dataDir, block), bytes);
  await bad.restart();
  await cluster.ready();
  await until("the consumer to be led by the damaged server", async () => {
    const { leader } = (await consumerInfo(world.bus, durable)).cluster;
    if (leader && leader !== "n0") {
      await api(world.bus, `CONSUMER.LEADER.STEPDOWN.${stream}.ear=Rang`, { placement: { preferred: "n0" } });
    }
    return leader === "n0";
  });

  await until("a stored event", () => world.send(envelope(40)));
  await world.serve([ear]);
  await until("all events", () => heard.length === 41);
  expect([new Set(heard).size, await listEventLetters(world.bus)]).toEqual([41, []]);
});
