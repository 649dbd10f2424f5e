import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { judge, listDemos } from "../../src/bookstore/demos/play.js";
import { twoDuneSold } from "../../src/bookstore/demos/stage.js";
import { openBookstore } from "../../src/bookstore/index.js";
import { line, orderAt } from "../bookstore/orders.js";
import { cleanUp, projectRoot, skald } from "../support/index.js";

const declined = ["Cancelled (PaymentFailed)", "Dune 3, Middlemarch 5", " 0.00 EUR", /took \d+ messages/];
const shown = {
  naive: ["Dune 1, Middlemarch 5", "60.00 EUR", "order-1 Paid", /shipments +none/],
  "carrier-outage": [/retrying +shipment/, /shipments +track-1/],
  declined,
  "declined-choreography": declined,
  "semantic-lock": ["order.payment-pending"],
  timeout: ["Dead letter: stock timedOut"],
  crash: ["SIGKILL", /provider +charge\n/],
  "charge-first": [/undone +shipment.*\n.*undone +stock.*\n.*undone +payment/],
  "leak-choreography": ["payments is still waiting"],
};

test.each(listDemos(false))("%s ends as it should, away from the user's own servers", async (name) => {
  const env = { NATS_URL: "not a server", BOOKSTORE_POSTGRES_URL: "not a database" };
  const { code, stdout, stderr } = await skald(["demo", name], { env }).finished();
  expect([code, stderr], stdout).toEqual([0, ""]);
  for (const text of shown[name] ?? ["In the services' own records"]) expect(stdout).toMatch(text);
});

test("--list names them one a line, the manual has them all, and another name is refused", async () => {
  const names = (await skald(["demo", "--list"]).finished()).stdout.trimEnd().split("\n");
  expect(names).toEqual(expect.arrayContaining([...Object.keys(shown), "out-of-stock", "release-before-reserve"]));
  const manual = readFileSync(`${projectRoot}docs/bookstore.md`, "utf8");
  expect(names.filter((name) => !manual.includes(`\`${name}\``))).toEqual([]);
  expect(await skald(["demo", "constructor"]).finished()).toMatchObject({ code: 3, stdout: "" });
});

test("a wrong ending is found", async () => {
  const shop = await openBookstore({ inMemory: true });
  cleanUp(shop.close);
  await orderAt(shop, "order-1", [line("Dune", 2)]).play();
  expect(judge({ ending: twoDuneSold }, await shop.state())).toEqual([]);
  expect(judge({ ending: twoDuneSold, broken: true }, await shop.state())).toHaveLength(1);
  await shop.provider.charge("again", "order-1", 60_00);
  expect(judge({ ending: twoDuneSold }, await shop.state())).toEqual([
    "captured should be 60.00 EUR",
    "provider should be charge",
    "the records should agree with each other",
  ]);
});
