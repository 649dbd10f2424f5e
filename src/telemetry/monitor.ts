import { once } from "node:events";
import { createServer, type IncomingMessage, type Server, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { collectDefaultMetrics, Registry } from "prom-client";
import { messageOf, SkaldError } from "../core/errors.js";
import type { Bus } from "../transport/bus.js";
import type { Address } from "./address.js";
import { EngineMetrics } from "./engine-metrics.js";
import { ParticipantMetrics } from "./participant-metrics.js";

/** The metrics and the health of one engine and any participants. */
export class Monitor {
  readonly #registry = new Registry();
  /** @internal */
  readonly engine: EngineMetrics = new EngineMetrics(this.#registry);
  /** @internal */
  readonly participants: ParticipantMetrics = new ParticipantMetrics(this.#registry);
  readonly #checks = new Map<string, () => string | undefined>();
  #server: Server | undefined;
  #scrape: Promise<string> | undefined;

  /** Where it listens, if it does. */
  get url(): string | undefined {
    const bound = this.#server?.address() as AddressInfo | null | undefined;
    if (!bound) return undefined;
    return `http://${bound.family === "IPv6" ? `[${bound.address}]` : bound.address}:${bound.port}`;
  }

  /** Why this process should get no work now. Empty when it is ready. */
  problems(): string[] {
    if (this.#checks.size === 0) return ["nothing has started yet"];
    return [...this.#checks].flatMap(([part, check]) => {
      const problem = check();
      return problem ? [`${part} ${problem}`] : [];
    });
  }

  /** In Prometheus's text format. Scrapes that overlap share one count of the live sagas. */
  metrics(): Promise<string> {
    const scrape = async (): Promise<string> => {
      await this.engine.read();
      this.participants.read();
      return this.#registry.metrics();
    };
    this.#scrape ??= scrape().finally(() => {
      this.#scrape = undefined;
    });
    return this.#scrape;
  }

  /** Answers `/metrics`, `/livez` and `/readyz`, and anything else with 404. */
  readonly handle = (request: IncomingMessage, response: ServerResponse): void => {
    const send = (status: number, text: string, type = "text/plain; charset=utf-8"): void => {
      response.writeHead(status, { "Content-Type": type, "Cache-Control": "no-store" }).end(text);
    };
    const path = request.url?.split("?", 1)[0];
    if (path === "/livez") send(200, "ok\n");
    else if (path === "/readyz") {
      const problems = this.problems();
      send(problems.length > 0 ? 503 : 200, `${problems.join("\n") || "ok"}\n`);
    } else if (path === "/metrics") {
      this.metrics().then(
        (text) => send(200, text, this.#registry.contentType),
        (error) => send(500, `${messageOf(error)}\n`),
      );
    } else send(404, "there are /metrics, /livez and /readyz\n");
  };

  /** Stops listening. */
  async stop(): Promise<void> {
    if (!this.#server?.listening) return;
    const closed = once(this.#server.close(), "close");
    this.#server.closeAllConnections();
    await closed;
  }

  /** @internal Makes readiness depend on a part, in place of an earlier part of that name. */
  require(part: string, bus: Bus, problem: () => string | undefined): void {
    this.#checks.set(part, () => (bus.connected ? problem() : "is not connected to NATS"));
  }

  /** @internal */
  async listen({ host, port }: Address): Promise<void> {
    this.#server = createServer(this.handle).listen(port, host);
    await once(this.#server, "listening").catch((error) => {
      const code = error.code === "EADDRINUSE" ? "conflict" : "invalid";
      throw new SkaldError(code, `cannot serve metrics on ${host}:${port}: ${messageOf(error)}`);
    });
    // Only here: a service that serves the metrics itself has its own figures for the process, under the same names.
    collectDefaultMetrics({ register: this.#registry });
  }
}
