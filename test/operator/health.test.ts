import { afterEach, expect, test, vi } from "vitest";
import { readLags } from "../../src/choreography/streams/subscriber-lag.js";
import { memory, startParticipants, subscriber } from "../../src/index.js";
import { checkHealth } from "../../src/operator/health.js";
import { envelope, Rang, worldOn } from "../choreography/fixtures.js";
import { cleanUp, startBroker, until } from "../support/index.js";
import { openMarket } from "./market.js";

afterEach(() => vi.restoreAllMocks());

async function problemsAnHourOn(bus) {
  const later = vi.spyOn(Date, "now").mockReturnValue(Date.now() + 3_600_000);
  return (await checkHealth(bus).finally(() => later.mockRestore())).problems;
}

test("a choreography needs no engine to be healthy, and is not while a subscriber is away or has given up", async () => {
  const { bus, serve, send, letters } = await worldOn(await startBroker());
  await expect(checkHealth(bus)).rejects.toThrow("no engine has ever run");
  const store = memory();
  const ear = () => subscriber("ear", store).on(Rang, { run() {} });
  const first = await serve([ear()]);
  await send(envelope(1));
  await first.handled(1);
  await until("the acknowledgement", async () => (await readLags(bus)).length === 0);
  expect(await problemsAnHourOn(bus)).toEqual([]);
  await until("its answer", async () => (await checkHealth(bus)).participants[0]?.name === "ear");

  await first.stop();
  await send(envelope(2));
  await until("the lag", async () => (await readLags(bus)).length > 0);
  expect((await checkHealth(bus)).problems).toEqual([]);
  expect(await problemsAnHourOn(bus)).toEqual([expect.stringMatching(/^ear is 1h.* behind on Rang$/)]);

  await (await serve([ear()])).handled(1);
  await send(envelope(3, { data: {} }));
  await letters(1);
  await until("the acknowledgements", async () => (await readLags(bus)).length === 0);
  expect(await problemsAnHourOn(bus)).toEqual(["1 dead letter of events: see skald dead-letters"]);
});

test("a subscriber to ended sagas needs an engine, and shows as behind before the archive expires", async () => {
  const lone = await worldOn(await startBroker());
  const heard = [];
  const mail = () => subscriber("mail", memory()).onEnded("order", { run: ({ answer }) => heard.push(answer.id) });
  await lone.serve([mail()]);
  const problems = await until("its flow", async () => (await checkHealth(lone.bus)).problems);
  expect(problems).toEqual(["no engine answers"]);

  const world = await openMarket();
  const running = await startParticipants(world.bus, [mail()]);
  cleanUp(running.stop);
  await world.run("order", ["heard"], { decline: true });
  await until("the first end", () => heard.length === 1);
  await running.stop();
  await world.run("order", ["unheard"], { decline: true });
  await until("the lag", async () => (await readLags(world.bus)).length > 0);
  expect(await readLags(world.bus)).toMatchObject([{ participant: "mail", name: "the ends of order" }]);
});

test("an event that keeps failing shows long before it is a dead letter", async () => {
  const { bus, serve, send, state } = await worldOn(await startBroker());
  await serve([subscriber("ear", memory()).on(Rang, { run: () => Promise.reject(new Error("deaf")) })]);
  await send(envelope(1));
  await until("its retry", async () => (await state("eventretries")).messages && (await readLags(bus)).length === 0);
  expect((await checkHealth(bus)).problems).toEqual([]);
  expect(await problemsAnHourOn(bus)).toEqual([expect.stringMatching(/^1 event being retried, the oldest for 1h/)]);
});
