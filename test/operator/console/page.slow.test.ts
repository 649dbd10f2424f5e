import { saga } from "skald-sagas";
import { expect, test } from "vitest";
import { z } from "zod";
import { basket } from "../../actors/sagas.js";
import { down, Stand } from "../../actors/world.js";
import { until } from "../../support/index.js";
import { ids, openMarket, orderWith } from "../market.js";
import { describeBrowser } from "./browser.js";

describeBrowser("finding and reading sagas", ({ market, open }) => {
  test("1,000 sagas stuck on a dead carrier are found, explained and resumed", async () => {
    const world = await market({ sagas: [orderWith("5s")] });
    await world.run("order", ids(1000));
    const { page, press, sees } = await open(world);
    await sees("1,000 order sagas stuck at shipment");
    await sees("50 of 1,000 shown");
    await page.locator("tbody tr").first().click();
    await sees("start the carrier participant, then: retry");
    expect(await page.locator("[aria-current=step]").getAttribute("data-step")).toBe("shipment");
    expect(await page.locator(".no-return + li [data-step]").getAttribute("data-step")).toBe("payment");

    await world.serve("carrier");
    await press("Retry all…");
    await page.getByLabel("Reason").fill("the carrier is back");
    await press("Retry 1,000 sagas");
    await sees("1,000 of 1,000 sagas: retried.");
    await sees("No saga is live. These ended last.");
    await sees(/^healthy$/);
    await sees("(console): the carrier is back");
    await page.locator("rect.good:not([height='0'])").first().waitFor({ state: "attached" });
    await page.locator("circle").first().waitFor({ state: "attached" });
  });

  test("every kind of step is drawn, markup stays text, and typing survives updates", async () => {
    const markup = `<img src=x onerror="throw new Error('ran')">&#/`;
    const world = await market();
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
    const { page, sees, buttons } = await open(world, "#of=order&id=a");
    await sees("No engine answers for 8 partitions");
    await sees("start an engine");
    await sees("1 order saga stuck");
    expect(await buttons(page)).toEqual([]);
    await world.broker.kill();
    await sees("What is shown is out of date.");
  });

  test("a page that has been mended away gives way to the last one that is left", async () => {
    const world = await market();
    await world.run("order", ids(55));
    const letters = await open(world, "#view=letters&open=open&page=1");
    const sagas = await open(world);
    await sagas.page.getByRole("link", { name: "Next page" }).click();
    await sagas.page.mouse.move(0, 0);
    await letters.sees("5 of 55 shown");
    await sagas.sees("5 of 55 shown");
    for (const id of await sagas.page.locator("tbody a").allTextContents()) {
      await world.client.resolve("order", id, { verdict: "done", output: {} });
    }
    await letters.sees("50 of 50 shown");
    await sagas.sees("50 of 50 shown");
  });

  test("a counter opens the sagas that it has counted, and an id is found however it is typed", async () => {
    const world = await market({ serve: [], warnAfter: "1ms" });
    await world.client.start("order", { id: "order-77", input: {}, ref: "R-1" });
    await world.client.start("market", { id: "both", input: {} });
    await world.client.start("order", { id: "both", input: {} });
    const { page, sees, dialog, panel } = await open(world);
    await page.getByRole("link", { name: "3 stalled" }).click();
    await sees("3 of 3 shown");
    await page.getByRole("link", { name: "0 running" }).click();
    await sees("No saga matches.");

    const enter = async (typed) => {
      await page.getByLabel("Open by id").fill(typed);
      await page.keyboard.press("Enter");
    };
    await enter("both");
    await dialog.getByRole("link", { name: "market/both" }).click();
    await sees("market/both", panel);
    await page.getByLabel("Saga", { exact: true }).selectOption("twin");
    for (const typed of ["order-77", "order-77 ", "order/order-77"]) {
      await page.keyboard.press("Escape");
      await panel.waitFor({ state: "detached" });
      await enter(typed);
      await sees("order/order-77", panel);
    }
    await enter("nobody");
    await sees("No saga has that id or ref.");
    await enter("R-1");
    await sees("1 of 1 shown");
    expect((await world.cli("show", "order/order-77")).stdout).toContain("order/order-77 (v1)");
  });

  test("rows stay under the pointer and the keyboard, and the panel takes and returns the focus", async () => {
    const world = await market();
    for (const id of ["a", "b", "c", "d"]) await world.run("order", [id]);
    await world.run("twin", ["t"]);
    const { page, panel, dialog, sees, refreshed } = await open(world);
    const link = (name) => page.getByRole("link", { name, exact: true });
    const focused = () => page.evaluate(() => document.activeElement.textContent);
    const mend = (saga, id, step) => world.client.resolve(saga, id, { verdict: "done", output: {}, step });
    await sees("1 twin saga stuck");
    await link("c").hover();
    const place = await link("c").boundingBox();
    await mend("order", "a");
    for (const step of ["left", "right"]) await mend("twin", "t", step);
    await sees("3 of 3 shown");
    await sees("3 order sagas stuck");
    expect(await link("c").boundingBox()).toEqual(place);
    await page.mouse.move(0, 0);
    await link("a").waitFor({ state: "detached" });

    await link("c").focus();
    await page.keyboard.press("Tab");
    await mend("order", "b");
    await sees("2 of 2 shown");
    expect(await focused()).toBe("d");
    await page.keyboard.press("Enter");
    await sees("could not be finished", panel);
    await refreshed("saga");
    expect(await focused()).toBe("order/d");
    await panel.getByRole("button", { name: "Retry…" }).dblclick();
    await sees("The same command is sent again", dialog);
    expect(await dialog.count()).toBe(1);
    await page.keyboard.press("Escape");
    await dialog.waitFor({ state: "detached" });
    expect(await focused()).toBe("Retry…");
    await page.keyboard.press("Escape");
    await until("the focus to return", async () => (await focused()) === "d");
    expect(await panel.count()).toBe(0);

    await page.keyboard.press("Enter");
    await panel.getByRole("button", { name: "Retry…" }).click();
    await dialog.evaluate((element) => {
      element.close();
      dispatchEvent(new KeyboardEvent("keydown", { key: "Escape" }));
    });
    await panel.waitFor({ state: "detached" });
  });

  test("a long payload, a ref beside a long id, the time and the awaited signal can all be read", async () => {
    const world = await market();
    const id = "0b0e5f0c-6f0a-4b5e-9c57-3f1d2a7c9e41";
    await world.client.start("market", { id, ref: "INV-2041", input: { note: "x".repeat(3000), last: "the end" } });
    await world.reach("market", id, "approval");
    const { page, panel, sees } = await open(world, `#of=market&id=${id}`, { timezoneId: "UTC", locale: "en-GB" });
    await sees("signal approval", panel);
    const [ref, cell] = [page.locator(".ref"), page.locator("td", { hasText: "INV-2041" })];
    const right = async (locator) => locator.boundingBox().then(({ x, width }) => x + width);
    expect(await right(ref)).toBeLessThanOrEqual(await right(cell));
    const { startedAt } = await world.client.get("market", id);
    await sees(new Date(startedAt).toISOString().slice(11, 19), panel.locator(".timeline"));
    await panel.locator(".timeline summary").first().click();
    expect(await panel.locator("pre").textContent()).toMatch(/^\{\n {2}"note": "x{3000}",\n {2}"last": "the end"\n\}$/);
  });

  test("the one item of an each that keeps failing comes before those that are merely busy", async () => {
    const world = await openMarket({ sagas: [basket], serve: [] });
    new Stand(world.bus).script = ({ step }) => (step.includes("[o-0011]") ? down : { outcome: "pending" });
    await world.client.start(basket, { id: "p", input: ids(12) });
    const { page } = await open(world, "#of=basket&id=p");
    await page.locator("[data-step='items[o-0011].hold'][data-state=retrying]").waitFor();
    expect((await world.cli("show", "basket", "p")).stdout).toMatch(/retrying +\[o-0011\]/);
  });

  test("sensitive fields are shown on request, also in a long payload, and for that saga alone", async () => {
    const secret = saga("secret", { version: 1, input: z.any(), sensitive: ["card"] })
      .sleep("nap", () => "1d")
      .returns();
    const world = await market({ sagas: [secret], serve: [] });
    await world.client.start(secret, { id: "a", input: { note: "x".repeat(3000), card: "4242-a" } });
    await world.client.start(secret, { id: "b", input: { card: "4242-b" } });
    const { page, panel, press, sees } = await open(world, "#of=secret&id=a");
    await panel.locator(".timeline summary").first().click();
    await sees('"card": "***"', panel);
    await press("Show sensitive fields");
    await sees('"card": "4242-a"', panel);
    await page.getByRole("link", { name: "b", exact: true }).click();
    await sees('{"card":"***"}', panel);
    expect(await page.content()).not.toContain("4242-");
  });
});
