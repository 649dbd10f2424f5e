// Runs before each test file. Those of the quick suite share a worker, and its modules, so each must leave it clean.
import { afterAll, vi } from "vitest";
import { cleanUpAfterFile } from "./cleanup.js";

afterAll(async () => {
  vi.useRealTimers();
  await cleanUpAfterFile();
  vi.restoreAllMocks();
  vi.unstubAllEnvs();
});
