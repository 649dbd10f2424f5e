// Every page at a phone's width and at a desktop's. With SCREENSHOTS set to a folder, it leaves a picture of each there.
import axe from "axe-core";
import { beforeAll, expect, test } from "vitest";
import { requestPause } from "../../../src/transport/pause-requests.js";
import { gated } from "../../actors/flow/sagas.js";
import { worldOn } from "../../choreography/fixtures.js";
import { charge, ids, market as marketSaga, order } from "../market.js";
import { describeBrowser } from "./browser.js";
import { deafEar, forgetfulShop, outdatedTrials, stocktaking } from "./scenes.js";

const uuid = "0b0e5f0c-6f0a-4b5e-9c57-3f1d2a7c9e41";
const phone = { width: 390, height: 844 };
const desktop = { width: 1280, height: 900 };

/** Each page's world, its address, what it shows once it has loaded, and the buttons to press on the way. */
const pages = {
  sagas: ["market", "", "sagas stuck at shipment"],
  saga: ["market", `#of=market&id=${uuid}`, "Timeline"],
  resolve: ["market", "#of=charge&id=unpaid", "payment took effect", "Resolve…"],
  cancelled: ["market", "#saga=charge", "not cancelled", "Cancel matching…", "Cancel 1 saga"],
  migrate: ["trials", "", "would stay", "Migrate…"],
  erase: ["market", "#ref=INV-2041", "This erases 1 saga", "Erase this ref…"],
  letters: ["market", "#view=letters&of=order&id=order-0001", "Timeline"],
  "event-letters": ["events", "#view=letters", "cannot be booked"],
  events: ["events", "#view=events", "Echoed"],
  flow: ["events", "#view=letters&flow=c1", "gave up on"],
  controls: ["market", "#view=controls", "waiting"],
  schedules: ["market", "#view=schedules", "Europe/Oslo"],
  audit: ["shop", "#view=audit", "noSaga", "Run the audit"],
  actors: ["market", "#view=actors", "partitions at rest"],
};

/** What a person would have to scroll sideways to read or press. */
function cutOff() {
  const wide = document.documentElement.scrollWidth > innerWidth ? ["the page"] : [];
  const outside = [...document.querySelectorAll("button, .button, td.message, .counts")].filter((element) => {
    const { left, right, width } = element.getBoundingClientRect();
    const frame = (element.closest(".card") ?? document.body).getBoundingClientRect();
    return width > 0 && (left < frame.left || right > frame.right || element.scrollWidth > element.clientWidth + 1);
  });
  return [...wide, ...outside.map(({ textContent }) => textContent)];
}

describeBrowser("how the console looks", (shared) => {
  const worlds = {};

  beforeAll(async () => {
    const world = await shared.market({
      sagas: [order, charge, marketSaga, gated],
      schedules: [stocktaking],
      serve: ["depot"],
    });
    await world.run("charge", ["unpaid"]);
    await world.serve("bank");
    await world.run("order", ids(20, "declined"), { decline: true });
    await world.run("order", ids(4, "order"), { books: [{ title: "Dune", quantity: 1 }] });
    await world.client.start("market", { id: uuid, ref: "INV-2041", input: {} });
    await world.client.signal("market", uuid, { name: "approval", signalId: "mail-1", data: { by: "the buyer" } });
    await world.client.outcome("market", uuid);
    await world.run("order", ["invoiced"], { decline: true }, "INV-2041");
    for (const id of ids(3, "gift")) await world.client.start(gated, { id, input: { customer: "customer-7" } });
    await requestPause(world.bus, { target: "provider.free", paused: true, by: "ops", reason: "provider incident" });
    Object.assign(worlds, { market: world, events: await worldOn(shared.broker), shop: await forgetfulShop() });
    await deafEar(worlds.events, 3);
    worlds.trials = await outdatedTrials(shared.market, { waiting: ids(5, "new"), paid: ids(24, "paid") });
  });

  test.each(Object.keys(pages))("%s fits both widths, and axe finds nothing serious in light or dark", async (name) => {
    const [world, address, text, ...presses] = pages[name];
    const { page, press, sees } = await shared.open(worlds[world], address, { viewport: desktop });
    for (const label of presses) await press(label);
    await sees(text);
    await sees(/^(un)?healthy$/);
    await page.waitForFunction(() => !document.body.textContent.includes("Loading…"));
    await page.mouse.move(0, 0);
    await page.evaluate(axe.source);
    for (const viewport of [desktop, phone]) {
      await page.setViewportSize(viewport);
      expect(await page.evaluate(cutOff)).toEqual([]);
      for (const colorScheme of ["dark", "light"]) {
        await page.emulateMedia({ colorScheme });
        const { violations } = await page.evaluate(() => globalThis.axe.run({ resultTypes: ["violations"] }));
        const serious = violations.filter(({ impact }) => impact === "serious" || impact === "critical");
        const folder = process.env.SCREENSHOTS;
        const path = `${folder}/${name}-${viewport.width}-${colorScheme}.png`;
        if (folder) await page.screenshot({ path, fullPage: viewport === phone });
        expect.soft(serious.map(({ nodes: [{ html, failureSummary }] }) => `${html} ${failureSummary}`)).toEqual([]);
      }
    }
  });

  test("opening a saga moves no row of the list", async () => {
    const { page, panel, sees } = await shared.open(worlds.market, "", { viewport: desktop });
    await sees("sagas stuck at shipment");
    const link = page.getByRole("link", { name: "order-0002" });
    const { y } = await link.boundingBox();
    await link.click();
    await sees("Timeline", panel);
    expect((await link.boundingBox()).y).toBe(y);
  });

  test("on a phone each saga opens in view, and its timeline has the whole width", async () => {
    const { page, panel, sees } = await shared.open(worlds.market, "#status=all", { viewport: phone, hasTouch: true });
    for (const id of ["declined-0000", "order-0002"]) {
      await page.getByRole("link", { name: id }).tap();
      await sees("Timeline", panel);
      const { y } = await panel.getByRole("heading", { name: `order/${id}` }).boundingBox();
      expect([y >= 0, y < phone.height / 2]).toEqual([true, true]);
      expect((await panel.locator(".timeline > li > div").first().boundingBox()).width).toBeGreaterThan(320);
      await panel.getByRole("link", { name: "Close" }).tap();
    }
  });
});
