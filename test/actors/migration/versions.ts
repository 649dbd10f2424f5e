// Two versions of a long saga. `skald serve` loads this file too, with the versions that VERSIONS names.
import { saga } from "skald-sagas";
import { z } from "zod";
import { order, shop } from "../sagas.js";

const held = (version) =>
  saga("plan", { version, input: z.any() })
    .compensable("hold", shop.hold, ({ input }) => input)
    .waitFor("renewed", z.any(), { timeout: "30d" });

const ended = (steps) => steps.waitFor("confirmed", z.any(), { timeout: "30d", when: ({ input }) => !!input.slow });

export const planOne = ended(held(1)).returns(() => 1);
export const planTwo = ended(held(2).retryable("gift", shop.ship, () => ({}))).returns(() => 2);
const changedOne = held(1).returns();

const loaded = { 1: planOne, 2: planTwo, changed: changedOne };

export default () => ({ sagas: [order, ...(process.env.VERSIONS ?? "1,2").split(",").map((name) => loaded[name])] });
