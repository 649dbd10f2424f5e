import { beforeAll, expect, test } from "vitest";
import { z } from "zod";
import { mendEventLetter } from "../../src/choreography/streams/letter-actions.js";
import { retryEventLetter } from "../../src/choreography/streams/letters.js";
import { contract, createClient, implement, memory, saga, startEngine, subscriber } from "../../src/index.js";
import { checkHealth } from "../../src/operator/health.js";
import { fetchFromLeader, store } from "../../src/transport/jetstream/api.js";
import { capturedLogger } from "../participants/fixtures.js";
import { type Broker, cleanUp, startBroker, until } from "../support/index.js";
import { envelope, Rang, worldOn } from "./fixtures.js";

const desk = contract("desk", {
  file: { input: z.number(), output: z.number(), rejects: { odd: z.object({}) }, undoable: true },
});
const define = (name) =>
  saga(name, { version: 1, input: z.object({ n: z.number() }) })
    .compensable("file", desk.file, ({ input }) => input.n)
    .returns(({ results }) => results.file);
const [permit, other] = [define("permit"), define("other")];

let broker: Broker;
beforeAll(async () => {
  broker = await startBroker();
});

async function engineIn(world, options = {}) {
  const file = { run: ({ input, reject }) => (input % 2 ? reject("odd", {}) : input), undo() {} };
  await world.serve([implement(desk, memory(), { file })]);
  const engine = await startEngine(world.bus, { sagas: [permit, other], partitions: 1, ...options });
  cleanUp(() => engine.stop());
  const client = createClient(world.bus);
  return (n, which = permit) => client.run(which, { id: n, input: { n } });
}

test("each ended saga is heard once, also if its page is archived twice, and one that fails blocks no other", async () => {
  const world = await worldOn(broker);
  const [heard, failed] = [[], []];
  let mended = false;
  const ear = subscriber("ear", memory()).onEnded(permit, {
    retryFor: 100,
    run({ answer, input }) {
      if (input.n === 0 && !mended) throw new Error("deaf");
      heard.push([input.n, answer.id, answer.output ?? answer.failure.code]);
    },
  });
  const picky = subscriber("picky", memory()).onEnded("permit", {
    status: "compensated",
    run: ({ input }) => failed.push(input.n),
  });
  // Before any engine has made the archive.
  const running = await world.serve([ear]);
  const run = await engineIn(world);
  await Promise.all([run(0), run(1), run(2), run(3, other)]);
  const [stored] = await world.letters(1);
  expect(stored.letter).toMatchObject({ topic: "ended.permit", correlationId: "0", cause: "failed" });
  expect((await checkHealth(world.bus)).problems).toEqual([expect.stringContaining("1 dead letter of events")]);
  await running.handled(2);
  mended = true;
  await retryEventLetter(world.bus, stored);
  await running.handled(3);

  const { last_seq } = await world.state("archive");
  for (let seq = 1; seq <= last_seq; seq++) {
    await store(
      world.bus,
      world.bus.subjects.archive(0),
      (await fetchFromLeader(world.bus, world.stream("archive"), { seq })).data,
    );
  }
  await running.handled(6);
  expect(heard.sort()).toEqual([
    [0, "0", 0],
    [1, "1", "odd"],
    [2, "2", 2],
  ]);
  await (await world.serve([picky])).handled(2);
  expect(failed).toEqual([1]);
});

test("an event starts a saga once", async () => {
  const world = await worldOn(broker);
  await engineIn(world);
  const ear = subscriber("ear", memory()).on(Rang, {
    starts: [permit],
    run: ({ data, event, start }) => start(permit, { id: event.eventId, input: data, ref: event.correlationId }),
  });
  const running = await world.serve([ear]);
  await Promise.all([envelope(2), envelope(2, { data: { n: 4 } })].map(world.send));
  await running.handled(2);
  const answer = await until("the saga", () => createClient(world.bus).outcome(permit, "e2"));
  expect(answer).toMatchObject({ status: "completed", ref: "c2" });
  await world.letters(0);
});

test("a subscriber that was away for longer than the retention says so, and goes on", async () => {
  const { lines, logger } = capturedLogger();
  const world = await worldOn(broker, { logger });
  const run = await engineIn(world);
  const heard = [];
  const ear = subscriber("ear", memory()).onEnded(permit, { run: ({ input }) => heard.push(input.n) });
  const first = await world.serve([ear]);
  await run(1);
  await first.handled(1);
  await first.stop();
  await world.letters(0);

  await run(2);
  await until("its page", async () => (await world.state("archive")).last_seq === 2);
  const manager = await world.bus.nats.jetstreamManager();
  await manager.streams.update(world.stream("archive"), { max_age: 2e8, duplicate_window: 1e8 });
  await until("the page to expire", async () => (await world.state("archive")).messages === 0);
  await manager.streams.update(world.stream("archive"), { max_age: 3600e9 });
  await run(3);
  await world.serve([ear]);
  const [stored] = await world.letters(1);
  expect(stored.letter).toMatchObject({
    cause: "missed",
    message: expect.stringContaining("longer than the retention"),
  });
  await until("the error", () => lines.some(({ level, cause }) => level === 50 && cause === "missed"));
  await expect(retryEventLetter(world.bus, stored)).rejects.toThrow("can only be discarded");
  await until("the later saga", () => heard.length === 2);
  expect(heard).toEqual([1, 3]);
});

test("an archive that is made again while its subscriber is away stops it, until a person has looked", async () => {
  const world = await worldOn(broker);
  const run = await engineIn(world);
  const heard = [];
  const ear = subscriber("ear", memory()).onEnded(permit, { run: ({ input }) => heard.push(input.n) });
  const first = await world.serve([ear]);
  await run(2);
  await first.handled(1);
  await first.stop();
  await run(4);
  await until("its page", async () => (await world.state("archive")).last_seq === 2);

  const manager = await world.bus.nats.jetstreamManager();
  const { config } = await manager.streams.info(world.stream("archive"));
  const { data } = await fetchFromLeader(world.bus, config.name, { seq: 2 });
  await manager.streams.delete(config.name);
  await manager.streams.add(config);
  // As long as before, with another page under the old sequence.
  await store(world.bus, world.bus.subjects.archive(0), data);
  await world.serve([ear]);
  const [stored] = await world.letters(1);
  expect([stored.letter, heard]).toMatchObject([{ cause: "lost", topic: "ended.permit" }, [2]]);
  await mendEventLetter(world.bus, stored, { action: "discard", by: "ops" });
  await until("what is left", () => heard.includes(4));
});

test("a subscriber from now has not missed the sagas that ended before it", async () => {
  const world = await worldOn(broker);
  await (await engineIn(world))(2);
  await until("its page", async () => (await world.state("archive")).last_seq === 1);
  const storedAt = Date.parse((await world.state("archive")).last_ts);
  await until("a later time", () => Date.now() > storedAt + 1);
  const rows = memory();
  const running = await world.serve([subscriber("ear", rows).onEnded(permit, { from: "now", run() {} })]);
  const scope = { source: "ear", namespace: world.bus.subjects.namespace, kind: "position" };
  await until("its position", async () => (await rows.events.witness.findNotes(scope, ["ended.permit"])).length);

  const manager = await world.bus.nats.jetstreamManager();
  await manager.streams.update(world.stream("archive"), { max_age: 2e8, duplicate_window: 1e8 });
  await until("the page to expire", async () => (await world.state("archive")).messages === 0);
  // It looks at its position once more as it stops.
  await running.stop();
  expect(running.counted("deadLetters")).toBe(0);
});

test("a subscriber hears once of the end of any saga, and of each time that one gets stuck", async () => {
  const world = await worldOn(broker);
  const [ended, stuck, picked] = [[], [], []];
  const watcher = subscriber("watcher", memory())
    .onEnded("*", { run: ({ answer }) => ended.push(`${answer.saga}/${answer.id}`) })
    .onStuck("*", {
      run: ({ letter }) => stuck.push(`${letter.saga}/${letter.id} ${letter.step} ${letter.reasonCode}`),
    })
    .onStuck(permit, { run: ({ letter }) => picked.push(letter.id) });
  const broken = saga("broken", { version: 1, input: z.object({}) })
    .compensable("file", desk.file, () => 2)
    .returns(() => JSON.parse("{"));
  const run = await engineIn(world, { sagas: [permit, other, broken] });
  await Promise.all([run(0), run(1, other), run(2, broken)]);
  // It was away when all that happened.
  const running = await world.serve([watcher]);
  await running.handled(3);
  const { subject, data } = await fetchFromLeader(world.bus, world.stream("archive"), {
    last_by_subj: `${world.bus.subjects.namespace}.archive.stuck`,
  });
  await store(world.bus, subject, data);
  await createClient(world.bus).retry(broken, 2);
  await running.handled(5);
  expect(ended.sort()).toEqual(["other/1", "permit/0"]);
  expect([stuck, picked]).toEqual([["broken/2 returns threw", "broken/2 returns threw"], []]);
});
