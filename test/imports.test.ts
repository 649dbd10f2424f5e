import { readdirSync, readFileSync } from "node:fs";
import { posix } from "node:path";
import { expect, test } from "vitest";
import { projectRoot } from "./support/index.js";

/** A folder of src (or a file at its top) may import those on earlier lines only. */
const layers = [
  ["core"],
  ["runtime"],
  ["transport"],
  ["telemetry", "broker"],
  ["persistence", "client"],
  ["participants"],
  ["actors"],
  ["operator", "app"],
  ["index"],
  ["testing"],
  ["subpaths"],
  ["bookstore"],
  ["cli"],
];

/** Folders that count as another part. Subscribers are participants, and the demos run on the command line's stack. */
const annexes = { "src/choreography/": "participants", "src/bookstore/demos/": "cli" };

/** From node:crypto, core may take hashes but nothing random. */
const pureLibraries = [
  "croner",
  "@standard-schema/spec",
  "fastest-levenshtein",
  "parse-duration",
  "pretty-ms",
  "node:crypto",
];
const drivers = ["pg", "libsql", "better-sqlite3", "node:sqlite"];
const manifest = JSON.parse(readFileSync(`${projectRoot}package.json`, "utf8"));

const layerOf = (part) => layers.findIndex((layer) => layer.includes(part));
const partOf = (path) =>
  Object.entries(annexes).find(([folder]) => path.startsWith(folder))?.[1] ?? path.split("/")[1].replace(/\.ts$/, "");
const packageOf = (specifier) => /^(@[^/]+\/)?[^/]+/.exec(specifier)[0];

/** `target` is a path from the project's root, or a package. `eager` imports are loaded together with the file. */
function parse(path, source) {
  const code = source.replace(/^\s*(\/\/|\/?\*).*$/gm, "");
  const statements =
    /^(?:import|export)\s+(type\s)?(?:[\w\s{},*$]*?\sfrom\s+)?"([^"]+)"|\b(?:import|require)\("([^"]+)"\)/gm;
  const imports = [...code.matchAll(statements)].map(([, type, fixed, lazy]) => {
    const specifier = fixed ?? lazy;
    const local = specifier.startsWith(".");
    const target = local ? posix.join(posix.dirname(path), specifier).replace(/\.js$/, ".ts") : specifier;
    return { target, local, eager: !type && !lazy };
  });
  return { path, code, imports };
}

const files = readdirSync(projectRoot)
  .filter((folder) => folder === "src" || folder === "examples")
  .flatMap((folder) => readdirSync(projectRoot + folder, { recursive: true }).map((name) => `${folder}/${name}`))
  .map((path) => path.replaceAll("\\", "/"))
  .filter((path) => path.endsWith(".ts") && !path.includes("/node_modules/"))
  .map((path) => parse(path, readFileSync(projectRoot + path, "utf8")));

const entryPoints = ["src/index.ts", "src/testing/index.ts"];

function violations({ path, code, imports }) {
  const found = [];
  const example = path.startsWith("examples/");
  const part = example ? "examples" : partOf(path);
  if (!example && layerOf(part) < 0) found.push(`${part} has no place in the list of layers`);
  for (const { target, local } of imports) {
    if (!local) {
      const name = packageOf(target);
      const declared = target.startsWith("node:") || name === manifest.name || name in manifest.dependencies;
      if (!example && !declared && !(name in (manifest.peerDependencies ?? {}))) found.push(`${name} is no dependency`);
      if (name === "nats" && part !== "transport" && part !== "persistence") found.push("imports nats");
      if (part === "core" && !pureLibraries.includes(name)) found.push(`core imports ${name}`);
    } else if (example || part === "bookstore") {
      const inside = target.startsWith(example ? "examples/" : "src/bookstore/");
      if (path.endsWith(".test.ts") && target.startsWith("test/support/")) continue;
      if (!inside && (example || !entryPoints.includes(target))) found.push(`${target} is not the public API`);
    } else if (partOf(target) !== part && layerOf(partOf(target)) >= layerOf(part)) {
      found.push(`${target} is not nearer to core`);
    }
  }
  const impure =
    /\b(Date\.now|new Date\(\)|Math\.random|random[A-Z]\w*\(|set(Timeout|Interval|Immediate)\(|fetch\(|(process|performance|console|crypto)\.\w+)/;
  if (part === "core" && impure.test(code)) found.push(`core uses ${impure.exec(code)[0]}`);
  return found.map((problem) => `${path}: ${problem}`);
}

/** The packages that importing a file loads. */
function loadedBy(entry) {
  const reached = new Set([entry]);
  for (const path of reached) {
    for (const { target, eager } of files.find((file) => file.path === path)?.imports ?? [])
      if (eager) reached.add(target);
  }
  return [...reached].filter((target) => !target.startsWith("src/"));
}

test("every file keeps the import rule", () => {
  expect(files.length).toBeGreaterThan(20);
  expect(files.flatMap(violations)).toEqual([]);
});

/** Each circle of imports among these files, types included. */
function circlesAmong(sources) {
  const importsOf = new Map(sources.map(({ path, imports }) => [path, imports.map(({ target }) => target)]));
  const finished = new Set();
  const visit = (path, trail) => {
    if (trail.includes(path)) return [[...trail.slice(trail.indexOf(path)), path].join(" > ")];
    if (finished.has(path)) return [];
    const found = (importsOf.get(path) ?? []).flatMap((target) => visit(target, [...trail, path]));
    finished.add(path);
    return found;
  };
  return sources.flatMap(({ path }) => visit(path, []));
}

test("no files import each other in a circle", () => {
  expect(circlesAmong(files)).toEqual([]);
  const pair = [parse("src/a.ts", 'import type { B } from "./b.js";'), parse("src/b.ts", 'import "./a.js";')];
  expect(circlesAmong(pair)).toEqual(["src/a.ts > src/b.ts > src/a.ts"]);
});

test.each([
  ["src/core/a.ts", 'import type { Bus } from "../transport/bus.js";', "not nearer to core"],
  ["src/core/a.ts", 'import {\n  readFile,\n} from "node:fs";', "core imports node:fs"],
  ["src/core/a.ts", "const now = Date.now();", "core uses Date.now"],
  ["src/client/a.ts", 'await import("nats");', "imports nats"],
  ["src/client/a.ts", 'export * from "../cli/main.js";', "not nearer to core"],
  ["src/client/a.ts", 'import "vitest";', "vitest is no dependency"],
  ["src/bookstore/a.ts", 'import { toMs } from "../core/duration.js";', "not the public API"],
  ["examples/a/a.ts", 'import { saga } from "../../src/index.js";', "not the public API"],
  ["src/misc/a.ts", "", "no place in the list"],
])("the rule catches %s with %s", (path, source, problem) => {
  expect(violations(parse(path, source))).toEqual([expect.stringContaining(problem)]);
});

test("the main entry point loads no database driver", () => {
  const loaded = loadedBy("src/index.ts");
  expect(loaded).toContain("nats");
  expect(loaded.filter((name) => drivers.includes(packageOf(name)))).toEqual([]);
});

test("the command line loads nothing heavy before it knows the command", () => {
  const loaded = loadedBy("src/cli/main.ts");
  expect(loaded).toContain("commander");
  const heavy = [
    ...drivers,
    "nats",
    "nact",
    "pino",
    "pino-pretty",
    "zod",
    "jiti",
    "@swc/core",
    "msgpackr",
    "prom-client",
  ];
  expect(loaded.filter((name) => heavy.includes(packageOf(name)))).toEqual([]);
});
