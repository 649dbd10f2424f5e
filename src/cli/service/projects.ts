import { existsSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { createFilesMatcher, getTsconfig, parseTsconfig, type TsConfigResult } from "get-tsconfig";

/** The TypeScript projects that a module is compiled in: the nearest tsconfig.json, and all that it references. */
export class Projects {
  readonly nearest: TsConfigResult | undefined;
  readonly #all: { readonly project: TsConfigResult; readonly includes: (file: string) => unknown }[];
  readonly #entry: string;

  constructor(entry: string) {
    this.#entry = entry;
    this.nearest = getTsconfig(dirname(entry)) ?? undefined;
    const found = new Map(this.nearest ? [[resolve(this.nearest.path), this.nearest.config]] : []);
    for (const [path, { references = [] }] of found) {
      for (const reference of references) {
        const named = resolve(dirname(path), reference.path);
        const file = named.endsWith(".json") ? named : join(named, "tsconfig.json");
        // An image may hold one project of a workspace and not the others.
        if (!found.has(file) && existsSync(file)) found.set(file, parseTsconfig(file));
      }
    }
    this.#all = [...found]
      .map(([path, config]) => ({ project: { path, config }, includes: createFilesMatcher({ path, config }) }))
      .reverse();
  }

  /** As with tsc, a file that no project lists belongs to the project that imports it, wherever it lies. */
  of(file: string): TsConfigResult | undefined {
    return this.#including(file) ?? this.#including(this.#entry) ?? this.nearest;
  }

  #including(file: string): TsConfigResult | undefined {
    return this.#all.find(({ includes }) => includes(file))?.project;
  }
}
