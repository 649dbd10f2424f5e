import { execFileSync } from "node:child_process";
import { symlinkSync } from "node:fs";
import { delimiter, dirname, join } from "node:path";
import { findPostgres, Postgres } from "../../servers/postgres.js";
import { withChildren } from "./usage.js";

/** A new PostgreSQL with its default durability, whose server runs through `wrap`. */
export async function startPostgres(scope, wrap = (program) => program) {
  const programs = findPostgres();
  if (!programs) throw new Error("PostgreSQL is not installed");
  const wrapped = dirname(wrap(join(programs, "postgres")));
  if (wrapped !== programs) {
    for (const name of ["initdb", "psql"]) symlinkSync(join(programs, name), join(wrapped, name));
  }
  const { PATH } = process.env;
  process.env.PATH = wrapped + delimiter + PATH;
  const postgres = await Postgres.start({ settings: { max_connections: 300 } }).finally(() => {
    process.env.PATH = PATH;
  });
  scope.defer(() => postgres.stop());
  const [version] = /\d[\d.]*/.exec(execFileSync(join(programs, "postgres"), ["--version"]));
  const createDatabase = (name) => postgres.createDatabase(name);
  return { url: postgres.url, version, createDatabase, pids: () => withChildren(postgres.pid) };
}
