// A journal that is restored from a backup numbers its letters again, and a subscriber must not take them for repeats.

import { cpSync, rmSync } from "node:fs";
import { expect, test } from "vitest";
import { z } from "zod";
import { mendEventLetter } from "../../src/choreography/streams/letter-actions.js";
import { createClient, memory, saga, startEngine, subscriber } from "../../src/index.js";
import { listEventLetters } from "../../src/operator/events.js";
import { listLetters } from "../../src/operator/letters.js";
import { askEnded } from "../../src/participants/barrier/ended.js";
import { api } from "../../src/transport/jetstream/api.js";
import { ask } from "../../src/transport/wire.js";
import { auditStreams } from "../persistence/audited.js";
import { cleanUp, startBroker, tempDir, until } from "../support/index.js";
import { worldOn } from "./fixtures.js";

const fragile = saga("fragile", { version: 1, input: z.object({}) })
  .waitFor("go", z.object({}), { timeout: "1h" })
  .returns(() => JSON.parse("{"));

test("a saga that gets stuck before a restore, and as lost after it, is heard both times", async () => {
  const broker = await startBroker();
  const world = await worldOn(broker);
  const { bus } = world;
  const client = createClient(bus);
  const serve = async () => {
    const engine = await startEngine(bus, { sagas: [fragile], partitions: 1 });
    cleanUp(() => engine.stop());
    return engine;
  };
  const offline = async (change) => {
    await broker.stop();
    await until("the connection to drop", () => !bus.connected);
    change();
    await broker.restart();
    await until("the connection", () => api(bus, "INFO"));
  };
  const heard = [];
  const pager = subscriber("pager", memory()).onStuck("*", { run: ({ letter }) => heard.push(letter) });

  const first = await serve();
  await client.start(fragile, { id: "a", input: {} });
  await first.stop();
  const backup = tempDir();
  await offline(() => cpSync(broker.dataDir, backup, { recursive: true }));

  const second = await serve();
  const listening = await world.serve([pager]);
  await client.signal(fragile, "a", { name: "go", signalId: "1", data: {} });
  await listening.handled(1);
  await listening.stop();
  const { positions } = await askEnded(bus, "fragile", ["a"], []);
  await second.stop();
  await offline(() => {
    rmSync(broker.dataDir, { recursive: true });
    cpSync(backup, broker.dataDir, { recursive: true });
  });

  const { namespace } = bus.subjects;
  await serve();
  const question = { ids: ["a"], witnessed: positions };
  await expect(ask(bus, bus.subjects.ended("fragile"), question, 20_000)).rejects.toThrow("is held");
  const order = {
    by: "ops",
    reason: "restored",
    forgotten: [{ saga: "fragile", id: "a", message: "it had gone further" }],
    audited: (await auditStreams(bus, 0)).audited,
    last: true,
  };
  await until("the release", () => ask(bus, `${namespace}.admin.release.0`, order, 20_000));
  await world.serve([pager]);
  await until("the second page", async () => {
    for (const stop of await listEventLetters(bus)) {
      await mendEventLetter(bus, stop, { action: "discard", by: "ops", reason: "restored" });
    }
    return heard.length === 2;
  });
  expect(heard.map(({ cause }) => cause)).toEqual(["error", "lost"]);
  expect(await listLetters(bus, {})).toMatchObject([{ letterId: heard[1].letterId, needsOperator: true }]);
});
