// The engine's side of `admin.erase`. It keeps no record of how far it has come: a repeat does every step again.
import pLimit from "p-limit";
import { commandName } from "../../core/contract.js";
import { type ErasureReport, erasureIn } from "../../core/erasure.js";
import { SkaldError } from "../../core/errors.js";
import type { SagaEvent } from "../../core/events.js";
import { replay } from "../../core/evolve.js";
import { sagaKey, splitSagaKey } from "../../core/names.js";
import type { ErasedRun } from "../../participants/erasure.js";
import { deleteLettersOf } from "../../persistence/dead-letters.js";
import { partitionOf } from "../../persistence/namespace.js";
import { type EraseRequest, type Pending, readEraseRequest } from "../../transport/erase-request.js";
import type { PartitionRequest } from "../../transport/requests.js";
import type { EngineContext } from "../context.js";
import { journalOf } from "../saga/paged-journal.js";
import { Jobs } from "./jobs.js";
import { eraseAtParticipants } from "./participants.js";
import type { PartitionErasure } from "./partition-erasure.js";

type Route = (partition: number, request: PartitionRequest) => Promise<object>;

const partitionsAtOnce = 4;

export class Erasures {
  readonly #context: EngineContext;
  readonly #route: Route;
  readonly #jobs = new Jobs<ErasureReport>();

  constructor(context: EngineContext, route: Route) {
    this.#context = context;
    this.#route = route;
  }

  answer(body: Record<string, unknown>): Promise<ErasureReport | Pending> {
    const request = readEraseRequest(body);
    return this.#jobs.answer(request, () => this.#erase(request));
  }

  async #erase(request: EraseRequest): Promise<ErasureReport> {
    const { bus, namespace } = this.#context;
    const { erase: target, by } = request;
    const partitions =
      target.id === undefined
        ? Array.from({ length: namespace.partitions }, (_, number) => number)
        : [partitionOf(sagaKey(target.saga, target.id), namespace.partitions)];
    const shares = await pLimit(partitionsAtOnce).map(partitions, (number) => this.#eraseIn(number, request));
    const keys = shares.flatMap((share) => share.keys).sort();
    const remnants = shares.flatMap((share) => share.remnants);
    if (keys.length + remnants.length === 0) {
      throw new SkaldError("notFound", target.id === undefined ? "no saga has that ref" : "the saga has expired");
    }
    const runs: ErasedRun[] = [];
    const erased = [];
    for (const key of keys) {
      const { saga, id } = splitSagaKey(key);
      const events = await this.#journalOf(saga, id);
      const erasure = erasureIn(events);
      if (!erasure) throw new SkaldError("unavailable", `${key} is not erased yet`);
      erased.push({ saga, id, ...erasure });
      runs.push(this.#runOf(saga, id, events));
    }
    if (keys.length > 0) {
      await deleteLettersOf(bus, new Set(keys));
      remnants.push(...(await eraseAtParticipants(bus, runs)));
    }
    bus.logger.info({ by, sagas: keys.length, remnants: remnants.length }, "sagas were erased");
    return { erased, remnants, complete: remnants.length === 0 };
  }

  async #eraseIn(partition: number, request: EraseRequest): Promise<PartitionErasure> {
    for (;;) {
      const answer = (await this.#route(partition, request)) as PartitionErasure | Pending;
      if (!("pending" in answer)) return answer;
    }
  }

  #journalOf(saga: string, id: string): Promise<SagaEvent[]> {
    const partition = partitionOf(sagaKey(saga, id), this.#context.namespace.partitions);
    const request = { saga, id, action: { type: "get" }, waitMs: 0, until: undefined, history: false } as const;
    return journalOf((inspection) => this.#route(partition, inspection), request);
  }

  #runOf(saga: string, id: string, events: readonly SagaEvent[]): ErasedRun {
    const { runId, tasks, end } = replay(saga, id, events);
    const rows = tasks.flatMap(({ command, key }) => (command ? [{ command, key }] : []));
    if (end?.status !== "abandoned") return { saga, id, runId, rows, searched: [] };
    const steps = this.#context.definitions.all.flatMap(({ name, paths }) =>
      name === saga ? [...paths.values()] : [],
    );
    const searched = new Set(steps.flatMap((step) => ("command" in step ? [commandName(step.command)] : [])));
    return { saga, id, runId, rows, searched: [...searched] };
  }
}
