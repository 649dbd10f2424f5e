import type { Limits, Rules } from "../core/decision.js";
import { isSaga, type SagaDefinition } from "../core/definition.js";
import { SkaldError } from "../core/errors.js";
import { definitionLabel, splitLabel } from "../core/labels.js";
import { maxItems } from "../core/plan.js";
import { widthOf } from "../core/size-limits.js";
import type { SagaState } from "../core/state.js";
import { deliveryBytes } from "../persistence/log/stored-sagas.js";

/** The definitions that this engine has loaded, and which of them new sagas start on. */
export class Definitions {
  readonly all: readonly SagaDefinition[];
  readonly #rules = new Map<string, Rules>();
  readonly #widths = new Map<string, number>();
  readonly #missing: Rules;
  #forStart = new Map<string, SagaDefinition>();
  #common: readonly SagaDefinition[] = [];
  #elsewhere = new Set<string>();

  constructor(sagas: readonly SagaDefinition[], limits: Limits) {
    if (!Array.isArray(sagas) || !sagas.every(isSaga)) {
      throw new SkaldError("invalid", "sagas must be a list of saga definitions, each ended with .returns()");
    }
    this.all = [...new Set(sagas)].sort((a, b) => a.version - b.version);
    this.#missing = { ...limits, definition: undefined };
    for (const definition of this.all) {
      const { name, version } = definition;
      if (this.all.some((other) => other !== definition && other.name === name && other.version === version)) {
        throw new SkaldError("invalid", `two definitions of saga ${name} have version ${version}`);
      }
      this.#rules.set(definition.label, { ...limits, definition });
      this.#widths.set(definition.label, widthOf(definition.steps, maxItems));
    }
    this.agreeWith([]);
  }

  get labels(): string[] {
    return [...this.#rules.keys()];
  }

  has(label: string): boolean {
    return this.#rules.has(label);
  }

  /** The bytes that a live saga may need beside its journal: those of all the deliveries that it can have at once. */
  reserveFor(label: string): number {
    return deliveryBytes * (this.#widths.get(label) ?? 1);
  }

  rulesFor({ saga, runId, version, fingerprint }: SagaState): Rules {
    const label = runId === "" ? this.#forStart.get(saga)?.label : definitionLabel(saga, version, fingerprint);
    return this.#rules.get(label ?? "") ?? this.#missing;
  }

  forStart(saga: string): SagaDefinition {
    const definition = this.#forStart.get(saga);
    if (definition) return definition;
    if (this.#elsewhere.has(saga))
      throw new SkaldError("unavailable", `saga ${saga} is not loaded on every engine yet`);
    const known = [...this.#forStart.keys()].join(", ") || "none";
    throw new SkaldError("notFound", `no saga is named ${saga}; the engine has ${known}`);
  }

  /** An engine that lacks the definition would hold every saga that was moved to it. */
  forMigration(saga: string, version: number): SagaDefinition {
    const isWanted = (definition: SagaDefinition): boolean =>
      definition.name === saga && definition.version === version;
    const definition = this.#common.find(isWanted);
    if (definition) return definition;
    throw new SkaldError("unavailable", `version ${version} of saga ${saga} is not loaded on every engine`);
  }

  /** A partition may move to any engine, so new sagas start on the newest version that all have, if there is one. */
  agreeWith(peers: readonly (readonly string[])[]): void {
    this.#common = this.all.filter(({ label }) => peers.every((labels) => labels.includes(label)));
    this.#forStart = new Map([...this.all, ...this.#common].map((definition) => [definition.name, definition]));
    this.#elsewhere = new Set(peers.flat().map((label) => splitLabel(label).saga));
  }
}
