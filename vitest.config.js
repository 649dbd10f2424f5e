import { availableParallelism } from "node:os";
import { fileURLToPath } from "node:url";
import { defineConfig } from "vitest/config";

const source = (path) => fileURLToPath(new URL(`src/${path}`, import.meta.url));

export default defineConfig({
  resolve: {
    alias: [
      { find: /^skald-sagas$/, replacement: source("index.ts") },
      { find: /^skald-sagas\/(\w+)$/, replacement: source("subpaths/$1.ts") },
    ],
  },
  test: {
    globalSetup: "test/support/global-setup.ts",
    setupFiles: "test/support/each-file.ts",
    include: ["test/**/*.test.ts", "examples/**/*.test.ts"],
    // Most tests wait for servers, so even two cores keep four workers busy.
    maxWorkers: Math.max(4, availableParallelism()),
    testTimeout: 120_000,
    hookTimeout: 120_000,
  },
});
