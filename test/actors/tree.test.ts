import { start, stop } from "nact";
import { pino } from "pino";
import { expect, test } from "vitest";
import { Worker } from "../../src/runtime/worker.js";
import { cleanUp, skald, until } from "../support/index.js";
import { nap, order } from "./sagas.js";
import { actorsOf, world } from "./world.js";

test("a message that throws is counted as dropped, not as a restart, and the rest go on", async () => {
  const system = start();
  cleanUp(() => stop(system));
  const handled = [];
  const worker = new Worker(system, "adder", pino({ level: "silent" }), (message) => handled.push(message.length));
  for (const message of ["a", null, "abc"]) worker.send(message);
  expect(worker.report().mailbox).toBe(3);
  await until("the messages", () => handled.length === 2);
  expect(worker.report()).toEqual({ name: "adder", mailbox: 0, counts: { messages: 3, dropped: 1 } });
});

test("a crash is a message to the supervisor, which counts the restart", async () => {
  const w = await world({ timings: { idleSweepEveryMs: 3_600_000 } });
  const engine = await w.engine({ partitions: 1 });
  let crashes = 1;
  engine.context.observers.push((state) => {
    if (state.tasks.length === 2 && crashes-- > 0) throw new Error("planted");
  });
  expect((await w.client.run(order, { id: "a", input: {} })).status).toBe("completed");
  const supervisor = actorsOf(engine).find(({ name }) => name === "sagas");
  expect(supervisor).toMatchObject({ restarts: 1, counts: { messages: 1, dropped: 0 } });
});

test("skald actors brackets what is no actor, folds what is at rest, and finds one saga's actor", async () => {
  const w = await world({ timings: { idleSweepEveryMs: 3_600_000 } });
  w.stand.script = () => undefined;
  await w.engine({ partitions: 4 });
  // Both are in one partition.
  await w.client.start(order, { id: "busy", input: {} });
  await w.client.start(nap, { id: "dozing", input: "1h" });
  const actors = (...args) => skald(["actors", ...args, "-s", w.broker.url]).finished();
  const [folded, all, busy, asleep, unknown] = await Promise.all(
    [[], ["--all"], ["order", "busy"], ["nap", "dozing"], ["nap", "none"]].map((args) => actors(...args)),
  );
  /** Each line's name, mailbox and restarts. A tick may be on its way to `timeouts` at any time. */
  const lines = ({ stdout }) =>
    [...stdout.matchAll(/^[│├└─ ]*(\[[^\]]*\]|[a-z]\S*)((?: +\d+\b)*)/gm)].map(([, name, figures]) =>
      (name.replace(/(engine|partition)[ -][^\]]*/, "$1") + figures)
        .replace(/ +/g, " ")
        .replace("timeouts 1", "timeouts 0"),
    );
  const partition = ["[partition]", "timeouts 0", "dead-letters 0", "sagas 0 0"];

  expect(lines(folded)).toEqual(["[engine]", ...partition, "[3 partitions at rest]"]);
  expect(lines(all).filter((line) => line !== "order/busy 0 0")).toEqual([
    "[engine]",
    ...Array(4).fill(partition).flat(),
  ]);
  expect(lines(all)).toContain("order/busy 0 0");
  expect(lines(busy)).toEqual(["[engine]", ...partition, "order/busy 0 0"]);
  expect([asleep.code, lines(asleep)]).toEqual([0, ["[engine]", ...partition]]);
  expect(asleep.stderr).toContain("nap/dozing has no actor now");
  expect(unknown).toMatchObject({ code: 3, stdout: "", stderr: "error: there is no saga nap/none\n" });
});
