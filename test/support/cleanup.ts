import { mkdtempSync, realpathSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { onTestFinished, TestRunner } from "vitest";

const afterFile: (() => unknown)[] = [];

export async function cleanUpAfterFile(): Promise<void> {
  for (const action of afterFile.splice(0).reverse()) await action();
}

/**
 * Runs `action` after the present test, or after the file if called outside one (in `beforeAll`, say).
 * Actions run in reverse order. Vitest knows no present test under `test.concurrent`, so do not use the two together.
 */
export function cleanUp(action: () => unknown): void {
  if (TestRunner.getCurrentTest()) onTestFinished(async () => void (await action()));
  else afterFile.push(action);
}

/** An empty folder that is deleted afterwards. */
export function tempDir(): string {
  const folder = realpathSync(mkdtempSync(join(tmpdir(), "skald-test-")));
  cleanUp(() => rmSync(folder, { recursive: true, force: true, maxRetries: 5 }));
  return folder;
}
