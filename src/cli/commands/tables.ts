import type { Command } from "commander";

export function registerTables(program: Command): void {
  program
    .command("tables")
    .description("print the SQL that makes a participant's tables, for teams that migrate by themselves")
    .option("--from <formats>", "upgrade a database whose skald_format has these rows, as in barrier=1,events=1")
    .option("--grant <role>", "also grant a PostgreSQL role what it needs")
    .action(async (flags: { from?: string; grant?: string }) => {
      const { migrationScript } = await import("../../participants/stores/migration-script.js");
      console.log(migrationScript(flags));
    });
}
