import { expect, test } from "vitest";
import { ensureFlowStream, markFlow, readMark } from "../../src/persistence/flow-mark.js";
import { open, world } from "../actors/world.js";

test("an engine that is slow to make the stream keeps the mark that another has written meanwhile", async () => {
  const w = await world();
  const engine = await w.engine({ partitions: 1 });
  await engine.stop();
  const { namespace } = engine.context;
  const slow = await open(w.broker.url);
  const request = slow.request.bind(slow);
  slow.request = async (subject, ...rest) => {
    if (subject === slow.subjects.catalog("flow")) {
      await ensureFlowStream(w.bus, namespace);
      await markFlow(w.bus, await readMark(w.bus));
    }
    return request(subject, ...rest);
  };
  await ensureFlowStream(slow, namespace);
  expect((await readMark(w.bus)).seq).toBe(1);
});
