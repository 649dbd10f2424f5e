import { startService } from "../../src/cli/service/start.js";
import { LocalStack } from "../../src/cli/stack/local-stack.js";
import { cleanUp } from "./cleanup.js";

/** An application in this process on a private broker, as under `skald dev`. `flags` are the engine's. */
export async function startStack(app, { namespace, logger, ...flags } = {}) {
  const lifetime = { signal: new AbortController().signal, defer: cleanUp };
  const stack = await LocalStack.start(lifetime);
  const bus = await stack.connect({ namespace, logger });
  return { url: stack.broker.url, bus, ...(await startService(bus, app, { partitions: 1, ...flags }, lifetime)) };
}
