import { beforeAll, expect, test } from "vitest";
import { Driver } from "../../../src/cli/load/driver.js";
import { SkaldError } from "../../../src/core/errors.js";
import { decode } from "../../../src/transport/codec.js";
import { connect } from "../../../src/transport/connect.js";
import { answer, refuse } from "../../../src/transport/wire.js";
import { type Broker, cleanUp, startBroker } from "../../support/index.js";

let broker: Broker;
beforeAll(async () => {
  broker = await startBroker();
});

/** Sends one saga to a stand-in for a faulty engine, which gives these replies in turn and repeats the last. */
async function sendAgainst(replies, timeoutMs = 60_000) {
  const bus = await connect({ server: broker.url });
  cleanUp(() => bus.close());
  const verbs = [];
  const ids = new Set();
  bus.subscribe("skald.*.booking", (request) => {
    const reply = replies[Math.min(verbs.length, replies.length - 1)];
    verbs.push(request.subject.split(".")[1]);
    ids.add(decode(request.data).id);
    if (typeof reply === "string") refuse(bus, request, new SkaldError(reply, "no"));
    else answer(bus, request, reply);
  });
  const driver = new Driver(bus, "booking", [{ value: {}, place: "line 1" }], timeoutMs);
  const result = await driver.send(0);
  expect([...ids]).toEqual([`${driver.idPrefix}0`]);
  return { ...result, ...driver.tally, verbs };
}

const running = { status: "running", step: "seat" };

test("an accepted saga that the engine no longer knows is lost, and is not started again", async () => {
  expect(await sendAgainst([running, "unavailable", "notFound"])).toMatchObject({
    kind: "unaccounted: lost",
    finished: false,
    accepted: 1,
    unaccounted: 1,
    verbs: ["start", "get", "get"],
  });
});

test("a start is sent again under the same id through refusals, which are counted", async () => {
  expect(await sendAgainst(["busy", "unavailable", "busy", running, { status: "completed" }])).toMatchObject({
    kind: "completed",
    finished: true,
    accepted: 1,
    unaccounted: 0,
    errors: { busy: 2, unavailable: 1 },
  });
});

test.each([
  ["busy", { kind: "refused: busy", unaccounted: 0 }],
  ["unavailable", { kind: "unaccounted: start not confirmed", unaccounted: 1 }],
])("a start that only ever meets %s", async (code, result) => {
  expect(await sendAgainst([code], 200)).toMatchObject({ ...result, accepted: 0, finished: false });
});

test("a stuck saga is accounted for, but has not ended", async () => {
  expect(await sendAgainst([{ status: "stuck", step: "seats[a1].book" }])).toMatchObject({
    kind: "stuck at seats.book",
    finished: false,
    stuck: 1,
    unaccounted: 0,
  });
});
