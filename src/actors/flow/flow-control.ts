import { isDeepStrictEqual } from "node:util";
import { type Command, commandName } from "../../core/contract.js";
import type { SagaDefinition } from "../../core/definition.js";
import { SkaldError } from "../../core/errors.js";
import type { Namespace } from "../../persistence/namespace.js";
import type { Bus, Subscription } from "../../transport/bus.js";
import { asBuffer } from "../../transport/jetstream/api.js";
import type { Outages } from "../cluster/outages.js";
import { CommandLimiter } from "./command-limiter.js";
import { FlowStream } from "./flow-stream.js";
import { KeyLines } from "./key-lines.js";
import { OwnerInquiry } from "./owner-inquiry.js";
import { PauseKeeper } from "./pause-keeper.js";

/** One engine's part in what holds across all engines: pauses, limits on commands, and queues by key. */
export class FlowControl {
  readonly pauses: PauseKeeper;
  readonly stream: FlowStream;
  readonly lines: KeyLines;
  /** Whether any saga has a queue in some version. */
  readonly hasQueues: boolean;
  /** By `participant.command`. */
  readonly limiters = new Map<string, CommandLimiter>();
  /** Called when the pauses are current, so that sending may go on. */
  onReady: () => void = () => {};
  readonly #owners: OwnerInquiry;
  readonly #subscription: Subscription;

  constructor(
    { bus, id: engine, namespace, outages }: { bus: Bus; id: string; namespace: Namespace; outages: Outages },
    sagas: readonly SagaDefinition[],
    commands: ReadonlyMap<string, Command>,
  ) {
    const targets = new Set([...sagas.map(({ name }) => name), ...commands.keys()]);
    this.pauses = new PauseKeeper(bus, outages, targets, () => this.onReady());
    this.#owners = new OwnerInquiry(bus, namespace.partitions);
    this.stream = new FlowStream(bus, namespace, outages, this.#owners);
    this.lines = new KeyLines(bus, namespace, this.stream, this.#owners);
    this.hasQueues = sagas.some(({ queue }) => queue);
    for (const [fullName, { participant, name, limit }] of commands) {
      const subject = bus.subjects.permits(participant, name);
      if (limit) this.limiters.set(fullName, new CommandLimiter(bus, engine, subject, limit));
    }
    for (const limiter of this.limiters.values()) this.stream.onDoubt.add(() => limiter.bookAgain());
    this.#subscription = bus.subscribe(bus.subjects.changed("permits"), ({ data }) => {
      const [writer, subject] = asBuffer(data).toString().split(" ");
      for (const limiter of this.limiters.values())
        if (limiter.subject === subject && writer !== engine) limiter.recheck();
    });
  }

  /** Makes the stream now if the definitions need it, so that a broker which refuses it stops the engine's start. */
  async prepare(): Promise<void> {
    if (this.limiters.size > 0 || this.hasQueues) await this.stream.ensure();
  }

  /** After the partitions have closed. */
  async stop(): Promise<void> {
    this.pauses.stop();
    this.#owners.stop();
    this.lines.stop();
    this.stream.stop();
    this.#subscription.unsubscribe();
    await Promise.all([...this.limiters.values()].map((limiter) => limiter.stop()));
  }
}

/** Every command that the sagas send, by `participant.command`. Throws if two of one name disagree on their limit. */
export function commandsOf(sagas: readonly SagaDefinition[]): Map<string, Command> {
  const commands = new Map<string, Command>();
  for (const step of sagas.flatMap(({ paths }) => [...paths.values()])) {
    if (!("command" in step)) continue;
    const name = commandName(step.command);
    const known = commands.get(name);
    if (known && !isDeepStrictEqual(known.limit, step.command.limit)) {
      throw new SkaldError("invalid", `two contracts give the command ${name} different limits`);
    }
    commands.set(name, step.command);
  }
  return commands;
}
