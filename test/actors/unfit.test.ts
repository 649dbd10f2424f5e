import { expect, test } from "vitest";
import { checkHealth } from "../../src/operator/health.js";
import { decode } from "../../src/transport/codec.js";
import { NoAnswer } from "../../src/transport/requester.js";
import { until } from "../support/index.js";
import { order } from "./sagas.js";
import { ids, world } from "./world.js";

test("an engine that cannot write gives its partition to one that can, and takes it back when it is well", async () => {
  const w = await world({ timings: { heartbeatEveryMs: 50, unfitAfterMs: 300, unfitForMs: 1000, holdRequestMs: 500 } });
  let cutOff = false;
  let heartbeat = {};
  const sick = await w.engine({}, (bus) => {
    const request = bus.request.bind(bus);
    bus.request = (subject, ...rest) =>
      cutOff && subject.startsWith("skald.log.")
        ? Promise.reject(new NoAnswer(subject, "timeout"))
        : request(subject, ...rest);
  });
  const heard = new Set();
  w.bus.subscribe("skald.engine.heartbeat", ({ data }) => {
    if (decode(data).engine !== sick.id) return;
    heartbeat = decode(data);
    heard.add(`${heartbeat.state} with ${heartbeat.claimed.length}`);
  });
  const well = await w.engine();
  const shared = () => sick.ready && well.ready && heartbeat.state === "up" && heartbeat.claimed.length === 1;
  await until("an even share", shared);

  cutOff = true;
  const answers = await Promise.all(ids(10).map((id) => w.client.run(order, { id, input: {} })));
  expect(answers.map(({ status }) => status)).toEqual(Array(10).fill("completed"));
  expect(heard).toContain("unfit with 0");
  for (const id of ids(10)) expect(w.stand.standing(id)).toEqual(["hold", "pay", "ship"]);
  expect(await w.letters()).toEqual([]);

  cutOff = false;
  await until("its share again", shared);
});

test("an engine that is still starting takes no partition from one that serves", async () => {
  const w = await world({ timings: { heartbeatEveryMs: 50 } });
  const serving = await w.engine();
  let heldUp = true;
  const starting = w.engine({}, (bus) => {
    const request = bus.request.bind(bus);
    bus.request = (subject, ...rest) =>
      heldUp && subject === "skald.catalog.deploy"
        ? Promise.reject(new NoAnswer(subject, "timeout"))
        : request(subject, ...rest);
  });
  await until("the warning", () => w.logs.some(({ msg }) => msg === "waiting for JetStream"));
  expect([...serving.ownership.owned.keys()]).toEqual([0, 1]);
  expect((await checkHealth(w.bus)).problems.join()).not.toContain("cannot write");
  heldUp = false;
  expect((await starting).ownership.owned.size).toBe(1);
});
