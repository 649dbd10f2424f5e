import { useBackends } from "./backends.js";
import {
  drizzleOnPostgres,
  drizzleOnSqlite,
  generatePrisma,
  kyselyOnPostgres,
  postgresJsOnPostgres,
  prismaOnPostgres,
} from "./orms.js";

useBackends([
  drizzleOnPostgres,
  drizzleOnSqlite,
  kyselyOnPostgres,
  prismaOnPostgres(generatePrisma()),
  postgresJsOnPostgres,
]);

// Each of these declares its suite for the backends above.
await import("./transactions.test.js");
await import("./group-commit.test.js");
await import("./barrier.test.js");
await import("./outside.test.js");
await import("./pruning.test.js");
