import { join } from "node:path";
import { findNatsServer } from "../../broker/binary.js";
import { Broker } from "../../broker/server.js";
import { SkaldError } from "../../core/errors.js";
import { Service } from "./serve-process.js";

export interface StackOptions {
  readonly module: string;
  readonly dataDir: string;
  /** Takes what has to be done to stop it, also when the start fails halfway. */
  readonly defer: (action: () => unknown) => void;
  readonly notify: (message: string) => void;
}

export interface Stack {
  readonly url: string;
  readonly sagas: readonly string[];
  /** Rejects when one of the processes ends. */
  readonly failed: Promise<never>;
}

/** A broker, an application's participants and its engine, each in a process of its own. */
export async function startStack({ module, dataDir, defer, notify }: StackOptions): Promise<Stack> {
  const broker = await Broker.start({ dataDir: join(dataDir, "nats"), binary: await findNatsServer({ notify }) });
  defer(() => broker.kill());
  const serve = (role: Service["role"]): Service => {
    const service = new Service({ module, role, server: broker.url, dataDir });
    defer(() => service.kill());
    return service;
  };
  // One after the other: both load the module, which may create its tables as it loads.
  const participants = serve("participants");
  await participants.serving();
  const engine = serve("engine");
  const sagas = await engine.serving();

  const failed = Promise.race(
    Object.entries({ broker: broker.child, participants, engine }).map(async ([name, child]): Promise<never> => {
      const { code, signal } = await child.exited;
      const lastWords = child.stderr.trim().slice(-1000);
      throw new SkaldError("unavailable", `the private ${name} process ended with ${signal ?? code}: ${lastWords}`);
    }),
  );
  failed.catch(() => {});
  return { url: broker.url, sagas, failed };
}
