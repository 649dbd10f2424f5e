import { existsSync, mkdirSync, readdirSync, readFileSync, realpathSync, statSync, writeFileSync } from "node:fs";
import { basename, dirname, join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import type { Command } from "commander";
import { SkaldError } from "../../core/errors.js";
import { type JsonFlag, jsonOption } from "../options.js";
import { manifest } from "../program.js";
import { print, printable, shellWord } from "../render/output.js";

const packageRoot = resolve(fileURLToPath(new URL("../../..", import.meta.url)));
const template = join(packageRoot, "template");
const libraries = ["libsql", "zod"];
const tools = ["@types/node", "typescript", "vitest"];

export function registerInit(program: Command): void {
  program
    .command("init")
    .description("write a small project with a saga, a participant, tests and a check; overwrites nothing")
    .argument("[folder]", "where to write it", ".")
    .addOption(jsonOption())
    .action((folder: string, flags: JsonFlag) => print(flags, init(folder), (files) => report(folder, files)));
}

interface Files {
  readonly written: string[];
  readonly kept: string[];
}

/** A project's own settings are kept. Its own source files are in the way, since ours would import them. */
function init(folder: string): Files {
  const files = new Map([["package.json", packageJson(folder)]]);
  for (const name of (readdirSync(template, { recursive: true }) as string[]).sort()) {
    const path = join(template, name);
    // npm leaves a file named .gitignore out of a package.
    if (statSync(path).isFile()) files.set(name === "gitignore" ? ".gitignore" : name, readFileSync(path, "utf8"));
  }
  const kept = [...files.keys()].filter((name) => existsSync(join(folder, name)));
  const inTheWay = kept.find((name) => name.endsWith(".ts"));
  if (inTheWay) throw new SkaldError("conflict", `${join(folder, inTheWay)} exists, so nothing was written`);
  for (const name of kept) files.delete(name);
  for (const [name, text] of files) {
    mkdirSync(dirname(join(folder, name)), { recursive: true });
    writeFileSync(join(folder, name), text, { flag: "wx" });
  }
  return { written: [...files.keys()], kept };
}

function packageJson(folder: string): string {
  const ours = { ...manifest.dependencies, ...manifest.devDependencies };
  const versions = (names: string[]): object => Object.fromEntries(names.map((name) => [name, ours[name]]));
  const words = basename(resolve(folder))
    .toLowerCase()
    .match(/[a-z0-9]+/g);
  const project = {
    name: words?.join("-") ?? "sagas",
    private: true,
    type: "module",
    scripts: { dev: "skald dev src/app.ts", test: "vitest run", typecheck: "tsc" },
    dependencies: { [manifest.name]: ownSource(), ...versions(libraries) },
    devDependencies: versions(tools),
  };
  return `${JSON.stringify(project, null, 2)}\n`;
}

/** The new project gets Skald from where this copy came from: a checkout, an archive, a git URL or the registry. */
function ownSource(): string {
  if (basename(dirname(packageRoot)) !== "node_modules") return `file:${packageRoot}`;
  const owner = resolve(packageRoot, "../..");
  const path = join(owner, "package.json");
  const { dependencies, devDependencies } = existsSync(path)
    ? JSON.parse(readFileSync(path, "utf8").trim())
    : ({} as never);
  const source: string = { ...devDependencies, ...dependencies }[manifest.name] ?? `^${manifest.version}`;
  return source.startsWith("file:") ? `file:${resolve(owner, source.slice("file:".length))}` : source;
}

function report(folder: string, { written, kept }: Files): string {
  const ranges = (names: string[]): string =>
    names
      .map((name) => shellWord(`${name}@${manifest.dependencies[name] ?? manifest.devDependencies[name]}`))
      .join(" ");
  const installed = join(folder, "node_modules", manifest.name);
  // Installing from a git URL again would build Skald again.
  const hasSkald = existsSync(installed) && realpathSync(installed) === packageRoot;
  const skald = hasSkald ? "" : `${shellWord(`${manifest.name}@${ownSource()}`)} `;
  const install = kept.includes("package.json")
    ? [`npm install ${skald}${ranges(libraries)}`, `npm install -D ${ranges(tools)}`]
    : ["npm install"];
  const steps = [...(resolve(folder) === resolve() ? [] : [`cd ${shellWord(folder)}`]), ...install];
  return [
    ...written.map((name) => `wrote  ${name}`),
    ...kept.map((name) => `kept   ${name}`),
    "",
    "Next:",
    ...[...steps, "npx vitest run", "npx skald check src/checks.ts", "npx skald dev src/app.ts"].map(
      (step) => `  ${step}`,
    ),
  ]
    .map(printable)
    .join("\n");
}
