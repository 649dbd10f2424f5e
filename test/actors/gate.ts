import { saga } from "skald-sagas";
import { z } from "zod";

/** It needs no participant. */
export const gate = saga("gate", { version: 1, input: z.any() }).waitFor("go", z.any(), { timeout: "1h" }).returns();
