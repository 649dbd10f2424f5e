import { join } from "node:path";
import { LocalStack } from "../../dist/cli/stack/local-stack.js";
import { ask as request } from "../../dist/transport/wire.js";
import { ask, launch } from "./support/control.js";
import { checkCounts, measure } from "./workload.js";

export async function startLimit(scope) {
  const stack = await LocalStack.start(scope);
  const [engine, participants] = ["engine", "participants"].map((role) =>
    launch(scope, process.execPath, [join(import.meta.dirname, "limit-app.js"), role, stack.broker.url]),
  );
  await Promise.all([ask(engine, "counts"), ask(participants, "counts")]);
  const bus = await stack.connect();
  const run = (id, input) => request(bus, "skald.start.checkout", { id, input, waitMs: 30_000 }, 30_000);
  return {
    measure: (plan, first) => measure(run, plan, first),
    check: async (sagas) => checkCounts(await ask(participants, "counts"), sagas),
  };
}
