import { existsSync } from "node:fs";
import { join } from "node:path";
import type { Child } from "../../broker/child.js";
import { SkaldError } from "../../core/errors.js";
import { checkName } from "../../core/names.js";
import type { Bus } from "../../transport/bus.js";
import { openBus } from "../connection.js";
import type { Lifetime } from "../lifetime.js";
import { createLogger } from "../logger.js";
import { printable } from "../render/output.js";
import { LocalStack } from "../stack/local-stack.js";
import { forgetRealSystems } from "../stack/serve-process.js";
import type { LoadFlags } from "./flags.js";
import { type Input, readInputs } from "./inputs.js";
import { ampleStock, bookstoreOrders } from "./orders.js";

/** What `skald load` is aimed at. */
export interface Target {
  readonly bus: Bus;
  readonly saga: string;
  readonly inputs: readonly Input[];
  /** Rejects if a process of the private stack ends. */
  readonly failed?: Promise<never>;
}

const serverFlags = "namespace user password token creds nkey tlsca tlscert tlskey inboxPrefix data".split(" ");

const refuse = (problem: string): SkaldError => new SkaldError("invalid", problem);
const notify = (message: string): void => console.error(printable(message));

export async function privateTarget(module: string, flags: LoadFlags, lifetime: Lifetime): Promise<Target> {
  const stray = serverFlags.find((name) => name in flags)?.replace("inboxPrefix", "inbox-prefix");
  if (stray) throw refuse(`--${stray} needs --server: without that, skald load runs a private stack`);
  const inputs = await inputsFor(module, flags);
  if (process.env.NATS_URL) notify("Using a private stack, not NATS_URL. To load a running system, give --server.");
  forgetRealSystems();
  const stack = await LocalStack.start(lifetime);
  if (module === "bookstore") await restock(stack.dataDir);
  const { sagas, ...processes } = await stack.spawnApart(module);
  const saga = flags.saga ?? (sagas.length === 1 ? sagas[0] : undefined);
  if (saga === undefined || !sagas.includes(saga)) throw refuse(`--saga must be one of: ${sagas.join(", ")}`);
  const bus = await stack.connect({ logger: await createLogger(flags.logLevel ?? "silent") });
  const failed = firstExit({ broker: stack.broker.child, ...processes });
  failed.catch(() => {});
  return { bus, saga, inputs, failed };
}

function firstExit(children: Readonly<Record<string, Child>>): Promise<never> {
  return Promise.race(
    Object.entries(children).map(async ([name, child]): Promise<never> => {
      const { code, signal } = await child.exited;
      const lastWords = child.stderr.trim().slice(-1000);
      throw new SkaldError("unavailable", `the private ${name} process ended with ${signal ?? code}: ${lastWords}`);
    }),
  );
}

export async function serverTarget(module: string | undefined, flags: LoadFlags, { defer }: Lifetime): Promise<Target> {
  const bookstore = module === "bookstore";
  if (module !== undefined && !bookstore) throw refuse("with --server no module is run: name the saga with --saga");
  // The bookstore is no default here, or made-up orders could reach a real saga that is also named checkout.
  const saga = flags.saga ?? (bookstore ? "checkout" : undefined);
  if (saga === undefined) throw refuse("with --server, give --saga and --inputs, or the argument bookstore");
  if (flags.data !== undefined && !bookstore) throw refuse("--data is for the bookstore only");
  if (flags.data !== undefined && !existsSync(join(flags.data, "inventory.db"))) {
    throw refuse(`--data ${flags.data} holds no bookstore`);
  }
  const inputs = await inputsFor(module, flags);
  const bus = await openBus(flags);
  defer(() => bus.close());
  if (bookstore && (flags.data || process.env.BOOKSTORE_POSTGRES_URL)) await restock(flags.data);
  else if (bookstore) notify("Not restocking the bookstore: that takes --data or BOOKSTORE_POSTGRES_URL.");
  return { bus, saga: checkName(saga, "--saga"), inputs };
}

async function inputsFor(module: string | undefined, { inputs }: LoadFlags): Promise<readonly Input[]> {
  if (inputs !== undefined) return readInputs(inputs);
  if (module === "bookstore") return bookstoreOrders;
  throw refuse("give the saga's inputs with --inputs: a file with one JSON value a line");
}

async function restock(dataDir: string | undefined): Promise<void> {
  const { openBookstore } = await import("../../bookstore/index.js");
  // A folder that was named wins over the variable.
  const shop = await openBookstore({ dataDir, only: [], ...(dataDir && { postgresUrl: "" }) });
  await shop.restock(ampleStock).finally(() => shop.close());
}
