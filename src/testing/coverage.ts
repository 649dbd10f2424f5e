import type { Subscription } from "../choreography/subscription.js";
import { type Command, commandName } from "../core/contract.js";
import { pathOf, type SagaDefinition } from "../core/definition.js";
import { messageOf, SkaldError } from "../core/errors.js";
import type { Verdict } from "../core/protocol.js";
import { checkRejection } from "../participants/barrier/handler-outcome.js";
import { type Participant, serving } from "../participants/implement.js";
import type { Store } from "../participants/stores/store.js";
import type { Check } from "./check.js";
import type { Player } from "./player.js";

type Rejection = Extract<Verdict, { outcome: "rejected" }>;

/** What one process has reached, as plain data for another. */
export interface Reached {
  readonly sagas: readonly (readonly [name: string, done: string[], undone: string[]])[];
  readonly subscriptions: readonly string[];
  readonly gaps: readonly string[];
}

/** What a search learns across its schedules: which faults it can make, and what it has not reached. */
export class Coverage {
  readonly #check: Check;
  readonly #rejections = new Map<Command, Rejection[]>();
  /** By participant. `database` is its name on PostgreSQL. */
  readonly #stores = new Map<string, { rollsBack: boolean; database: string | undefined }>();
  /** By name: the check's own saga, and those that its participants may start. */
  readonly #sagas = new Map<string, { definition: SagaDefinition; done: Set<string>; undone: Set<string> }>();
  /** Whether each subscription has been given an event, by what its rows are filed under. */
  readonly #subscriptions = new Map<string, boolean>();
  readonly #gaps = new Set<string>();

  constructor(check: Check) {
    this.#check = check;
    if (check.saga) this.#expect(check.saga);
  }

  async meet(participants: readonly Participant[]): Promise<void> {
    for (const { name, store } of participants) {
      if (this.#stores.has(name)) continue;
      const rollsBack = await store.transaction((tx) => tx !== undefined);
      this.#stores.set(name, { rollsBack, database: await postgresDatabaseOf(store) });
    }
    for (const { registry } of participants.map((participant) => participant[serving])) {
      for (const saga of registry.sagas.values()) this.#expect(saga);
      for (const { command } of registry.subscriptions.values()) {
        if (!this.#subscriptions.has(command)) this.#subscriptions.set(command, false);
      }
    }
  }

  delivered({ command }: Subscription): void {
    this.#subscriptions.set(command, true);
  }

  unheard(event: string): void {
    this.#gaps.add(`what follows from event ${event}, to which no participant of the check subscribes`);
  }

  /** Whether it has tried to make up a command's rejections, and so has noted those that it cannot. */
  hasTried(command: Command): boolean {
    return this.#rejections.has(command);
  }

  /** The rejections that can be made up for a command: those with sample data, and those that need none. */
  async rejectionsOf(command: Command): Promise<Rejection[]> {
    const known = this.#rejections.get(command);
    if (known) return known;
    const samples = this.#check.rejections ?? {};
    const rejections: Rejection[] = [];
    for (const code of Object.keys(command.rejects)) {
      const sampled = Object.hasOwn(samples, code);
      const make = async (data: unknown): Promise<Verdict> => checkRejection(command, code, data);
      try {
        rejections.push((await (sampled ? make(samples[code]) : make({}).catch(() => make(undefined)))) as Rejection);
      } catch (error) {
        if (sampled) throw new SkaldError("invalid", `the check's rejections.${code}: ${messageOf(error)}`);
        this.#gaps.add(`a forced ${code} from ${commandName(command)}: give its data under rejections`);
      }
    }
    this.#rejections.set(command, rejections);
    return rejections;
  }

  /** `memory()` has no transaction, so a crash before its commit would blame the handler for the store. */
  rollsBack({ name }: Participant): boolean {
    const rollsBack = this.#stores.get(name)?.rollsBack === true;
    if (!rollsBack) this.#gaps.add(`a crash of ${name} before a commit: its memory() store cannot roll back`);
    return rollsBack;
  }

  databaseOf({ name }: Participant): string | undefined {
    return this.#stores.get(name)?.database;
  }

  get onPostgres(): string[] {
    return [...this.#stores].flatMap(([name, { database }]) => (database === undefined ? [] : name));
  }

  get notOnPostgres(): string[] {
    return [...this.#stores].flatMap(([name, { database }]) => (database === undefined ? name : []));
  }

  get reached(): Reached {
    return {
      sagas: [...this.#sagas].map(([name, { done, undone }]) => [name, [...done], [...undone]]),
      subscriptions: [...this.#subscriptions].flatMap(([command, ran]) => (ran ? command : [])),
      gaps: [...this.#gaps],
    };
  }

  merge({ sagas, subscriptions, gaps }: Reached): void {
    for (const [name, done, undone] of sagas) {
      const own = this.#sagas.get(name);
      for (const path of done) own?.done.add(path);
      for (const path of undone) own?.undone.add(path);
    }
    for (const command of subscriptions) this.#subscriptions.set(command, true);
    for (const gap of gaps) this.#gaps.add(gap);
  }

  record({ definition, saga, oracle }: Player): void {
    const reached = this.#sagas.get(definition.name);
    if (!reached) return;
    for (const event of saga.journal) {
      const isDone = event.type === "stepDone" || (event.type === "stepStarted" && event.kind === "failIf");
      if (isDone) reached.done.add(pathOf(event.step));
    }
    for (const [step, { verdict, undoneAt }] of oracle.trails) {
      if (verdict === "done" && undoneAt) reached.undone.add(pathOf(step));
    }
  }

  get gaps(): string[] {
    const unreached = [...this.#sagas].flatMap(([name, { definition, done, undone }]) =>
      [...this.#pathsOf(definition)].flatMap(([path, { kind }]) => {
        const step = name === this.#check.saga?.name ? path : `${path} of ${name}`;
        if (!done.has(path) && kind === "failIf") return `the failure at ${step}, whose condition no case meets`;
        if (!done.has(path)) return `step ${step}, which no schedule got done`;
        return kind === "compensable" && !undone.has(path) ? `the undo of ${step}, which never had to run` : [];
      }),
    );
    const idle = [...this.#subscriptions].flatMap(([command, ran]) =>
      ran ? [] : `the subscriber ${command.replace(".on.", " on ")}, which no schedule gave an event`,
    );
    return [...unreached, ...idle, ...[...this.#gaps].sort()];
  }

  #pathsOf(definition: SagaDefinition): SagaDefinition["paths"] {
    const { saga, migrateTo } = this.#check;
    return migrateTo && definition === saga ? new Map([...definition.paths, ...migrateTo.paths]) : definition.paths;
  }

  #expect(definition: SagaDefinition): void {
    const { name } = definition;
    if (!this.#sagas.has(name)) this.#sagas.set(name, { definition, done: new Set(), undone: new Set() });
  }
}

async function postgresDatabaseOf({ driver }: Store): Promise<string | undefined> {
  const found = await driver?.transaction(({ guard, all }) =>
    guard.dialect === "postgres" ? all("SELECT current_database()::text AS name") : [],
  );
  return found?.[0]?.name as string | undefined;
}
