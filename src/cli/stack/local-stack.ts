import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { findNatsServer } from "../../broker/binary.js";
import { Broker } from "../../broker/server.js";
import type { Bus } from "../../transport/bus.js";
import { type ConnectOptions, connect } from "../../transport/connect.js";
import { type Lifetime, unlessAborted } from "../lifetime.js";
import { type ServeOptions, ServeProcess } from "./serve-process.js";

export interface StackOptions {
  /** Holds the application's databases, and the broker's streams under `nats`. Default: a folder that is thrown away. */
  readonly dataDir?: string;
  /** Starts another kind of broker than a plain one on a free port. */
  readonly startBroker?: (place: { readonly binary: string; readonly dataDir: string }) => Promise<Broker>;
}

export interface ServeProcesses {
  readonly participants: ServeProcess;
  readonly engine: ServeProcess;
  readonly sagas: readonly string[];
}

/**
 * A private broker and what runs on it, for `skald dev`, the demos, load tests and benchmarks. An application runs in this
 * process by `startService` on `connect()`, or in others by `spawn`. All of it ends with the lifetime, last first.
 */
export class LocalStack {
  private constructor(
    readonly lifetime: Lifetime,
    readonly dataDir: string,
    readonly broker: Broker,
  ) {}

  static async start(lifetime: Lifetime, options: StackOptions = {}): Promise<LocalStack> {
    const { dataDir = temporaryFolder(lifetime), startBroker = Broker.start } = options;
    const binary = await unlessAborted(lifetime.signal, findNatsServer({ notify: console.error }));
    const broker = await startBroker({ binary, dataDir: join(dataDir, "nats") });
    lifetime.defer(() => (options.dataDir === undefined ? broker.kill() : broker.stop()));
    return new LocalStack(lifetime, dataDir, broker);
  }

  connect(options: PrivateOptions = {}): Promise<Bus> {
    return connectPrivately(this.broker.url, options, this.lifetime);
  }

  spawn(module: string, role: ServeOptions["role"], flags?: readonly string[]): ServeProcess {
    const child = new ServeProcess({ module, role, flags, server: this.broker.url, dataDir: this.dataDir });
    this.lifetime.defer(() => child.kill());
    return child;
  }

  /** Runs an application as in production, with its participants in one process and its engine in another. */
  async spawnApart(module: string, flags?: readonly string[]): Promise<ServeProcesses> {
    // One after the other: both load the module, which may create its tables as it loads.
    const participants = this.spawn(module, "participants", flags);
    await participants.serving();
    const engine = this.spawn(module, "engine", flags);
    return { participants, engine, sagas: await engine.serving() };
  }
}

type PrivateOptions = Pick<ConnectOptions, "namespace" | "logger">;

/** The user's variables are meant for another server. Only the keys count, as they do for stores and for spawned processes. */
export async function connectPrivately(server: string, options: PrivateOptions, { defer }: Lifetime): Promise<Bus> {
  const { SKALD_KEYS, SKALD_KEYS_FILE } = process.env;
  const bus = await connect({ ...options, server, env: { SKALD_KEYS, SKALD_KEYS_FILE } });
  defer(() => bus.close());
  return bus;
}

function temporaryFolder({ defer }: Lifetime): string {
  const folder = mkdtempSync(join(tmpdir(), "skald-"));
  defer(() => rmSync(folder, { recursive: true, force: true, maxRetries: 5 }));
  return folder;
}
