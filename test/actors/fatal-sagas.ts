// For `skald serve`: a saga whose mapper ends the process in a way that nothing can catch, as a full heap does.
import { saga } from "skald-sagas";
import { z } from "zod";
import { shop } from "./sagas.ts";

export const fatal = saga("fatal", { version: 1, input: z.boolean() })
  .compensable("hold", shop.hold, () => ({}))
  .pivot("pay", shop.pay, ({ input }) => ({ ended: input && process.kill(process.pid, "SIGKILL") }))
  .returns();
