import { readFileSync } from "node:fs";
import { join } from "node:path";
import { ask, launch } from "../support/control.js";
import { startPostgres } from "../support/postgres.js";
import { checkCounts } from "../workload.js";

export async function startDbos(scope, { wrap }) {
  const postgres = await startPostgres(scope, wrap);
  const app = launch(scope, process.execPath, [join(import.meta.dirname, "dbos-app.js")], {
    cwd: scope.dir,
    input: postgres.url,
  });
  const manifest = join(import.meta.dirname, "node_modules/@dbos-inc/dbos-sdk/package.json");
  return {
    versions: { dbos: JSON.parse(readFileSync(manifest)).version, postgres: postgres.version },
    measure: (plan, first) => ask(app, "measure", plan, first),
    check: async (sagas) => checkCounts(await ask(app, "counts"), sagas),
  };
}
