// On a cluster, reads compare a stream's replicas, which takes permissions that a single server never asks for.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { pino } from "pino";
import {
  connect,
  createClient,
  event,
  memory,
  schedule,
  startEngine,
  startParticipants,
  subscriber,
} from "skald-sagas";
import { expect, test, vi } from "vitest";
import { z } from "zod";
import { countEventLetters, findEventLetter } from "../../src/choreography/streams/letters.js";
import { ensureEventStreams } from "../../src/choreography/streams/streams.js";
import { readEventTimeline } from "../../src/operator/events.js";
import { checkHealth } from "../../src/operator/health.js";
import { listSagas } from "../../src/operator/list.js";
import { order } from "../actors/sagas.js";
import { shopFor } from "../actors/shop-world.js";
import { cleanUp, projectRoot, startCluster, until } from "../support/index.js";
import { makeSecrets } from "./native.js";

const users = readFileSync(join(projectRoot, "deploy/nats/users.conf"), "utf8");
const withoutComparing = users.replace(/# On a cluster:.*?(?=# For ended sagas)/s, "");

test.each([
  ["the deployment's users", users, []],
  ["users who may not compare the replicas of events", withoutComparing, ["skald_eventflows", "skald_eventletters"]],
])("every role does its work on a cluster, with %s", async (_, config, uncompared) => {
  const secrets = makeSecrets();
  for (const [name, value] of Object.entries(secrets)) vi.stubEnv(name, `"${value}"`);
  cleanUp(() => vi.unstubAllEnvs());
  const cluster = await startCluster({ config });
  const logs = [];
  const login = async (user) => {
    const logger = pino({ level: "warn" }, { write: (line) => logs.push({ user, ...JSON.parse(line) }) });
    const password = secrets[`${user.toUpperCase()}_PASSWORD`];
    const bus = await connect({ server: cluster.url, user, password, inboxPrefix: `_INBOX_${user}`, logger });
    bus.timings = { ...bus.timings, maintainEveryMs: 300 };
    cleanUp(() => bus.close());
    return bus;
  };
  const [ofEngine, ofOperator, ofSubscriber] = await Promise.all(["engine", "operator", "subscriber"].map(login));
  const schedules = [schedule("yearly", { saga: order, cron: "0 0 29 2 *", timeZone: "UTC", input: () => ({}) })];
  const engine = await startEngine(ofEngine, { sagas: [order], schedules, partitions: 1 });
  cleanUp(() => engine.stop());
  await ensureEventStreams(ofEngine, {});
  const client = createClient(await login("client"), { retryFor: "60s" });
  await shopFor(client).serve(await login("participant"));

  const heard = new Set();
  const Rang = event("Rang", z.object({}));
  const bell = subscriber("bell", memory())
    .on(Rang, { from: "oldest", run: () => void heard.add("event") })
    .onEnded(order, { from: "oldest", run: () => void heard.add("end") });
  const outbox = bell.outbox({ publishes: [Rang] });
  const running = await startParticipants(ofSubscriber, [bell]);
  cleanUp(() => running.stop());
  await outbox.transaction(({ publish }) => publish(Rang, {}));
  expect((await client.run(order, { id: "one", input: {} })).status).toBe("completed");
  await until("the subscriber to hear both", () => heard.size === 2);
  expect(await findEventLetter(ofSubscriber, { participant: "bell", letterId: "none" })).toBeUndefined();

  await createClient(ofOperator).erase(order, "one", { by: "test", reason: "asked for" });
  await checkHealth(ofOperator);
  await expect(readEventTimeline(ofOperator, "one")).rejects.toMatchObject({ code: "notFound" });
  expect(await countEventLetters(ofOperator)).toBe(0);
  expect((await listSagas(ofOperator, { statuses: ["completed"] }, 10)).rows).toMatchObject([{ id: "one" }]);

  const warned = logs.filter(({ msg }) => msg.includes("may not compare replicas"));
  expect(warned.map(({ stream }) => stream).sort()).toEqual(uncompared);
  const denied = logs.filter(({ msg }) => /may not (publish|subscribe)/.test(msg));
  expect(
    denied.filter(({ user, msg }) => user !== "subscriber" || !uncompared.some((name) => msg.includes(name))),
  ).toEqual([]);
});
