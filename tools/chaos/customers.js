// The load. Each customer starts a saga, meddles with it, waits a while, and notes all that it was told.
import { setTimeout as sleep } from "node:timers/promises";
import { createClient, SkaldError } from "../../dist/index.js";
import { Random } from "./random.js";

/** Long, so that a slow system is offered less work, and steps time out from faults and not from queues. */
const waitMs = 10_000;
const pauseAfterErrorMs = 250;

export function hasEnded({ status }) {
  return status === "completed" || status === "compensated" || status === "abandoned";
}

/**
 * A visit is one saga as its customer saw it: `{ saga, id, input, fate, told, errors }`. `fate` is `accepted` once any
 * request has shown the saga, `refused` after a definite no, and otherwise `unknown`.
 */
export class Customers {
  visits = [];
  accepted = 0;
  /** How many sagas their customers saw end. */
  served = 0;
  #bus;
  #options;
  #patient;
  #hasty;

  constructor(bus, options) {
    this.#bus = bus;
    this.#options = options;
    this.#patient = createClient(bus, { retryFor: "8s", timeout: "2s" });
    this.#hasty = createClient(bus, { retryFor: 0, timeout: "2s" });
  }

  /** Resolves once `isOver` holds and the last customer has left. */
  async run(isOver) {
    const queue = async () => {
      while (!isOver()) await this.#visit();
    };
    await Promise.all(Array.from({ length: this.#options.concurrency }, queue));
  }

  async #visit() {
    const { seed, workloads, shop } = this.#options;
    const number = this.visits.length;
    const random = new Random(seed, number);
    let ticket = random.next() * workloads.reduce((sum, { share }) => sum + share, 0);
    const workload = workloads.find(({ share }) => {
      ticket -= share;
      return ticket < 0;
    });
    const saga = workload.saga.name;
    const id = `${saga}-${number}`;
    const input = workload.input(random);
    const delay = workload.delay?.(number);
    const visit = { saga, id, input, delay, fate: "unknown", told: [], errors: [], beganAt: Date.now() };
    this.visits.push(visit);
    const note = (verb, request) => this.#note(visit, verb, request);
    const client = this.#patient;

    // One who asks only once is left not knowing whenever the request or its answer is lost.
    const hasty = random.chance(0.2);
    const twice = !hasty && random.chance(0.05);
    const cancelAfterMs = random.chance(0.04) ? random.between(0, 600) : undefined;
    const meddle = workload.meddler(random, visit);
    const wait = meddle || cancelAfterMs !== undefined ? 0 : waitMs;
    const start = () => note("start", (hasty ? this.#hasty : client).run(saga, { id, input, delay, wait }));
    await Promise.all([start(), twice && start()]);
    if (visit.fate !== "accepted") {
      if (hasty && visit.errors[0].code === "busy") visit.fate = "refused";
      return sleep(pauseAfterErrorMs);
    }
    await Promise.all([
      meddle?.({ bus: this.#bus, client, shop, note }),
      cancelAfterMs !== undefined && sleep(cancelAfterMs).then(() => note("cancel", client.cancel(saga, id))),
    ]);
    if (wait === 0) await note("get", client.outcome(saga, id, { wait: waitMs }));
    if (visit.told.some(hasEnded)) this.served++;
    if (random.chance(0.03)) await this.#comeBack(this.visits[random.between(0, number)], random);
  }

  /** Starts an earlier saga again, which by now may be archived or have changed hands many times. */
  async #comeBack(visit, random) {
    const { saga, id, input, delay, fate } = visit;
    if (fate === "refused") return;
    const other = fate === "accepted" && random.chance(0.3);
    const options = { id, input: other ? { ...input, other } : input, delay, wait: 0 };
    await this.#note(visit, other ? "otherStart" : "start", this.#patient.run(saga, options));
  }

  async #note(visit, verb, request) {
    try {
      const { status, version, startedAt, erasedAt, created, output, failure } = await request;
      visit.told.push({ verb, status, version, startedAt, erasedAt, created, output, failure, at: Date.now() });
      if (visit.fate !== "accepted") this.accepted++;
      visit.fate = "accepted";
    } catch (error) {
      if (!(error instanceof SkaldError)) throw error;
      visit.errors.push({ verb, code: error.code, message: error.message });
    }
  }
}
