// A saga for each second. `skald serve` loads this file too.
import { saga, schedule } from "skald-sagas";
import { z } from "zod";
import { shop } from "./sagas.js";

export const chore = saga("chore", { version: 1, input: z.object({ at: z.number() }) })
  .retryable("ship", shop.ship, ({ input }) => input)
  .returns();

export const everySecond = (options = {}) =>
  schedule("beat", { saga: chore, cron: "* * * * * *", timeZone: "UTC", input: ({ at }) => ({ at: +at }), ...options });

export const beat = everySecond();
