import { expect, test } from "vitest";
import { readNamespace } from "../../src/persistence/namespace.js";
import { PartitionStore } from "../../src/persistence/partition-store.js";
import { provision } from "../../src/persistence/provision.js";
import { seal, unseal } from "../../src/persistence/stored-message.js";
import { open } from "../actors/world.js";
import { cleanUp, startBroker } from "../support/index.js";

test("no flipped bit leaves a message readable as one of this format, or makes it one of a later release", () => {
  const message = seal(["writer", 0, 1, Buffer.from("records")]);
  expect(unseal(message, "log").fields).toHaveLength(4);
  for (let bit = 0; bit < 8 * message.length; bit++) {
    const flipped = Buffer.from(message);
    flipped[bit >> 3] ^= 1 << (bit & 7);
    expect(unseal(flipped, "log")).toBeUndefined();
  }
  expect(() => unseal(seal(["later"], 4), "log")).toThrow("has format 4");
});

test("no witness hears of a block before its last part is stored", async () => {
  const bus = await open((await startBroker({ config: "max_payload: 4KB" })).url);
  await provision(bus, { partitions: 1 });
  const owner = new PartitionStore(bus, await readNamespace(bus), 0);
  cleanUp(() => owner.log.close());
  await owner.open();
  const { log } = owner;
  const before = log.lastSeq;
  const seen = new Set();
  bus.subscribe("skald.log.0", () => seen.add(log.position.seq));
  await log.append([2, "x".repeat(20_000)]);
  expect(log.position.seq).toBeGreaterThan(before + 4);
  expect([...seen]).toEqual([before]);
});
