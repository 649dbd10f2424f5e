import { contract, saga } from "skald-sagas";
import { expect, test } from "vitest";
import { z } from "zod";
import { readJournal } from "../../../src/operator/journal.js";
import { order as plainOrder } from "../../actors/sagas.js";
import { Stand } from "../../actors/world.js";
import { until } from "../../support/index.js";
import { ids, openMarket } from "../market.js";
import { describeBrowser } from "./browser.js";

const requests = async ({ bus }, saga, id) =>
  (await readJournal(bus, saga, id)).events.filter(({ type }) => type === "intervened");

const Tracked = z.object({ trackingId: z.string(), parcels: z.number().int().optional() });
const post = contract("post", { send: { input: z.any(), output: Tracked } });
const parcel = saga("parcel", { version: 1, input: z.any() })
  .retryable("sending", post.send, () => ({}), { retryFor: "150ms" })
  .returns();

describeBrowser("mending sagas", ({ market, open }) => {
  test("a cancel says which sagas are undone, which are settling and which it has not affected", async () => {
    const world = await market({ serve: ["depot"] });
    await world.run("charge", ids(5), {}, "batch");
    await world.client.run("order", { id: "paying", input: {}, ref: "batch", until: "stock" });
    await world.client.run("market", { id: "waiting", input: {}, ref: "batch", until: "cover" });
    const { page, dialog, panel, press, sees, buttons } = await open(world, "#ref=batch");
    await press("Cancel matching…");
    await page.getByLabel("Reason").fill("the sale is off");
    await press("Cancel 7 sagas");
    await sees("5 of 7 sagas: not cancelled: the outcome of payment is unknown", dialog);
    await sees("1 of 7 sagas: still settling, so not cancelled yet", dialog);
    await sees("1 of 7 sagas: cancelled, and being undone", dialog);
    await dialog.getByRole("link", { name: "charge/o-0000" }).click();
    await sees("the sale is off (it changed nothing: the outcome of payment is unknown", panel);
    expect(await buttons(panel)).toEqual(["Retry…", "Resolve…"]);

    expect(await world.cli("cancel", "charge", "--all", "--yes")).toMatchObject({
      code: 4,
      stdout: expect.stringMatching(/^5 of 5 sagas: not cancelled: the outcome of payment is unknown/),
    });
    expect(await world.cli("cancel", "order", "paying")).toMatchObject({
      code: 7,
      stdout: expect.stringContaining("still settling"),
    });
  });

  test("a single cancel that may yet lose to the pivot does not close as a success", async () => {
    const world = await market({ serve: ["depot"] });
    await world.client.run("order", { id: "a", input: {}, until: "stock" });
    const { dialog, press, sees } = await open(world, "#of=order&id=a");
    await press("Cancel…");
    await press("Cancel order/a");
    await sees("not cancelled yet: payment may have taken effect, and if it has the saga will complete", dialog);
  });

  test("a refused bulk action keeps what was typed, also when it is closed, and can be sent again", async () => {
    const world = await market({ sagas: [parcel], serve: [] });
    await world.run("parcel", ids(3));
    const { page, dialog, press, sees } = await open(world, "#saga=parcel&step=sending");
    await press("Resolve matching…");
    await sees('{ "trackingId": string, "parcels"?: integer }', dialog);
    await page.getByLabel("sending has been carried out").check();
    await page.getByLabel("Output").fill('{"trackingId": 7}');
    await page.getByLabel("Reason").fill("booked by phone");
    await press("Resolve 3 sagas");
    await sees(/3 of 3 sagas: not resolved: output.trackingId/, dialog);

    await press("Close", dialog);
    await press("Resolve matching…");
    expect(await page.getByLabel("Output").inputValue()).toBe('{"trackingId": 7}');
    await page.getByLabel("Output").fill('{"trackingId": 8}');
    await press("Resolve 3 sagas");
    await sees(/3 of 3 sagas: not resolved/, dialog);
    await page.getByLabel("Output").fill('{"trackingId": "T-7"}');
    await press("Resolve 3 sagas");
    await sees("3 of 3 sagas: resolved.");
    expect(await requests(world, "parcel", "o-0002")).toMatchObject([{ verdict: "done", reason: "booked by phone" }]);

    await world.run("parcel", ["other"]);
    expect((await world.cli("show", "parcel", "other")).stdout).toMatch(
      /If done .*--output is \{ "trackingId": string/,
    );
  });

  test("a dead letter is resolved, after a mistake that loses nothing, and closes", async () => {
    const world = await market();
    await world.run("order", ["a"]);
    const { page, press, sees } = await open(world, "#view=letters");
    await press("Resolve…");
    await page.getByRole("radio").check();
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
    for (const name of [/[78] partitions at rest/, "participant-depot"]) await sees(name);
    expect(await page.getByText(/^partition-/).count()).toBeLessThan(2);
    await page.getByLabel("Actors at rest").selectOption("show all");
    for (const name of ["partition-0", "partition-7"]) await sees(name);
  });

  test("a dialog that is opened again on sagas that are stuck again sends a new request", async () => {
    const world = await market();
    await world.run("order", ["a", "b"]);
    const { page, dialog, press, sees } = await open(world, "#of=order&id=a");
    const stuckAfter = (retries) =>
      until(`a to be stuck after ${retries} retries`, async () => {
        const journaled = (await requests(world, "order", "a")).length;
        return journaled === retries && (await world.client.get("order", "a")).status === "stuck";
      });
    await press("Retry all…");
    await sees("Retry 2 sagas");
    await world.client.resolve("order", "b", { verdict: "done", output: {} });
    await press("Retry 2 sagas");
    await sees("1 of 2 sagas: not retried", dialog);
    await press("Close", dialog);
    await stuckAfter(1);
    await press("Retry all…");
    await press("Retry 1 saga");
    await sees("1 of 1 saga: retried.");
    await stuckAfter(2);

    await page.route("**/api/mend", (route) => route.fetch().then(() => route.abort()), { times: 1 });
    await press("Retry…");
    await press("Retry order/a");
    await sees("may have been carried out", dialog);
    await press("Close", dialog);
    await stuckAfter(3);
    await press("Retry…");
    await press("Retry order/a");
    await stuckAfter(4);
  });

  test("a bulk action goes on past a step that somebody else has mended, and says so", async () => {
    const world = await market();
    await world.client.start("market", { id: "m", input: {} });
    await world.client.signal("market", "m", { name: "approval", signalId: "s", data: {} });
    const { page, dialog, press, sees } = await open(world, "#saga=market&step=sellers.post&of=market&id=m");
    await until("both items", async () => (await page.locator(".step[data-state=stuck]").count()) === 2);
    await press("Resolve matching…");
    await page.getByRole("radio").check();
    await page.getByLabel("Reason").fill("booked by phone");
    await world.client.resolve("market", "m", { verdict: "done", output: {}, step: "sellers[acme].post" });
    await press("Resolve 1 saga");
    await sees("only partly resolved: 1 of 2 steps took it (step sellers[acme].post is not stuck)", dialog);
    expect((await world.client.get("market", "m")).status).toBe("completed");
  });

  test("each verdict says what it records, and one in bulk keeps a step's run and its undo apart", async () => {
    const world = await openMarket({ sagas: [plainOrder], serve: [] });
    const hopeless = { outcome: "retry", message: "down", final: true };
    new Stand(world.bus).script = ({ id, op, step }, apply) => {
      if (id === "run" || op === "undo" || (id === "pivot" && step === "pay")) return hopeless;
      return apply(step === "pay" ? { outcome: "rejected", code: "declined", data: {} } : undefined);
    };
    for (const id of ["undo", "run", "pivot"]) await world.run("order", [id]);
    const { page, dialog, press, sees } = await open(world, "#of=order&id=pivot");
    await press("Resolve…");
    await page.getByLabel("pay took effect").check();
    await page.getByLabel("Output").fill("left behind");
    await page.getByLabel(/pay did not take effect.*The steps before it are undone/).check();
    await page.getByLabel("Reason").fill("the bank has no such charge");
    expect(await page.getByLabel("Output").count()).toBe(0);
    await press("Resolve order/pivot");
    await sees("order/pivot: resolved. It is compensating now.");
    await until("its undo to be stuck", async () => (await world.client.get("order", "pivot")).status === "stuck");

    await page.evaluate(() => (location.hash = "saga=order&step=hold"));
    await press("Resolve matching…");
    await sees("Left alone: 1 stuck at the step's run", dialog);
    expect([await dialog.getByRole("radio").count(), await page.getByLabel("Output").count()]).toEqual([1, 0]);
    await page.getByLabel("hold has been undone: its effect no longer stands").check();
    await page.getByLabel("Reason").fill("released by hand");
    await press("Resolve 2 sagas");
    await sees("2 of 2 sagas: resolved.");
    expect([(await world.client.get("order", "undo")).status, await requests(world, "order", "run")]).toEqual([
      "compensated",
      [],
    ]);
  });

  test("a signal is sent, and the journal says by whom", async () => {
    const world = await market();
    await world.client.run("market", { id: "m", input: { sleep: "1d" }, until: "cover" });
    const { page, panel, press, sees } = await open(world, "#of=market&id=m");
    await press("Signal…");
    await page.getByLabel("Data").fill('{"ok": true}');
    await page.getByLabel("Reason").fill("approved by mail");
    await press("Send the signal");
    await sees("(console): approved by mail", panel);
    const { events } = await readJournal(world.bus, "market", "m");
    expect(events).toContainEqual(expect.objectContaining({ type: "signalled", step: "approval", data: { ok: true } }));
  });
});
