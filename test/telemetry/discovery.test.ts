import { connect as connectNats } from "nats";
import { expect, test } from "vitest";
import { createClient } from "../../src/index.js";
import { cleanUp } from "../support/index.js";
import { startStack } from "../support/stack.js";
import { order, shopkeeper } from "./shop.js";

async function open() {
  const app = { sagas: [order], participants: [shopkeeper()] };
  const { url, bus, participants: running, engine } = await startStack(app, { namespace: "shop" });
  const nats = await connectNats({ servers: url });
  cleanUp(() => nats.close());
  const find = async (count, verb, ...scope) => {
    const found = [];
    const services = nats.services.client({ strategy: "count", maxMessages: count, maxWait: 60_000 });
    for await (const answer of await services[verb](...scope)) found.push(answer);
    return found.sort((a, b) => a.name.localeCompare(b.name));
  };
  return { bus, nats, running, engine, find };
}

test("the NATS client's discovery finds engines and participants, by name and id too, until they stop", async () => {
  const { bus, nats, running, engine, find } = await open();
  const found = await find(2, "ping");
  expect(found).toMatchObject([
    { type: "io.nats.micro.v1.ping_response", name: "shop-engine", metadata: { "skald.role": "engine" } },
    { name: "store", version: "1.0.0", metadata: { "skald.namespace": "shop", "skald.role": "participant" } },
  ]);
  for (const { name, id } of found) expect(await find(1, "ping", name, id)).toMatchObject([{ name, id }]);
  const [info] = await find(1, "info", "store");
  expect(info.endpoints).toContainEqual({ name: "pay", subject: "shop.cmd.store.pay", queue_group: "store" });

  const client = createClient(bus);
  await client.run(order, { id: 1, input: { items: ["a", "b"], card: "good" } });
  await expect(client.get(order, "secret")).rejects.toThrow("there is no saga");
  const [ofEngine, ofStore] = await find(2, "stats");
  const endpoint = ({ endpoints }, name) => endpoints.find((each) => each.name === name);
  expect(endpoint(ofEngine, "get")).toMatchObject({ num_errors: 1, last_error: "notFound" });
  expect(endpoint(ofStore, "hold")).toMatchObject({ num_requests: 2, num_errors: 0 });
  expect(endpoint(ofStore, "hold").processing_time).toBeGreaterThan(0);

  await Promise.all([running.stop(), engine.stop()]);
  await bus.flush();
  await expect(nats.request("$SRV.PING")).rejects.toThrow("503");
});

test("a question whose inbox is one of Skald's own subjects gets no answer", async () => {
  const { nats, find } = await open();
  const heard = nats.subscribe("shop.deadletter.trial");
  nats.publish("$SRV.PING", undefined, { reply: "shop.deadletter.trial" });
  await find(2, "ping");
  expect(heard.getReceived()).toBe(0);
});
