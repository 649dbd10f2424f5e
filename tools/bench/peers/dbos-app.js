// The workload on DBOS. DBOS is a library, so the load loop runs here too and reaches it with no network hop.
import { json } from "node:stream/consumers";
import { DBOS } from "@dbos-inc/dbos-sdk";
import { offer } from "../support/control.js";
import { checkout, measure } from "../workload.js";
import { keyedSteps } from "./keyed-steps.js";

const { systemDatabaseUrl, work, places } = await json(process.stdin);
const { counts, ...handlers } = await keyedSteps({ work, places });

const step = (name, input) => DBOS.runStep(async () => handlers[name](input, DBOS.workflowID), { name });
const workflow = DBOS.registerWorkflow((input) => checkout((name) => step(name, input)), { name: "checkout" });
const run = (id, input) => DBOS.withNextWorkflowID(id, () => workflow(input));

DBOS.setConfig({ name: "bench", systemDatabaseUrl, runAdminServer: false, logLevel: "warn" });
await DBOS.launch();
await offer({ measure: (plan, first) => measure(run, plan, first), counts: () => counts });
