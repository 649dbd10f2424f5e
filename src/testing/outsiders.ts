// Plays those whom a saga waits for on purpose: the senders of its signals, and providers with their webhooks.
import { pathOf } from "../core/definition.js";
import { SkaldError } from "../core/errors.js";
import { toOptionalPayload } from "../core/payload.js";
import type { Task } from "../core/state.js";
import type { Player } from "./player.js";
import type { SimulatedNetwork } from "./simulated-network.js";
import type { Action, Message, Stage } from "./stage.js";

export class Outsiders {
  readonly #stage: Stage;
  readonly #player: Player;
  readonly #network: SimulatedNetwork;
  /** The steps whose signal or verdict is on its way. */
  readonly #served = new Set<string>();

  constructor(stage: Stage, player: Player, network: SimulatedNetwork) {
    this.#stage = stage;
    this.#player = player;
    this.#network = network;
  }

  /** Its part of a state's key. */
  get state(): unknown {
    return [...this.#served];
  }

  /** A signal inside `each` can come early only if the case names its item. */
  async offerEarlySignals(): Promise<void> {
    const { entrant, definition, saga, prefix } = this.#player;
    for (const name of Object.keys(entrant.signals ?? {})) {
      const path = pathOf(name);
      if (definition.paths.get(path)?.kind !== "wait") {
        if (this.#stage.check.migrateTo?.paths.get(path)?.kind === "wait") continue;
        throw new SkaldError(
          "invalid",
          `the check has signal ${name}, which saga ${definition.name} does not wait for`,
        );
      }
      const inEach = [...definition.paths].some(([outer, { kind }]) => kind === "each" && path.startsWith(`${outer}.`));
      if ((inEach && name === path) || saga.state.tasks.some(({ step }) => step === name)) continue;
      if (!this.#stage.faults.choose(`${prefix}signal ${name}`, ["early"])) continue;
      this.#stage.tellFault(this.#player, `signal ${name} comes before the saga waits for it`);
      this.#served.add(name);
      await this.#signal(name);
    }
  }

  sendDue(): void {
    const { entrant, saga } = this.#player;
    for (const task of saga.state.tasks) {
      if (task.phase !== "running" || this.#served.has(task.step)) continue;
      const signals = entrant.signals ?? {};
      const signalled =
        task.kind === "wait" && [task.step, pathOf(task.step)].some((name) => Object.hasOwn(signals, name));
      if (!signalled && !(task.deferred && this.#stage.world.finishPending)) continue;
      this.#served.add(task.step);
      this.#stage.queue.push(this.#onItsWay(signalled ? "signal" : "webhook", task));
    }
  }

  #onItsWay(kind: "signal" | "webhook", task: Task): Message {
    return {
      name: `${this.#player.prefix}${kind} ${task.step}`,
      carry: () => (kind === "signal" ? this.#carrySignal(task) : this.#carryVerdict(task)),
      state: () => task.key,
    };
  }

  async #carrySignal(task: Task): Promise<void> {
    const name = task.step;
    const [stage, player] = [this.#stage, this.#player];
    const place = await stage.approach(player, `signal ${name}`);
    const fault = stage.faultOf(player, place, ["lateRequest", "repeat"], this.#onItsWay("signal", task));
    if (fault === "reorder") return;
    if (fault !== "lateRequest") await this.#signal(name);
    if (!fault) return;
    stage.tellFault(player, `signal ${name} ${fault === "repeat" ? "is sent twice" : "comes after its time is up"}`);
    const isDue = (): boolean => !player.saga.effects.some((due) => due.type === "timer" && due.task?.step === name);
    stage.delayed.push({ isDue, release: () => this.#signal(name), state: () => ["signal", task.key] });
  }

  async #signal(name: string): Promise<void> {
    const { signals = {} } = this.#player.entrant;
    const data = toOptionalPayload(signals[Object.hasOwn(signals, name) ? name : pathOf(name)], `signals.${name}`);
    try {
      await this.#player.saga.feed({ type: "signal", name, signalId: name, data });
    } catch (error) {
      if (!(error instanceof SkaldError)) throw error;
      if (error.code !== "tooLate") throw new SkaldError(error.code, `the check's signal ${name}: ${error.message}`);
      this.#stage.tell(this.#player, `signal ${name} is refused as too late`);
    }
  }

  async #carryVerdict(task: Task): Promise<void> {
    const [stage, player] = [this.#stage, this.#player];
    const { key, step } = task;
    const what = `webhook ${step}`;
    const place = await stage.approach(player, what);
    const kinds = ["lateVerdict", "lateRequest", "repeat"] as const;
    const fault = stage.faultOf(player, place, kinds, this.#onItsWay("webhook", task));
    if (fault === "reorder") return;
    const isDue = this.#network.untilOtherOp(key, "run");
    if (fault === "lateVerdict") {
      stage.tellFault(player, `the provider does not decide ${step} until its time is up`);
      stage.delayed.push({ isDue, release: async () => (await this.#decide(task))(), state: () => ["verdict", key] });
      return;
    }
    const webhook = await this.#decide(task);
    if (fault !== "lateRequest") await webhook();
    if (!fault) return;
    stage.tellFault(player, `${what} ${fault === "repeat" ? "is copied, and the copy is" : "is"} delayed`);
    stage.delayed.push({ isDue, release: webhook, state: () => ["webhook", key] });
  }

  /** Has the provider decide, and returns its webhook. */
  async #decide({ key, step, command = "", input = null }: Task): Promise<Action> {
    const { saga, id } = this.#player.saga.state;
    this.#stage.tell(this.#player, `the provider decides ${step}`);
    const { calls, world } = this.#stage;
    const pending = { key, saga, id, step, command, input };
    const webhook = await calls.run(`decide ${key}`, () => world.finishPending?.(pending));
    if (typeof webhook !== "function" && !calls.recalls)
      throw new SkaldError("invalid", "finishPending must return the webhook, a function");
    return async () => {
      this.#stage.tell(this.#player, `webhook ${step} arrives`);
      await calls.run(`webhook ${key}`, () => webhook?.());
      this.#network.hasten(key);
    };
  }
}
