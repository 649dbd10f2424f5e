import pLimit from "p-limit";
import { expect, test } from "vitest";
import { skald, until } from "../support/index.js";
import { approval, basket, order } from "./sagas.js";
import { down, ids, world } from "./world.js";

async function launch({ broker }, heapMiB) {
  const env = { NODE_OPTIONS: `--max-old-space-size=${heapMiB}` };
  const child = skald(["serve", `${import.meta.dirname}/sagas.ts`, "--server", broker.url], { env });
  await child.printed('"serving"');
  return child;
}

const whileAlive = (engine, work) =>
  Promise.race([work, engine.exited.then(() => Promise.reject(new Error(engine.output.slice(-2000))))]);

test("sagas whose decoded data exceeds the heap wake while their participant is down, and finish", async () => {
  const w = await world();
  const tried = new Set();
  let up = false;
  w.stand.script = ({ id, input }, apply) => {
    w.stand.seen.length = 0;
    tried.add(id);
    return up ? apply({ outcome: "done", output: input.length ?? { paid: true } }) : { ...down, afterMs: 1000 };
  };
  const input = Array(20_000).fill({});
  const first = await launch(w, 128);
  await pLimit(2).map(ids(120), (id) => w.client.start(order, { id, input }));
  await first.kill();
  tried.clear();
  const second = await launch(w, 128);
  const outcomes = ids(120).map((id) => w.client.outcome(order, id));
  await whileAlive(
    second,
    until("every saga to wake", () => tried.size === 120),
  );
  up = true;
  const answers = await whileAlive(second, Promise.all(outcomes));
  expect(answers.map(({ output }) => output)).toEqual(Array(120).fill(20_000));
}, 300_000);

test("small sagas that replies grow to twice the heap are taken over and finished", async () => {
  const w = await world();
  const output = { text: "x".repeat(200_000) };
  w.stand.script = () => ({ ...down, afterMs: 3_600_000 });
  const first = await launch(w, 96);
  const all = (action) => pLimit(50).map(ids(1000), action);
  await all((id) => w.client.start(approval, { id, input: {} }));
  await first.kill();
  w.stand.script = (_command, apply) => apply({ outcome: "done", output });
  const second = await launch(w, 96);
  await whileAlive(
    second,
    all((id) => w.client.outcome(approval, id, { until: "hold" })),
  );
  await second.kill();
  const third = await launch(w, 96);
  const approve = (id) => w.client.signal(approval, id, { name: "approved", signalId: "1", data: { by: id } });
  const answers = await whileAlive(third, all(approve));
  expect(answers.map(({ output }) => output.by)).toEqual(ids(1000));
}, 300_000);

test("sagas that reach the journal's limit together are stuck, and are undone after a takeover", async () => {
  const w = await world();
  const output = "x".repeat(200_000);
  w.stand.script = (_command, apply) => apply({ outcome: "done", output });
  const first = await launch(w, 768);
  const run = (id) => w.client.run(basket, { id, input: ids(200) });
  const stuck = await whileAlive(first, Promise.all(ids(12).map(run)));
  expect(stuck.map(({ reasonCode }) => reasonCode)).toEqual(Array(12).fill("tooLarge"));
  await first.kill();
  const second = await launch(w, 768);
  const undo = (id) => w.client.cancel(basket, id).then(() => w.client.outcome(basket, id));
  const undone = await whileAlive(second, Promise.all(ids(12).map(undo)));
  expect(undone.map(({ status }) => status)).toEqual(Array(12).fill("compensated"));
}, 300_000);
