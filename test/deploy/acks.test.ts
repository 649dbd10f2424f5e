// nats-server plans to put the domain and the account into the subject of every acknowledgement.
import { copyFileSync } from "node:fs";
import { join } from "node:path";
import { connect, event, memory, startParticipants, subscriber } from "skald-sagas";
import { expect, test, vi } from "vitest";
import { z } from "zod";
import { ensureEventStreams } from "../../src/choreography/streams/streams.js";
import { manage } from "../../src/transport/jetstream/api.js";
import { readStream } from "../../src/transport/jetstream/read-stream.js";
import { cleanUp, projectRoot, startBroker, tempDir, until } from "../support/index.js";
import { makeSecrets } from "./native.js";

test("with js_ack_fc_v2, a subscriber's acknowledgements are allowed and streams are read", async () => {
  const dataDir = tempDir();
  const secrets = makeSecrets();
  for (const [name, value] of Object.entries(secrets)) vi.stubEnv(name, `"${value}"`);
  cleanUp(() => vi.unstubAllEnvs());
  copyFileSync(join(projectRoot, "deploy/nats/users.conf"), join(dataDir, "users.conf"));
  const broker = await startBroker({ dataDir, config: "feature_flags { js_ack_fc_v2: true }\ninclude ./users.conf" });
  const login = async (user) => {
    const password = secrets[`${user.toUpperCase()}_PASSWORD`];
    const bus = await connect({ server: broker.url, user, password, inboxPrefix: `_INBOX_${user}` });
    cleanUp(() => bus.close());
    return bus;
  };
  const [engine, bus] = [await login("engine"), await login("subscriber")];
  await expect(ensureEventStreams(bus, {})).rejects.toThrow("skald provision-events");
  await ensureEventStreams(engine, {});

  const Rang = event("Rang", z.object({}));
  const bell = subscriber("bell", memory()).on(Rang, { from: "oldest", run() {} });
  const outbox = bell.outbox({ publishes: [Rang] });
  const running = await startParticipants(bus, [bell]);
  cleanUp(() => running.stop());
  await outbox.transaction(({ publish }) => publish(Rang, {}));
  const info = () => manage(bus, ({ consumers }) => consumers.info("skald_events", "bell=Rang"));
  await until("the acknowledgement", async () => (await info()).ack_floor.stream_seq === 1);
  const { value } = await readStream(engine, "skald_events", { to: 1 }).next();
  expect(value).toMatchObject([{ seq: 1, subject: "skald.event.Rang" }]);
});
