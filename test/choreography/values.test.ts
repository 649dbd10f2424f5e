import Database from "libsql";
import { beforeAll, expect, test } from "vitest";
import { z } from "zod";
import { contract, event, implement, memory, saga, sqlite, startEngine, subscriber } from "../../src/index.js";
import { capturedLogger, message } from "../participants/fixtures.js";
import { type Broker, cleanUp, startBroker, until } from "../support/index.js";
import { eurosToCents } from "../support/money.js";
import { envelope, worldOn } from "./fixtures.js";

let broker: Broker;
beforeAll(async () => {
  broker = await startBroker();
});

const napping = (name, input) =>
  saga(name, { version: 1, input })
    .sleep("nap", 1)
    .returns(({ input }) => input);

async function engineIn(world, ...sagas) {
  const engine = await startEngine(world.bus, { sagas, partitions: 1 });
  cleanUp(() => engine.stop());
}

test("dates, bigints and bytes come through the outbox, an event, a start and a saga's end", async () => {
  const world = await worldOn(broker);
  const rich = { at: new Date(5), n: 7n, raw: Buffer.from("hi"), own: { "$skald.date": "mine" } };
  const [Sent, kept, heard] = [event("Sent", z.any()), napping("kept", z.any()), []];
  const ear = subscriber("ear", sqlite(new Database(":memory:")))
    .on(Sent, { starts: [kept], run: ({ data, start }) => start(kept, { id: "k", input: data }) })
    .onEnded(kept, { run: ({ input, answer }) => void heard.push(input, answer.output) });
  const outbox = ear.outbox({ publishes: [Sent] });
  await engineIn(world, kept);
  await world.serve([ear]);
  await outbox.transaction(({ publish }) => publish(Sent, rich));
  await until("the saga's end", () => heard.length > 0);
  expect(heard).toStrictEqual([rich, rich]);
});

const Order = z.object({ amount: eurosToCents });
const [Ordered, Billed, billing] = [event("Ordered", Order), event("Billed", Order), napping("billing", Order)];
const emits = { publishes: [Billed], starts: [billing] };

test("a command's handler cannot publish or start with a transform that its input has been through", async () => {
  const run = ({ input, key, publish, start }) =>
    key === "event" ? publish(Billed, input) : start(billing, { id: 1, input });
  const replyTo = (input, key) =>
    implement(contract("till", { bill: { input, output: z.void() } }), memory(), { bill: { ...emits, run } }).handle(
      "bill",
      message("run", key, { input: { amount: 12 } }),
    );
  expect((await replyTo(Order, "event")).message).toContain("Billed.amount would be transformed twice");
  expect((await replyTo(Order, "start")).message).toContain("billing.amount would be transformed twice");
  expect(await replyTo(z.any(), "event")).toEqual({ outcome: "done" });
});

test("nor can an undo, with one that its output has been through", async () => {
  const till = implement(contract("till", { bill: { input: z.any(), output: Order, undoable: true } }), memory(), {
    bill: {
      ...emits,
      run({ publish }) {
        publish(Billed, { amount: 12 });
        return { amount: 12 };
      },
      undo: ({ output, publish }) => publish(Billed, output),
    },
  });
  expect(await till.handle("bill", message("run"))).toEqual({ outcome: "done", output: { amount: 12 } });
  expect((await till.handle("bill", message("undo"))).message).toContain("Billed.amount would be transformed twice");
});

test("nor can the handler of an event, or of a saga's end", async () => {
  const world = await worldOn(broker);
  const ear = subscriber("ear", memory())
    .on(Ordered, { ...emits, retryFor: 1, run: ({ data, publish }) => publish(Billed, data) })
    .onEnded(billing, { ...emits, retryFor: 1, run: ({ input, publish }) => publish(Billed, input) });
  const outbox = ear.outbox(emits);
  await engineIn(world, billing);
  await world.serve([ear]);
  await world.send(envelope(1, { type: "Ordered", data: { amount: 12 } }), Ordered);
  await outbox.transaction(({ start }) => start(billing, { id: "b", input: { amount: 12 } }));
  for (const { letter } of await world.letters(2)) expect(letter.message).toContain("would be transformed twice");
});

test("an event handler's error has its class, cause and place, and none of the event's values", async () => {
  const world = await worldOn(broker);
  const run = ({ data }) => {
    throw new TypeError("failed", { cause: `${data.amount} cents` });
  };
  await world.serve([subscriber("ear", memory()).on(Ordered, { retryFor: 1, run })]);
  await world.send(envelope(1, { type: "Ordered", data: { amount: 12 } }), Ordered);
  const [{ letter }] = await world.letters(1);
  expect(letter.message).toMatch(/^TypeError: failed \(at \S+values.test.ts:\S+; caused by \*\*\* cents$/);
});

test("nor has the error of work that it leaves running", async () => {
  const { lines, logger } = capturedLogger();
  const world = await worldOn(broker, { logger });
  const run = ({ data }) => void Promise.reject(new Error(`no refund of ${data.amount}`));
  await world.serve([subscriber("ear", memory()).on(Ordered, { retryFor: 1, run })]);
  await world.send(envelope(1, { type: "Ordered", data: { amount: 12 } }), Ordered);
  const { error } = await until("the log line", () => lines.find((line) => line.error?.includes("no refund")));
  expect(error).toContain("no refund of ***");
});
