import { once } from "node:events";
import { describe, expect, test } from "vitest";
import { memory, startParticipants } from "../../src/index.js";
import { decode, encode } from "../../src/transport/codec.js";
import { cleanUp, startBroker, until } from "../support/index.js";
import { busOn, capturedLogger, done, message, shopOn, undone } from "./fixtures.js";

async function serve(handler, options = {}) {
  const broker = await startBroker();
  const { lines, logger } = capturedLogger();
  const [bus, engine] = [await busOn(broker, { logger }), await busOn(broker)];
  const running = await startParticipants(bus, [shopOn({ store: memory(), write() {} }, handler)], options);
  cleanUp(() => running.stop());
  const send = async (...parts) =>
    decode((await engine.request("skald.cmd.shop.take", encode(message(...parts)), 60_000)).data);
  return { lines, send };
}

describe.each([
  ["a SQL handler", {}],
  ["an outside handler", { outside: true, keyLifetime: "1h" }],
])("%s", (_, kind) => {
  test("knows its attempt, logs under its saga, and can ask for a later one", async () => {
    const hook = ({ attempt, logger, retryAfter }) => {
      logger.info("calling");
      return attempt === 1 ? retryAfter("3s", "the provider said 429") : done.output;
    };
    const { send, lines } = await serve({ ...kind, run: hook, undo: hook });
    const later = { outcome: "retry", code: "retryAfter", message: "the provider said 429", afterMs: 3000 };
    for (const [op, verdict] of Object.entries({ run: done, undo: undone })) {
      expect([await send(op, "k", { attempt: 1 }), await send(op, "k", { attempt: 2 })]).toEqual([later, verdict]);
    }
    const place = { participant: "shop", saga: "order", id: "id-k", step: "stock" };
    expect(lines.filter(({ msg }) => msg === "calling")).toMatchObject(
      [1, 2, 1, 2].map((attempt) => ({ ...place, attempt })),
    );
  });

  test("is aborted when its time is up, and a listener that throws is only logged", async () => {
    const run = async ({ signal }) => {
      signal.addEventListener("abort", () => JSON.parse("{"));
      await once(signal, "abort");
      reasons.push(signal.reason.message);
      signal.throwIfAborted();
    };
    const reasons = [];
    const { send, lines } = await serve({ ...kind, run }, { handlerTimeout: 50 });
    expect((await send("run")).outcome).toBe("retry");
    await until("the listener's error", () => lines.some(({ msg }) => msg.includes("left running")));
    expect(reasons).toEqual(["the handler has not finished after 50 ms"]);
  });

  test("is aborted when the saga gives its run up", async () => {
    let running = false;
    const run = async ({ signal }) => {
      running = true;
      await once(signal, "abort");
      signal.throwIfAborted();
    };
    const { send } = await serve({ ...kind, run, reconcile: kind.outside && (({ fenced }) => fenced()) });
    const first = send("run");
    await until("the run", () => running);
    expect(await send("undo")).toEqual(undone);
    expect((await first).message).toContain("the saga has given up this run, and sent its undo");
  });
});
