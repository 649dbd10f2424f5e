import { expect, test } from "vitest";
import { hashOf } from "../../src/persistence/archive/manifests.js";
import { order } from "../actors/sagas.js";
import { world } from "../actors/world.js";

test("archived sagas whose keys have the same hash are told apart", async () => {
  const [first, second] = ["11619", "172358"];
  expect(hashOf(`order/${first}`)).toBe(hashOf(`order/${second}`));
  const w = await world();
  const run = (id) => w.client.run(order, { id, input: { id } });
  let engine = await w.engine({ partitions: 1 });
  // An engine that stops leaves its ended sagas in the archive alone.
  const handOver = async () => {
    await engine.stop();
    engine = await w.engine({ partitions: 1 });
  };

  await run(first);
  await handOver();
  await expect(w.client.get(order, second)).rejects.toMatchObject({ code: "notFound" });
  expect(await run(second)).toMatchObject({ created: true, output: { id: second } });
  await handOver();
  for (const id of [first, second]) {
    expect(await run(id)).toMatchObject({ created: false, output: { id } });
    expect(w.stand.standing(id)).toEqual(["hold", "pay", "ship"]);
  }
});
