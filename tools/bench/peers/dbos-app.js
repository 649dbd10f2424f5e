// The workload on DBOS. DBOS is a library, so the load loop runs here too and reaches it with no network hop.
import { text } from "node:stream/consumers";
import { DBOS } from "@dbos-inc/dbos-sdk";
import { offer } from "../support/control.js";
import { checkout, countingHandlers, measure } from "../workload.js";

const { counts, ...handlers } = countingHandlers();

const workflow = DBOS.registerWorkflow(
  (input) => checkout((name) => DBOS.runStep(async () => handlers[name](input), { name })),
  { name: "checkout" },
);
const run = (id, input) => DBOS.withNextWorkflowID(id, () => workflow(input));

const systemDatabaseUrl = await text(process.stdin);
DBOS.setConfig({ name: "bench", systemDatabaseUrl, runAdminServer: false, logLevel: "warn" });
await DBOS.launch();
await offer({ measure: (plan, first) => measure(run, plan, first), counts: () => counts });
