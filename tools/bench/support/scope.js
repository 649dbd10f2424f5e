import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

const open = new Set();

/**
 * Runs `body({ dir, defer, signal })`, a lifetime with a temporary folder. Afterwards, also on an error or Ctrl-C,
 * it runs what was deferred, last first, and removes the folder.
 */
export async function scoped(body) {
  const dir = mkdtempSync(join(tmpdir(), "skald-bench-"));
  const cleanups = [() => rmSync(dir, { recursive: true, force: true, maxRetries: 5 })];
  const ended = new AbortController();
  let closing;
  const close = () => {
    ended.abort();
    closing ??= (async () => {
      while (cleanups.length > 0) await Promise.resolve().then(cleanups.pop()).catch(console.error);
      open.delete(close);
    })();
    return closing;
  };
  open.add(close);
  try {
    return await body({ dir, defer: (cleanup) => cleanups.push(cleanup), signal: ended.signal });
  } finally {
    await close();
  }
}

export async function closeScopes() {
  await Promise.all([...open].map((close) => close()));
}
