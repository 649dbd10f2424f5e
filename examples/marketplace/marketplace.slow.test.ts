import { describe, expect, test } from "vitest";
import { devExample, stageExample } from "../../test/support/example.js";
import { until } from "../../test/support/index.js";
import open from "./app.js";
import { call } from "./http.js";
import { order } from "./saga.js";

const pottery = { seller: "pottery", items: ["mug", "vase"] };
const print = { seller: "print", items: ["map"] };
const wool = { seller: "wool", items: ["scarf"] };
const untouched = { units: [9, 9, 9, 0], pickups: 0, takings: [] };

async function stage() {
  const world = await stageExample("marketplace", open);
  const { client, rows } = world;
  const { provider, providerUrl } = world.app;
  const intentOf = (secret) => provider.intents.find(({ clientSecret }) => clientSecret === secret);
  return {
    ...world,
    provider,
    intentOf,
    /** What a shop's checkout does: it hands the secret to the browser, which waits to be challenged. */
    async checkOut(id) {
      const answer = await client.run(order, {
        id,
        input: { card: "3ds", sellers: [pottery, print] },
        until: "intent",
      });
      const { clientSecret } = answer.exposed.intent;
      expect(answer.exposed).toEqual({ intent: { clientSecret } });
      await until("the challenge", () => intentOf(clientSecret).status === "challenged");
      return clientSecret;
    },
    challenge: (secret, code = "0000") => call(`${providerUrl}/challenge/${secret}`, { code }),
    books: () => ({
      units: rows("sellers", "SELECT units FROM stock ORDER BY seller, item").flat(),
      pickups: rows("sellers", "SELECT * FROM pickups").length,
      takings: rows("payments", "SELECT order_id FROM takings").flat(),
    }),
  };
}

describe("marketplace", () => {
  test("3-D Secure ends by webhook, and sellers are paid 30 days later, with a kill at each stage", async () => {
    const { client, crash, crashAt, checkOut, challenge, reach, books, rows } = await stage();
    crashAt("run sellers[pottery].part.items[1].stock", "run intent", "run payouts[print].transfer");
    const secret = await checkOut("o-1");
    await crash();
    expect((await client.get(order, "o-1")).exposed).toEqual({ intent: { clientSecret: secret } });
    await challenge(secret);
    await reach(order, "o-1", "returnWindow");
    await crash({ downFor: "29d" });
    expect(await client.outcome(order, "o-1", { wait: 100 })).toMatchObject({ step: "returnWindow" });
    await crash({ downFor: "1d" });
    expect(await client.outcome(order, "o-1")).toMatchObject({ status: "completed", output: { cents: 7700 } });
    expect(books()).toEqual({ units: [8, 8, 8, 0], pickups: 2, takings: ["o-1"] });
    expect(rows("sellers", "SELECT * FROM payouts ORDER BY seller")).toEqual([
      ["pottery", 5200],
      ["print", 2500],
    ]);
  });

  test("a webhook that comes while no engine runs is not lost", async () => {
    const { crash, checkOut, challenge, reach, books } = await stage();
    const secret = await checkOut("o-1");
    const meanwhile = async () => {
      await challenge(secret);
      await until("the webhook", () => books().takings.length > 0);
    };
    await crash({ meanwhile });
    await reach(order, "o-1", "returnWindow");
    expect(books().takings).toEqual(["o-1"]);
  });

  test("a failed challenge undoes every child saga, each in reverse, across a kill", async () => {
    const { client, crashAt, checkOut, challenge, books, sent } = await stage();
    crashAt("undo sellers[print].part.pickup");
    await challenge(await checkOut("o-1"), "1234");
    expect((await client.outcome(order, "o-1")).failure).toMatchObject({ step: "payment", code: "declined" });
    expect(books()).toEqual(untouched);
    expect(sent.filter((command) => /^undo (intent|sellers.print)/.test(command))).toEqual([
      "undo intent",
      "undo sellers[print].part.pickup",
      "undo sellers[print].part.items[0].stock",
    ]);
  });

  test("one seller out of stock undoes the others, and the provider hears nothing", async () => {
    const { client, books, provider } = await stage();
    const { failure } = await client.run(order, { id: 1, input: { card: "good", sellers: [pottery, wool, print] } });
    expect(failure).toMatchObject({ step: "sellers[wool].part.items[0].stock", code: "outOfStock" });
    expect([books(), provider.intents]).toEqual([untouched, []]);
  });

  test("a pending payment that times out is cancelled at the provider, unless it won the race", async () => {
    const { client, crash, checkOut, challenge, reach, books, provider, intentOf } = await stage();
    const [lost, won] = [await checkOut("lost"), await checkOut("won")];
    provider.webhookUrl = undefined;
    await challenge(won);
    provider.forgetKeys();
    await crash({ downFor: "31m" });

    expect((await client.outcome(order, "lost")).failure).toEqual({ step: "payment", code: "timedOut" });
    await expect(challenge(lost)).rejects.toThrow("the intent is cancelled");
    await reach(order, "won", "returnWindow");
    const { history } = await client.get(order, "won", { history: true });
    expect(history.map(({ type }) => type)).toContain("settleStarted");
    expect(intentOf(won).status).toBe("paid");
    expect(books()).toEqual({ units: [8, 8, 8, 0], pickups: 2, takings: ["won"] });
  });

  test("a cancel during the challenge settles the payment first, across a kill", async () => {
    const { client, crashAt, checkOut, intentOf, books } = await stage();
    const secret = await checkOut("o-1");
    crashAt("settle payment");
    await client.cancel(order, "o-1");
    expect((await client.outcome(order, "o-1")).failure).toEqual({ step: "payment", code: "cancelled" });
    expect([intentOf(secret).status, books()]).toEqual(["cancelled", untouched]);
  });

  test.each(["keeps the keys", "forgets the keys"])(
    "work that is done but answered 500 is not redone when the provider %s",
    async (habit) => {
      const { client, reach, books, provider } = await stage();
      const failed = [];
      provider.trouble = (path, moment) => {
        if (moment === "before") return;
        failed.push(path.split("/")[1]);
        if (habit === "forgets the keys") provider.forgetKeys();
        throw new Error("internal error");
      };
      await client.start(order, { id: "o-1", input: { card: "good", sellers: [print] } });
      await reach(order, "o-1", "returnWindow");
      expect(failed).toEqual(["create", "confirm"]);
      expect([provider.intents.map(({ status }) => status), books().takings]).toEqual([["paid"], ["o-1"]]);
    },
  );

  test("an error that the provider replays is never taken for a decline, and ends in a settle", async () => {
    const { client, books, provider } = await stage();
    provider.trouble = (path) => {
      if (!path.startsWith("/confirm")) return;
      provider.trouble = undefined;
      throw new Error("internal error");
    };
    const handle = await client.start(order, { id: "o-1", input: { card: "good", sellers: [print] } });
    await until("two replays", () => provider.replays >= 2);
    expect(await client.cancel(order, "o-1")).toMatchObject({ status: "running", step: "payment" });
    expect((await handle.outcome()).failure.code).toBe("cancelled");
    expect([provider.intents.map(({ status }) => status), books()]).toEqual([["cancelled"], untouched]);
  });

  test("it runs under skald dev", async () => {
    const { run } = await devExample("marketplace");
    const input = JSON.stringify({ card: "declined", sellers: [print] });
    expect((await run("start", "order", "--wait", "--input", input)).failure.code).toBe("declined");
  });
});
