// A module for `skald serve` that may join the market's namespace.
import { saga } from "skald-sagas";
import { z } from "zod";

export const order = saga("order", { version: 99, input: z.any() }).sleep("nap", 1).returns();
