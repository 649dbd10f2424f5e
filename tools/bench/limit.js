import { join } from "node:path";
import { Broker } from "../../dist/broker/server.js";
import { connect } from "../../dist/index.js";
import { ask as request } from "../../dist/transport/wire.js";
import { ask, launch } from "./support/control.js";
import { checkCounts, measure } from "./workload.js";

export async function startLimit(scope) {
  const broker = await Broker.start({ dataDir: join(scope.dir, "nats") });
  scope.defer(() => broker.kill());
  const [engine, participants] = ["engine", "participants"].map((role) =>
    launch(scope, process.execPath, [join(import.meta.dirname, "limit-app.js"), role, broker.url]),
  );
  await Promise.all([ask(engine, "counts"), ask(participants, "counts")]);
  const bus = await connect({ server: broker.url });
  scope.defer(() => bus.close());
  const run = (id, input) => request(bus, "skald.start.checkout", { id, input, waitMs: 30_000 }, 30_000);
  return {
    measure: (plan, first) => measure(run, plan, first),
    check: async (sagas) => checkCounts(await ask(participants, "counts"), sagas),
  };
}
