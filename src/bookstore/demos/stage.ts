import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { type EngineOptions, startEngine } from "../../actors/engine.js";
import { findNatsServer } from "../../broker/binary.js";
import { Broker } from "../../broker/server.js";
import type { Lifetime } from "../../cli/lifetime.js";
import { createLogger } from "../../cli/logger.js";
import { outcomeOf, traceOf } from "../../cli/render/trace.js";
import { type Client, createClient } from "../../client/client.js";
import type { SagaDefinition } from "../../core/definition.js";
import type { Answer } from "../../core/protocol.js";
import type { Participant } from "../../participants/implement.js";
import { type RunningParticipants, startParticipants } from "../../participants/start.js";
import type { Bus } from "../../transport/bus.js";
import { connect } from "../../transport/connect.js";
import type { Line } from "../contracts.js";
import { type Bookstore, type BookstoreState, openBookstore } from "../index.js";
import { sagas, type Variants, withVariants } from "../variants/open.js";

export interface Ending {
  readonly orders: string;
  readonly stock: string;
  readonly captured: string;
  readonly provider?: string;
  readonly shipments: string;
  readonly mails?: string;
}

export interface Demo {
  readonly title: string;
  play(stage: Stage): Promise<void>;
  /** What the services' records must show afterwards. It is only compared, and never printed as the result. */
  readonly ending: Ending;
  /** Set for a demo of what goes wrong, whose records must contradict each other. */
  readonly broken?: boolean;
}

export const dune = (quantity: number): Line => ({ title: "Dune", quantity });
export const middlemarch = (quantity: number): Line => ({ title: "Middlemarch", quantity });

/** How a new bookstore ends when its one order has failed. */
export function nothingSold(reason: string): Ending {
  const orders = `order-1 Cancelled (${reason})`;
  return { orders, stock: "Dune 3, Middlemarch 5", captured: "0.00 EUR", shipments: "none" };
}

export const twoDuneSold: Ending = {
  orders: "order-1 Paid",
  stock: "Dune 1, Middlemarch 5",
  captured: "60.00 EUR",
  provider: "charge",
  shipments: "track-1",
  mails: "confirmation",
};

const patienceMs = 60_000;

/** A private broker and a new bookstore, in a folder that is thrown away. */
export class Stage {
  /** What `expect` has found wrong on the way. */
  readonly wrong: string[] = [];
  readonly client: Client;

  private constructor(
    readonly lifetime: Lifetime,
    readonly dataDir: string,
    readonly url: string,
    readonly bus: Bus,
    readonly shop: Bookstore,
  ) {
    this.client = createClient(bus);
  }

  static async open(lifetime: Lifetime): Promise<Stage> {
    const { defer } = lifetime;
    const dataDir = mkdtempSync(join(tmpdir(), "skald-demo-"));
    defer(() => rmSync(dataDir, { recursive: true, force: true, maxRetries: 5 }));
    const binary = await findNatsServer({ notify: console.error });
    const broker = await Broker.start({ dataDir: join(dataDir, "nats"), binary });
    defer(() => broker.kill());
    // The faults are staged and the trace tells of them, so their warnings would only be noise.
    const bus = await connect({ server: broker.url, logger: await createLogger("silent"), env: {} });
    defer(() => bus.close());
    const shop = await openBookstore({ dataDir, only: [] });
    defer(shop.close);
    return new Stage(lifetime, dataDir, broker.url, bus, shop);
  }

  async serve(participants: readonly Participant[]): Promise<RunningParticipants> {
    const running = await startParticipants(this.bus, participants);
    this.lifetime.defer(running.stop);
    return running;
  }

  /** Runs an engine, and all participants but the one named `without`. */
  async orchestrate({ without, ...options }: Partial<EngineOptions> & { without?: string } = {}): Promise<Variants> {
    const variants = await withVariants(this.shop);
    await this.serve(variants.participants.filter(({ name }) => name !== without));
    const engine = await startEngine(this.bus, { sagas, partitions: 1, signal: this.lifetime.signal, ...options });
    this.lifetime.defer(() => engine.stop());
    return variants;
  }

  say(text: string): void {
    console.log(`\n${text}`);
  }

  /** Prints what was found, and notes it if the demo is meant to show something else. */
  expect(what: string, found: string, wanted: string): void {
    this.say(`${what}: ${found}`);
    if (found !== wanted) this.wrong.push(`${what} should be ${wanted}`);
  }

  async until(what: string, check: (state: BookstoreState) => unknown): Promise<void> {
    const { signal } = this.lifetime;
    for (const deadline = Date.now() + patienceMs; Date.now() < deadline; await sleep(20, undefined, { signal })) {
      if (await check(await this.shop.state())) return;
    }
    throw new Error(`gave up waiting for ${what}`);
  }

  untilMails(count: number): Promise<void> {
    return this.until("the mails", ({ mails }) => mails.length >= count);
  }

  async start(saga: SagaDefinition, id: string, ...books: Line[]): Promise<void> {
    await this.client.start(saga, { id, input: { books } });
  }

  /** Waits until a step has failed an attempt, as it does while its outside system is down. */
  untilFailing({ name }: SagaDefinition, id: string, step: string): Promise<void> {
    return this.until(`an attempt at ${step}`, async () => {
      const { history } = await this.client.get(name, id, { history: true });
      return history?.some((line) => line.type === "attemptFailed" && line.step === step);
    });
  }

  /** Waits for a saga's end, and prints its trace. A saga from an outbox may not have started yet. */
  async trace(saga: SagaDefinition, id: string): Promise<Answer<unknown>> {
    await this.until(`${saga.name}/${id} to end`, async () => {
      const known = await this.client.outcome(saga, id, { wait: 1000 }).catch((error) => {
        if (error.code !== "notFound") throw error;
      });
      return known?.endedAt;
    });
    const answer = await this.client.get(saga, id, { history: true });
    this.say(`${traceOf(answer, saga).join("\n")}\n  ${saga.name}/${id} ${outcomeOf(answer)}`);
    return answer;
  }

  async run(saga: SagaDefinition, id: string, ...books: Line[]): Promise<Answer<unknown>> {
    await this.start(saga, id, ...books);
    return this.trace(saga, id);
  }
}
