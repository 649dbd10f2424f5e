import { readFileSync } from "node:fs";
import { join } from "node:path";
import { ask, launch } from "../support/control.js";
import { startPostgres } from "../support/postgres.js";
import { checkCounts } from "../workload.js";

export async function startDbos(scope, { wrap }, { work, places, postgres: shared }) {
  const postgres = shared ?? (await startPostgres(scope, wrap));
  const node = work === "sqlite" ? wrap(process.execPath) : process.execPath;
  const app = launch(scope, node, [join(import.meta.dirname, "dbos-app.js")], {
    cwd: scope.dir,
    input: JSON.stringify({ systemDatabaseUrl: postgres.url, work, places }),
  });
  const manifest = join(import.meta.dirname, "node_modules/@dbos-inc/dbos-sdk/package.json");
  return {
    versions: { dbos: JSON.parse(readFileSync(manifest)).version, postgres: postgres.version },
    pids: () => ({ app: [app.process.pid], postgres: postgres.pids() }),
    measure: (plan, first) => ask(app, "measure", plan, first),
    check: async (sagas) => checkCounts(await ask(app, "counts"), sagas),
  };
}
