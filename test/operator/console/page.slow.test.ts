import { beforeAll, expect, test } from "vitest";
import { storeEventLetter } from "../../../src/choreography/streams/letters.js";
import { ensureEventStreams } from "../../../src/choreography/streams/streams.js";
import { startConsole } from "../../../src/operator/console/server.js";
import { readJournal } from "../../../src/operator/journal.js";
import { cleanUp, until } from "../../support/index.js";
import { ids, openMarket, orderWith } from "../market.js";
import { describeBrowser, launchBrowser, openPage } from "./browser.js";

describeBrowser("the console's page", () => {
  let browser: Awaited<ReturnType<typeof launchBrowser>>;
  beforeAll(async () => {
    browser = await launchBrowser();
  });

  async function open(world, hash = "", options = {}) {
    const { url, stop } = await startConsole(world.bus);
    cleanUp(stop);
    const page = await openPage(browser, url + hash, options);
    const press = (name, within = page) => within.getByRole("button", { name, exact: true }).click();
    return { page, press, sees: (text) => page.getByText(text).first().waitFor() };
  }

  test("1,000 sagas stuck on a dead carrier are found, explained and resumed", async () => {
    const world = await openMarket({ sagas: [orderWith("5s")] });
    await world.run("order", ids(1000));
    const { page, press, sees } = await open(world);
    await sees("1,000 order sagas stuck at shipment");
    await sees("50 of 1,000 shown");
    await page.locator("tbody tr").first().click();
    await sees("start the carrier participant, then retry");
    expect(await page.locator("[aria-current=step]").getAttribute("data-step")).toBe("shipment");
    expect(await page.locator(".no-return + li [data-step]").getAttribute("data-step")).toBe("payment");

    await world.serve("carrier");
    await press("Retry all…");
    await page.getByLabel("Reason").fill("the carrier is back");
    await press("Retry 1,000 sagas");
    await sees("1,000 of 1,000 sagas retried.");
    await sees("No live saga matches.");
    await sees(/^healthy$/);
    await sees("(console): the carrier is back");
    await page.locator("rect.good:not([height='0'])").first().waitFor({ state: "attached" });
    await page.locator("circle").first().waitFor({ state: "attached" });
  });

  test("a dead letter is resolved, after a mistake that loses nothing, and closes", async () => {
    const world = await openMarket();
    await world.run("order", ["a"]);
    const { page, press, sees } = await open(world, "#view=letters");
    await press("Resolve…");
    await page.getByLabel("Verdict").selectOption("done");
    await page.getByLabel("Reason").fill("booked by phone");
    await page.getByLabel("Output").fill("{n: 7}");
    await press("Resolve order/a");
    await sees("The output is not valid JSON");
    await page.getByLabel("Output").fill('{\n  "n": 7\n}');
    await press("Resolve order/a");
    await page.locator("td .badge", { hasText: "closed" }).waitFor();
    const { events } = await readJournal(world.bus, "order", "a");
    expect(events).toContainEqual(expect.objectContaining({ action: "resolve", reason: "booked by phone" }));
    expect(events).toContainEqual(expect.objectContaining({ type: "stepDone", step: "shipment", output: { n: 7 } }));

    await page.getByRole("link", { name: "Actors" }).click();
    for (const name of ["partition-7", "participant-depot"]) await sees(name);
  });

  test("the page of dead letters does not pass over those of events", async () => {
    const world = await openMarket({ serve: [] });
    await ensureEventStreams(world.bus, { maxEventBytes: 2 ** 20 });
    const letter = { participant: "ear", topic: "Rang", cause: "failed", message: "deaf", attempts: 1, at: Date.now() };
    await storeEventLetter(world.bus, { ...letter, letterId: "a" });
    const { sees } = await open(world, "#view=letters");
    await sees("Not listed here: 1 dead letter of events");
  });

  test("every kind of step is drawn, markup stays text, and typing survives updates", async () => {
    const markup = `<img src=x onerror="throw new Error('ran')">&#/`;
    const world = await openMarket();
    await world.client.start("market", { id: markup, ref: markup, input: { sellers: [markup, "b"] } });
    await world.reach("market", markup, "approval");
    const { page, sees } = await open(world, "", { colorScheme: "dark" });
    await page.getByLabel("Open by id").fill(markup);
    await page.keyboard.press("Enter");
    await page.locator("[data-step=approval][data-state=waiting]").waitFor();
    await page.getByLabel("Step", { exact: true }).fill("sellers.po");

    await world.client.signal("market", markup, { name: "approval", signalId: markup, data: { markup } });
    await until("both items", async () => (await page.locator(".step[data-state=stuck]").count()) === 2);
    const states = await page.locator(".step").evaluateAll((steps) => steps.map(({ dataset }) => dataset.state));
    expect(states.join(" ")).toBe("unused accepted skipped done done done done done done stuck done stuck");
    expect(await page.locator("aside h2").textContent()).toBe(`market/${markup}`);
    expect(await page.locator("main img").count()).toBe(0);
    expect(await page.evaluate(() => getComputedStyle(document.documentElement).backgroundColor)).toBe(
      "rgb(14, 17, 23)",
    );

    await page.keyboard.type("st\n");
    await until("the filter", () => page.url().includes("step=sellers.post"));
    await sees("1 of 1 shown");
    await page.getByLabel("Status").selectOption("completed");
    await sees("No saga matches.");
  });

  test("it says when no engine answers, and when what it shows is out of date", async () => {
    const world = await openMarket();
    await world.run("order", ["a"]);
    await world.engine.stop();
    const { sees } = await open(world, "#of=order&id=a");
    await sees("No engine answers for 8 partitions");
    await sees("start an engine");
    await world.broker.kill();
    await sees("What is shown is out of date.");
  });
});
