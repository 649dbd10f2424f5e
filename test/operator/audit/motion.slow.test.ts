import { expect, test } from "vitest";
import { audit } from "../../../src/index.js";
import { startBroker, until } from "../../support/index.js";
import { openShop, order, serveShop } from "./bank.js";

test("sagas in motion are no finding, over more rows than one page", async () => {
  const { bus, buy, client } = await serveShop(openShop(), (await startBroker()).url);
  let going = true;
  let count = 0;
  const load = Array.from({ length: 16 }, async () => {
    while (going && count < 20_000) {
      const number = count++;
      await buy(`s${number}`, { declined: number % 3 === 0, waits: number % 5 === 0 });
      if (number % 10 === 0) await client.cancel(order, `s${number}`);
    }
  });
  await until("a few hundred sagas", () => count > 600);
  const during = [await audit(bus), await audit(bus)];
  going = false;
  await Promise.all(load);
  for (const report of during) expect(report).toMatchObject({ clean: true, findings: [], checked: ["bank", "stock"] });
  expect(await audit(bus)).toMatchObject({ clean: true, sagas: count, rows: count + Math.floor((count * 4) / 5) });
});
