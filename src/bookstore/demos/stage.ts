import { setTimeout as sleep } from "node:timers/promises";
import type { Lifetime } from "../../cli/lifetime.js";
import { createLogger } from "../../cli/logger.js";
import { outcomeOf, traceOf } from "../../cli/render/trace.js";
import type { EngineFlags } from "../../cli/service/options.js";
import { startService } from "../../cli/service/start.js";
import { LocalStack } from "../../cli/stack/local-stack.js";
import { type Client, createClient } from "../../client/client.js";
import type { SagaDefinition } from "../../core/definition.js";
import type { Answer } from "../../core/protocol.js";
import type { Participant } from "../../participants/implement.js";
import type { RunningParticipants } from "../../participants/start.js";
import type { Bus } from "../../transport/bus.js";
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
    readonly stack: LocalStack,
    readonly bus: Bus,
    readonly shop: Bookstore,
  ) {
    this.client = createClient(bus);
  }

  static async open(lifetime: Lifetime): Promise<Stage> {
    const stack = await LocalStack.start(lifetime);
    // The faults are staged and the trace tells of them, so their warnings would only be noise.
    const bus = await stack.connect({ logger: await createLogger("silent") });
    const shop = await openBookstore({ dataDir: stack.dataDir, only: [] });
    lifetime.defer(shop.close);
    return new Stage(stack, bus, shop);
  }

  async serve(participants: readonly Participant[]): Promise<RunningParticipants> {
    const service = await startService(this.bus, { participants }, {}, this.stack.lifetime);
    return service.participants as RunningParticipants;
  }

  /** Runs an engine, and all participants but the one named `without`. */
  async orchestrate({ without, ...flags }: EngineFlags & { without?: string } = {}): Promise<Variants> {
    const variants = await withVariants(this.shop);
    const participants = variants.participants.filter(({ name }) => name !== without);
    await startService(
      this.bus,
      { sagas, participants },
      { partitions: 1, data: this.stack.dataDir, ...flags },
      this.stack.lifetime,
    );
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
    const { signal } = this.stack.lifetime;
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
