// What the console knows of time, failure codes, fallbacks, migration and erasure.
import { contract, saga } from "skald-sagas";
import { expect, test } from "vitest";
import { z } from "zod";
import { readJournal } from "../../../src/operator/journal.js";
import { until } from "../../support/index.js";
import { chargeWith, ids, order } from "../market.js";
import { describeBrowser } from "./browser.js";
import { outdatedTrials, trialTwo } from "./scenes.js";

const Any = z.looseObject({});
const bank = contract("bank", { pay: { input: Any, output: Any, rejects: { declined: Any } } });
const sale = saga("sale", { version: 1, input: Any })
  .failIf("screening", ({ input }) => input.risk > 90, { code: "fraud", data: ({ input }) => ({ score: input.risk }) })
  .firstOf("payment", (first) =>
    first.pivot("main", bank.pay, () => ({ decline: true })).pivot("spare", bank.pay, () => ({})),
  )
  .sleepUntil("release", () => "2090-06-15T12:00:00Z")
  .returns();

const lastEvent = async ({ bus }, saga, id, type) =>
  (await readJournal(bus, saga, id)).events.findLast((event) => event.type === type);

describeBrowser("a saga's life in the console", ({ market, open }) => {
  test("it shows a delayed start, a sleep until a date, a failure's code and a fallback", async () => {
    const world = await market({ sagas: [sale] });
    await world.client.start(sale, { id: "later", input: {}, startAt: "2080-06-15T12:00:00Z" });
    await world.client.run(sale, { id: "risky", input: { risk: 99 } });
    await world.client.start(sale, { id: "paid", input: {} });
    await world.reach("sale", "paid", "release");
    const { page, panel, sees } = await open(world, "#status=all");
    const step = (name) => panel.locator(`[data-step="${name}"]`);
    const shoot = (name) =>
      process.env.SCREENSHOTS && page.screenshot({ path: `${process.env.SCREENSHOTS}/${name}.png` });

    await page.getByRole("link", { name: "later" }).click();
    await sees(/^waiting to begin.*2080-06-15/, panel);
    await shoot("later");
    await page.getByRole("link", { name: "risky" }).click();
    await sees(/^fraud at screening.*score.*99/s, panel);
    await shoot("risky");
    await page.getByRole("link", { name: "paid" }).click();
    await sees(/2090-06-15/, step("release"));
    await sees("declined", step("payment.main"));
    expect(await step("payment.spare").getAttribute("data-state")).toBe("done");
    await shoot("paid");
  });

  test("a migration shows who stays and why, and moves only the sagas of its preview", async () => {
    const world = await outdatedTrials(market, { waiting: ["a", "b", "overtaken"], paid: ids(21, "paid") });
    const { page, dialog, panel, press, sees } = await open(world);
    await press("Migrate…");
    await sees("3 sagas would move", dialog);
    await sees("21 sagas would stay: version 2 has grace before renewed", dialog);
    await dialog.getByText("and 1 more").click();
    expect(await dialog.getByRole("link").count()).toBe(21);
    await press("Migrate 3 sagas");
    expect(await dialog.locator("input:invalid").count()).toBe(1);
    expect((await world.client.get("trial", "a")).version).toBe(1);

    await world.client.signal("trial", "overtaken", { name: "paid", signalId: "1", data: {} });
    await page.getByLabel("Reason").fill("a day of grace");
    await press("Migrate 3 sagas");
    await sees("2 sagas moved.", dialog);
    await sees("1 saga stayed: version 2 has grace", dialog);
    await sees("Version 1 still has 22 live sagas.", dialog);
    expect(await lastEvent(world, "trial", "b", "migrated")).toMatchObject({
      version: 2,
      by: expect.stringContaining("(console)"),
      reason: "a day of grace",
    });
    await press("Close", dialog);

    // Now there is also a way back, so the versions have to be chosen.
    await page.getByRole("link", { name: "b", exact: true }).click();
    await sees(/to version 2 by .*: a day of grace/, panel);
    await page.keyboard.press("Escape");
    await until("the page to hear of version 2's sagas", async () => {
      await press("Migrate…");
      if ((await dialog.textContent()).includes("between which versions")) return true;
      await page.keyboard.press("Escape");
      await dialog.waitFor({ state: "hidden" });
    });
    await page.getByLabel("Versions", { exact: false }).last().selectOption("trial: version 2 to version 1");
    await press("Preview");
    await sees("2 sagas would move", dialog);
  });

  test("a held saga is migrated from its own panel, and no other", async () => {
    const world = await outdatedTrials(market, { waiting: ["a", "b"], paid: [], loaded: [trialTwo] });
    const { page, panel, press, sees } = await open(world, "#of=trial&id=a");
    await sees("its definition is not loaded", panel);
    await press("Migrate…", panel);
    await page.getByLabel("Reason").fill("version 1 is gone");
    await press("Migrate 1 saga");
    await sees("1 saga moved. Version 1 still has 1 live saga.");
    expect(await world.client.get("trial", "a")).toMatchObject({ version: 2, status: "running" });
    expect(await world.client.get("trial", "b")).toMatchObject({ version: 1, status: "stuck" });
  });

  test("an ended saga is erased with who and why, and a live one has no such button", async () => {
    const world = await market({ sagas: [order, chargeWith("1m")] });
    await world.run("charge", ["sold"], { card: "4000056655665556" });
    await world.run("order", ["stuck"]);
    const { page, panel, press, sees, buttons } = await open(world, "#status=all&of=order&id=stuck");
    await sees("Retry…", panel);
    expect(await buttons(panel)).toEqual(["Retry…", "Resolve…"]);
    await page.getByRole("link", { name: "sold" }).click();
    await sees("4000056655665556", panel);
    await press("Erase…");
    await page.getByLabel("Reason").fill("request 881");
    await press("Erase its payloads");
    await sees("Erased 1 saga.");
    await sees(/its payloads were erased .* \(console\): request 881/, panel);
    expect(await panel.textContent()).not.toContain("4000056655665556");
    expect(await buttons(panel)).toEqual(["Erase again…"]);
  });

  test("an erasure by ref says what it could not reach, and a repeat finishes it", async () => {
    const world = await market({ sagas: [order, chargeWith("1m")] });
    await world.run("charge", ["one", "two"], {}, "customer-7");
    await world.run("charge", ["bystander"], {}, "customer-8");
    await world.run("order", ["stuck"], {}, "customer-7");
    const { page, dialog, press, sees } = await open(world, "#ref=customer-7");
    await press("Erase this ref…");
    await sees("Left alone: 1 live saga.", dialog);
    await page.getByLabel("Reason").fill("request 882");
    await press("Erase 2 sagas");
    await sees("Not reached: order/stuck: it is stuck", dialog);
    if (process.env.SCREENSHOTS) await page.screenshot({ path: `${process.env.SCREENSHOTS}/remnants.png` });
    await world.serve("carrier");
    await world.complete("order", "stuck");
    await press("Erase 2 sagas");
    await sees("Erased 3 sagas. Backups");
    expect(await lastEvent(world, "order", "stuck", "erased")).toMatchObject({ reason: "request 882" });
    expect(await lastEvent(world, "charge", "bystander", "erased")).toBeUndefined();
  });
});
