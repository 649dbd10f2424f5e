import pLimit from "p-limit";
import { expect, test } from "vitest";
import { skald, until } from "../support/index.js";
import { order } from "./sagas.js";
import { down, ids, world } from "./world.js";

test("sagas whose decoded data exceeds the heap wake while their participant is down, and finish", async () => {
  const w = await world();
  const launch = async () => {
    const env = { NODE_OPTIONS: "--max-old-space-size=96" };
    const child = skald(["serve", `${import.meta.dirname}/sagas.ts`, "--server", w.broker.url], { env });
    await child.printed('"serving"');
    return child;
  };
  const tried = new Set();
  let up = false;
  w.stand.script = ({ id, input }, apply) => {
    w.stand.seen.length = 0;
    tried.add(id);
    return up ? apply({ outcome: "done", output: input.length ?? { paid: true } }) : { ...down, afterMs: 1000 };
  };
  const input = Array(20_000).fill({});
  const first = await launch();
  await pLimit(2).map(ids(120), (id) => w.client.start(order, { id, input }));
  await first.kill();
  tried.clear();
  const second = await launch();
  const outcomes = ids(120).map((id) => w.client.outcome(order, id));
  await Promise.race([until("every saga to wake", () => tried.size === 120), second.exited]);
  up = true;
  const answers = await Promise.race([Promise.all(outcomes), second.exited.then(() => [second.output])]);
  expect(answers.map(({ output }) => output)).toEqual(Array(120).fill(20_000));
}, 300_000);
