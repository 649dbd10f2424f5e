import { timelineLines } from "../../cli/render/events.js";
import { readEventTimeline } from "../../operator/events.js";
import { StockReserved } from "../choreography/events.js";
import { choreographed } from "../choreography/open.js";
import type { Line } from "../contracts.js";
import { type BookstoreState, violations } from "../index.js";
import { type Demo, dune, middlemarch, nothingSold, type Stage, twoDuneSold } from "./stage.js";

type Options = Parameters<typeof choreographed>[1] & { readonly over?: (state: BookstoreState) => boolean };

/** No one knows when a choreography is over, so this waits until the records add up and the mail is sent. */
export async function playEvents(stage: Stage, book: Line, options: Options = {}): Promise<void> {
  const { over = (state) => violations(state).length === 0 } = options;
  const { participants, placeOrder } = await choreographed(stage.shop, options);
  const running = await stage.serve(participants);
  await placeOrder("order-1", { books: [book] });
  await stage.untilMails(1);
  await stage.until("the last reaction", over);
  await running.stop();
  const timeline = await readEventTimeline(stage.bus, "order-1");
  stage.say(timelineLines(timeline, {}).join("\n"));
  const deliveries = running.report().reduce((sum, { counts }) => sum + (counts?.delivered ?? 0), 0);
  stage.say(`Choreography took ${timeline.events.length} messages: events, which were delivered ${deliveries} times.`);
}

export const choreographyDemos: Record<string, Demo> = {
  "sold-choreography": {
    title: "2 Dune are sold with no coordinator, and no engine running",
    play: (stage) => playEvents(stage, dune(2)),
    ending: twoDuneSold,
  },

  "declined-choreography": {
    title: "3 Middlemarch cost 135.00 EUR, and the payment is declined, with no coordinator",
    play: (stage) => playEvents(stage, middlemarch(3)),
    ending: { ...nothingSold("PaymentFailed"), mails: "cancellation" },
  },

  "out-of-stock-choreography": {
    title: "4 Dune are out of stock, and payments drops the amount that it learned",
    play: (stage) => playEvents(stage, dune(4)),
    ending: nothingSold("OutOfStock"),
  },

  "leak-choreography": {
    title: "4 Dune are out of stock, and a payments service that does not listen for that keeps the amount for ever",
    play: (stage) =>
      playEvents(stage, dune(4), { cues: { go: StockReserved, stop: [] }, over: ({ dues }) => dues.length > 0 }),
    ending: nothingSold("OutOfStock"),
    broken: true,
  },
};
