import { execSync } from "node:child_process";
import { findNatsServer } from "../../src/broker/binary.js";
import { goSkipped, hasGo } from "./go.js";

/** Runs once before all tests, whose processes inherit its environment. */
export default async function setUp(): Promise<() => void> {
  // Tests that spawn the command run the build. Types are checked apart, so that an error in one stops no test.
  execSync("npx tsc --noCheck", { stdio: "inherit" });
  // Imported this late because it needs that build.
  const { findPostgres } = await import("../../tools/servers/postgres.js");
  // No test may reach the developer's own server or use their credentials.
  for (const name of Object.keys(process.env)) {
    if (/^(NATS_(?!SERVER$)|SKALD_NAMESPACE$|BOOKSTORE_POSTGRES_URL$)/.test(name)) delete process.env[name];
  }
  process.env.NATS_SERVER = await findNatsServer({ notify: console.error });
  return () => {
    if (!hasGo) console.error(goSkipped);
    if (!findPostgres() && !process.env.CI) console.error("PostgreSQL is not installed, so its tests were skipped.");
  };
}
