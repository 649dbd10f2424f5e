import { setTimeout as sleep } from "node:timers/promises";
import { connect, createClient, implement, memory, startParticipants } from "skald-sagas";
import { expect, test } from "vitest";
import { cleanUp, skald, startBroker, startCluster, until } from "../../support/index.js";
import { ids } from "../world.js";
import { keyed, narrow, provider } from "./sagas.js";

async function busOn(server) {
  const bus = await connect({ server, wait: true });
  cleanUp(() => bus.close());
  return bus;
}

test.each([
  ["one server", startBroker],
  ["a cluster", startCluster],
])(
  "on %s, two engines under kill -9 keep the rate, the concurrency and each key's order",
  async (_, start) => {
    const { url: server } = await start();
    const calls = [];
    const logged = (command, tookMs) => ({
      outside: true,
      keyLifetime: "1h",
      async run({ id, input }) {
        const call = { command, id, customer: input.customer, from: performance.now(), to: Infinity };
        calls.push(call);
        await sleep(tookMs);
        call.to = performance.now();
        return {};
      },
    });
    const store = memory();
    for (const _replica of [1, 2]) {
      const handlers = {
        rated: logged("rated", 20),
        narrow: logged("narrow", 300),
        free: { ...logged("free", 30), undo() {} },
      };
      const running = await startParticipants(await busOn(server), [implement(provider, store, handlers)]);
      cleanUp(() => running.stop());
    }
    const launch = async () => {
      const child = skald(["serve", `${import.meta.dirname}/sagas.ts`, "--server", server]);
      await child.printed('"serving"');
      return { child };
    };
    const engines = [await launch(), await launch()];
    const client = createClient(await busOn(server), { retryFor: "60s" });
    const customers = ids(6, "c");
    const idsOf = (customer) => ids(10, `${customer}-`);
    const starting = Promise.all([
      ...ids(40).map((id) => client.start(narrow, { id, input: {} })),
      ...customers.map(async (customer) => {
        for (const id of idsOf(customer)) await client.start(keyed, { id, input: { customer } });
      }),
    ]);
    const of = (command) => calls.filter((call) => call.command === command);
    for (const count of [1, 15, 30]) {
      await until(`${count} rated calls`, () => of("rated").length >= count);
      await engines.shift().child.kill();
      engines.push(await launch());
    }
    await starting;
    for (const id of customers.flatMap(idsOf)) expect((await client.outcome(keyed, id)).status).toBe("completed");
    for (const id of ids(40)) expect((await client.outcome(narrow, id)).status).toBe("completed");

    const rated = of("rated");
    expect(rated.length).toBeGreaterThanOrEqual(60);
    expect(Math.min(...rated.slice(5).map(({ from }, index) => from - rated[index].from))).toBeGreaterThanOrEqual(1000);
    const atWork = ({ from: at }) => of("narrow").filter(({ from, to }) => from <= at && at < to).length;
    expect(Math.max(...of("narrow").map(atWork))).toBe(2);
    for (const customer of customers) {
      const own = calls.filter((call) => call.customer === customer);
      const changes = own.filter((call, index) => call.id !== own[index - 1]?.id);
      expect(changes.map(({ id }) => id)).toEqual(idsOf(customer));
      for (const [index, call] of own.entries()) {
        if (index > 0 && call.id !== own[index - 1].id) expect(call.from).toBeGreaterThan(own[index - 1].to);
      }
    }
  },
  240_000,
);
