import { randomBytes } from "node:crypto";
import { relative } from "node:path";
import colors from "picocolors";
import { isPortTaken } from "../../broker/child.js";
import { Broker } from "../../broker/server.js";
import { createClient } from "../../client/client.js";
import { SkaldError } from "../../core/errors.js";
import { startConsole } from "../../operator/console/server.js";
import { findHeld } from "../../operator/held.js";
import type { Bus } from "../../transport/bus.js";
import type { ConnectionFlags } from "../connection.js";
import { exitCodes } from "../exit.js";
import { type Lifetime, unlessAborted } from "../lifetime.js";
import { shellWord } from "../render/output.js";
import { commandLine } from "../render/screen.js";
import { outcomeOf, traceOf } from "../render/trace.js";
import { dataDirOf } from "../service/options.js";
import { LocalStack } from "../stack/local-stack.js";
import { loadDevApp } from "./dev-app.js";
import { type DevFlags, namespaceOf } from "./flags.js";
import { lockFolder } from "./folder-lock.js";
import { createDevLogger } from "./logger.js";
import { devServerName } from "./server-name.js";

const usualPort = 4222;

export async function runDev(module: string, flags: DevFlags, lifetime: Lifetime): Promise<void> {
  const { signal, defer } = lifetime;
  // A check that is interrupted has not passed.
  if (flags.once) process.exitCode = exitCodes.failed;
  const dataDir = dataDirOf(module, flags);
  const logger = await createDevLogger(flags.logLevel);
  const app = await loadDevApp(module, flags, logger, lifetime);
  defer(lockFolder(dataDir));
  const stack = await LocalStack.start(lifetime, {
    dataDir,
    startBroker: (place) => startDevBroker(place, flags.port),
  });
  const { broker } = stack;
  const bus = await stack.connect({ namespace: namespaceOf(flags), logger });
  await app.serve(bus, broker.url);
  const shown = relative(".", dataDir).startsWith("..") ? dataDir : relative(".", dataDir) || ".";
  console.log(`Serving ${module} on ${broker.url}, with its data in ${shown}`);

  const held = (await findHeld(bus)).length > 0;
  if (held) console.log(heldAdvice(shown, { server: broker.url, namespace: flags.namespace }));
  const right = !held && (module !== "bookstore" || (await playTour(bus, dataDir, lifetime)));
  process.exitCode = right ? exitCodes.ok : exitCodes.failed;
  if (flags.once) return;
  const { url, stop } = await startConsole(bus);
  defer(stop);
  console.log(
    `\nThe console is at ${url}\n\n${invitation(module, app.labels, bus, broker)}\n\n${app.reloads ? "A save reloads it. " : ""}Ctrl-C stops it.`,
  );
  await unlessAborted(signal, broker.child.exited);
  throw new SkaldError("unavailable", `the private nats-server has exited: ${broker.child.lastWords}`);
}

/** The usual cause is a data folder that was deleted, while the participants keep their databases elsewhere. */
function heldAdvice(dataDir: string, flags: ConnectionFlags): string {
  const release = commandLine({ verb: "release", operands: [], flags: ["--all", "--reason", "reset"] }, flags);
  return `No saga can run, since the databases remember sagas that ${dataDir} has lost: empty them and delete that folder to start afresh, or keep them and run npx ${release}`;
}

/** On the usual port, other commands need no `--server`. */
export async function startDevBroker(
  options: { readonly binary: string; readonly dataDir: string },
  port: number | undefined,
  preferredPort: number = usualPort,
): Promise<Broker> {
  const named = { ...options, config: `server_name: ${devServerName()}` };
  try {
    return await Broker.start({ ...named, port: port ?? preferredPort });
  } catch (error) {
    if (!isPortTaken(error)) throw error;
    if (port !== undefined) throw new SkaldError("conflict", `port ${port} is taken`);
    console.error(`Port ${preferredPort} is taken, so other commands need the --server that is printed below.`);
    return Broker.start(named);
  }
}

/** Returns whether every outcome was right. */
async function playTour(bus: Bus, dataDir: string, { signal, defer }: Lifetime): Promise<boolean> {
  const { checkout, openBookstore } = await import("../../bookstore/index.js");
  const { tour } = await import("../../bookstore/tour.js");
  const shop = await openBookstore({ dataDir, only: [] });
  defer(shop.close);
  const play = async (): Promise<boolean> => {
    let right = true;
    for await (const { title, answer, found, wrong } of tour(createClient(bus), shop)) {
      signal.throwIfAborted();
      console.log(`\n${colors.bold(title)}\n${traceOf(answer, checkout).join("\n")}`);
      console.log(`  ${answer.saga}/${answer.id} ${outcomeOf(answer)}\n  In the shop's records: ${found}`);
      if (wrong) console.log(colors.red(`  WRONG: ${wrong}`));
      right &&= !wrong;
    }
    return right;
  };
  // The outage is staged and the trace tells of it, so its warnings would only be noise.
  const { level } = bus.logger;
  if (level === "warn") bus.logger.level = "error";
  const right = await unlessAborted(signal, play());
  bus.logger.level = level;
  return right;
}

function invitation(module: string, labels: readonly string[], { subjects }: Bus, { port, url }: Broker): string {
  const saga = labels[0]?.split(".")[0];
  if (saga === undefined) return "It has participants only, so start an engine with skald serve.";
  const server = port === usualPort && !process.env.NATS_URL ? "" : ` --server ${url}`;
  const namespace = subjects.namespace === "skald" ? "" : ` --namespace ${subjects.namespace}`;
  const start = (input: string): string => `npx skald start ${saga}${server}${namespace} --wait --input ${input}`;
  if (module !== "bookstore") return `Start a saga from another terminal in this folder:\n\n  ${start("'<JSON>'")}`;
  const input = { books: [{ title: "Middlemarch", quantity: 1 }] };
  const request = JSON.stringify({ id: `order-${randomBytes(3).toString("hex")}`, input, waitMs: 4000 });
  return [
    "Buy a book from another terminal in this folder:",
    `  ${start(shellWord(JSON.stringify(input)))}`,
    "or with any NATS client:",
    `  nats request${server} ${subjects.request("start", saga)} ${shellWord(request)}`,
  ].join("\n\n");
}
