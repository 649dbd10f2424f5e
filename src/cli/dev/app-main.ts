// The process in which `skald dev` runs an application until the next save.
import { once } from "node:events";
import { messageOf, SkaldError } from "../../core/errors.js";
import { describeThrown } from "../../core/thrown.js";
import { aborted } from "../exit.js";
import { type Lifetime, unlessAborted, withLifetime } from "../lifetime.js";
import { loadApp } from "../service/load-app.js";
import { dataDirOf } from "../service/options.js";
import { startService } from "../service/start.js";
import { connectPrivately } from "../stack/local-stack.js";
import type { Order, Report } from "./app-process.js";
import { type DevFlags, namespaceOf } from "./flags.js";
import { createDevLogger } from "./logger.js";
import { sourceFiles } from "./source-files.js";

const [module = "", flagsText = ""] = process.argv.slice(2);

function report(said: Report): Promise<unknown> {
  return new Promise((sent) => process.send?.(said, undefined, undefined, sent));
}

async function fail(error: unknown): Promise<never> {
  const known = error instanceof SkaldError;
  const message = known ? messageOf(error) : `${module} has crashed: ${describeThrown(error, [])}`;
  await report({ type: "failed", code: known ? error.code : "invalid", message, files: sourceFiles() });
  process.exit(1);
}

async function serve(flags: DevFlags, lifetime: Lifetime): Promise<void> {
  const { signal, defer } = lifetime;
  const ordered = once(process, "message");
  const logger = await createDevLogger(flags.logLevel);
  const app = await unlessAborted(signal, loadApp(module, { dataDir: dataDirOf(module, flags), role: "all", logger }));
  defer(app.close);
  await report({ type: "loaded", labels: app.sagas.map(({ label }) => label), files: sourceFiles() });
  const [{ server }] = (await unlessAborted(signal, ordered)) as [Order];
  await startService(
    await connectPrivately(server, { namespace: namespaceOf(flags), logger }, lifetime),
    app,
    flags,
    lifetime,
  );
  await report({ type: "serving", files: sourceFiles() });
  await aborted(signal);
}

process.on("uncaughtException", fail);
process.on("disconnect", () => process.emit("SIGTERM"));
if (!process.connected) process.exit();
await withLifetime((lifetime) => serve(JSON.parse(flagsText), lifetime)).catch(fail);
process.exit();
