import { expect, test } from "vitest";
import { mendEventLetter } from "../../../src/choreography/streams/letter-actions.js";
import { listEventLetters, listLetterActions } from "../../../src/operator/events.js";
import { findHeld } from "../../../src/operator/held.js";
import { mendAll } from "../../../src/operator/mend.js";
import { readNotices, storeNotice } from "../../../src/persistence/notices.js";
import { manage } from "../../../src/transport/jetstream/api.js";
import { gated } from "../../actors/flow/sagas.js";
import { envelope, worldOn } from "../../choreography/fixtures.js";
import { until } from "../../support/index.js";
import { orderWith } from "../market.js";
import { describeBrowser } from "./browser.js";
import { deafEar, forgetfulShop, stocktaking } from "./scenes.js";

describeBrowser("the pages beside the sagas", (shared) => {
  const { market, open } = shared;

  test("letters of events are retried and discarded, and flows and outboxes are seen, with no engine", async () => {
    const world = await worldOn(shared.broker);
    const ear = await deafEar(world, 4);
    const { page, panel, dialog, press, sees } = await open(world, "#view=letters");
    await sees("4 of 4 shown");
    await press("Discard…", page.locator("tr", { hasText: "c0" }));
    await page.getByLabel("Reason").fill("a test event");
    await press("Discard 1 letter");
    await sees("3 of 3 shown");

    ear.mended = true;
    await page.getByRole("link", { name: "c1", exact: true }).click();
    await sees("ear gave up on Rang", panel);
    await press("Retry…", panel);
    await press("Retry 1 letter", dialog);
    await sees("Echoed", panel);
    await press("Retry all…");
    await press("Retry 2 letters");
    await sees("There are no dead letters of events.");
    await until("the events to be handled", () => ear.heard.length === 3);
    expect(ear.heard.toSorted()).toEqual([1, 2, 3]);
    expect((await listLetterActions(world.bus)).at(-1)).toMatchObject({ action: "discard", reason: "a test event" });

    await page.getByRole("link", { name: "Events", exact: true }).click();
    await sees("Echoed", page.locator(".reactions"));
    await sees("empty", page.locator(".outboxes"));
    await page.getByLabel("Correlation id").fill("c0 ");
    await page.keyboard.press("Enter");
    await sees(/discard of Rang for ear, by .* a test event/, panel);
    await ear.running.stop();
    await sees("Nobody serves ear");
  });

  test("a letter that somebody else has discarded since the preview is not retried", async () => {
    const world = await worldOn(shared.broker);
    await deafEar(world, 2);
    const { dialog, press, sees } = await open(world, "#view=letters");
    await press("Retry all…");
    await sees("Retry 2 letters");
    const [first] = await listEventLetters(world.bus);
    await mendEventLetter(world.bus, first, { action: "discard", by: "day shift" });
    await press("Retry 2 letters");
    await sees("1 dead letter queued for another attempt. Left alone: 1 letter that had been", dialog);
    expect((await listLetterActions(world.bus)).map(({ action }) => action).sort()).toEqual(["discard", "retry"]);
  });

  test("an outbox's backlog is seen while its stream is full, and drains", async () => {
    const world = await worldOn(shared.broker);
    const limit = (max_msgs) =>
      manage(world.bus, ({ streams }) => streams.update(world.stream("events"), { max_msgs, discard: "new" }));
    const ear = await deafEar(world, 0);
    ear.mended = true;
    await limit(1);
    await world.send(envelope(1));
    const { page, sees } = await open(world, "#view=events");
    await sees("1 unsent", page.locator(".outboxes"));
    await limit(-1);
    await sees("empty", page.locator(".outboxes"));
  });

  test("the letter of an effect that landed too late is closed", async () => {
    const world = await market({ serve: [] });
    const late = { letterId: "late", saga: "order", id: "a", step: "payment", cause: "lateEffect", next: "operator" };
    await storeNotice(world.bus, { ...late, at: Date.now(), message: "the charge landed after its fence" });
    const { page, press, sees } = await open(world, "#view=letters");
    await press("Close…");
    await page.getByLabel("Reason").fill("refunded by hand");
    await press("Close the letter");
    await sees("1 letter closed.");
    expect(await readNotices(world.bus)).toMatchObject([{ closed: { reason: "refunded by hand" } }]);
  });

  test("a command is paused and resumed, and a queue shows who holds its key", async () => {
    const world = await market({ sagas: [gated], serve: [] });
    for (const id of ["first", "second", "third"]) await world.client.start(gated, { id, input: { customer: "c-7" } });
    const { page, panel, press, sees } = await open(world, "#view=controls");
    await sees("2 sagas waiting", page.locator("tr", { hasText: "c-7" }));
    await press("Pause…");
    await page.getByLabel("Saga or command").selectOption("provider.free");
    await page.getByLabel("Reason").fill("provider incident");
    await press("Pause");
    await sees("(console): provider incident");
    await page.getByRole("link", { name: "gated/first" }).click();
    await sees("paused at first", panel);
    await press("Resume…", panel);
    await press("Resume provider.free");
    await sees("Nothing is paused.");
  });

  test("a schedule is paused, triggered and resumed", async () => {
    const world = await market({
      sagas: [orderWith("1m")],
      schedules: [stocktaking],
      serve: ["depot", "bank", "carrier"],
    });
    const { page, panel, press, sees } = await open(world, "#view=schedules");
    await press("Pause…");
    await page.getByLabel("Reason").fill("the warehouse is moving");
    await press("Pause stocktaking");
    await sees("(console): the warehouse is moving");
    await press("Trigger…");
    await press("Start one order saga");
    await sees("has started.");
    await page.getByText("Latest ticks").click();
    await page.locator("details a").click();
    await sees(/^completed .* ago/, panel);
    await press("Resume…");
    await press("Resume stocktaking");
    await sees("next tick in");
  });

  test("held partitions are audited and released, and what they forgot is abandoned", async () => {
    const world = await forgetfulShop();
    const { page, dialog, press, sees } = await open(world, "#view=audit");
    const refused = mendAll(world.bus, [{ saga: "order", id: "sold-0", stuckSteps: [] }], { type: "cancel" });
    expect(await refused).toMatchObject([{ result: "refused", why: expect.stringContaining("held") }]);
    await sees("Partition 1:");
    await press("Run the audit");
    await sees("3 findings");
    await sees("noSaga");
    await world.running.bank.stop();
    await press("Release…");
    await press("Preview");
    await sees("bank cannot be asked", dialog);
    await world.start("bank");
    await press("Preview");
    await sees("order/sold-0", dialog);
    await page.getByLabel("Reason").fill("the disk was replaced");
    await press("Release 2 partitions");
    await sees("2 partitions released, and 3 sagas stuck.");
    expect(await findHeld(world.bus)).toEqual([]);

    await page.getByRole("link", { name: "Sagas", exact: true }).click();
    await press("Abandon matching…");
    await page.getByLabel("Reason").fill("settled by hand");
    await press("Abandon 3 sagas");
    await sees("3 of 3 sagas: abandoned.");
  });
});
