// Adds dist/commonjs to what tsc has built. Node itself requires the ES modules, so that a process holds one copy of
// Skald. This build is for loaders that cannot, such as Jest, and its declarations are for CommonJS TypeScript.
import { cpSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { isBuiltin } from "node:module";
import { dirname, join, sep } from "node:path";
import { fileURLToPath } from "node:url";
import { build } from "rolldown";

const root = fileURLToPath(new URL("..", import.meta.url));
const dist = join(root, "dist");
const target = join(dist, "commonjs");
const readJson = (path) => JSON.parse(readFileSync(path, "utf8"));
const { peerDependencies } = readJson(join(root, "package.json"));
const bundledFolders = new Map();

/** Leaves a package to be required, unless it has ES modules only. */
const bundleEsmOnly = {
  name: "bundle-esm-only",
  async resolveId(specifier, importer) {
    if (!importer || specifier.startsWith(".") || specifier.startsWith("\0")) return null;
    const [name] = /^(@[^/]+\/)?[^/]+/.exec(specifier);
    const external = { id: specifier, external: true };
    if (isBuiltin(specifier) || name in peerDependencies) return external;
    const required = await this.resolve(specifier, importer, { kind: "require-call" });
    if (required && !isEsm(required)) return external;
    const imported = await this.resolve(specifier, importer);
    bundledFolders.set(name, dirname(imported.packageJsonPath));
    return imported;
  },
};

function isEsm({ id, packageJsonPath }) {
  return id.endsWith(".mjs") || (id.endsWith(".js") && readJson(packageJsonPath).type === "module");
}

rmSync(target, { recursive: true, force: true });
const built = readdirSync(dist, { recursive: true });
const entries = built.filter((path) => path === "index.js" || (dirname(path) === "subpaths" && path.endsWith(".js")));

await build({
  input: entries.map((path) => join(dist, path)),
  platform: "node",
  plugins: [bundleEsmOnly],
  output: {
    dir: target,
    format: "cjs",
    strict: true,
    esModule: true,
    exports: "named",
    // Jest has no import() in its default mode.
    dynamicImportInCjs: false,
    // A file for each module, so that the entry points share their state and load no more than they need.
    preserveModules: true,
    preserveModulesRoot: dist,
    entryFileNames: ({ name }) => `${name.replace(/^.*node_modules/, "bundled")}.js`,
  },
});

writeFileSync(join(target, "package.json"), '{ "type": "commonjs" }\n');
for (const path of built.filter(
  (path) => path.endsWith(".d.ts") && !["cli", "bookstore"].includes(path.split(sep)[0]),
)) {
  cpSync(join(dist, path), join(target, path));
}
for (const [name, folder] of bundledFolders) {
  const licence = readdirSync(folder).find((file) => /^licen[cs]e/i.test(file));
  if (!licence) throw new Error(`${name} has no licence file to go with its bundled copy`);
  cpSync(join(folder, licence), join(target, "bundled", name, licence));
}
