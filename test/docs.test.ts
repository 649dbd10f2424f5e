import { spawnSync } from "node:child_process";
import { cpSync, existsSync, mkdirSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { projectRoot, tempDir } from "./support/index.js";

/** A page's `ts` blocks as one module. All other lines are left blank, so that an error names the page's own line. */
function samplesOf(page) {
  let inside = false;
  const lines = page.split(/\r?\n/).map((line) => {
    const fence = /^\s*```(\w*)/.exec(line);
    if (fence) inside = fence[1] === "ts" || fence[1] === "typescript";
    return inside && !fence ? line : "";
  });
  return `${lines.join("\n")}\nexport {};\n`;
}

/** Compiles pages against the built package, as a user's project would, and returns the errors. */
function typeErrors(pages) {
  const folder = tempDir();
  // With the manifest beside them, the samples reach "skald-sagas" through its real exports.
  cpSync(join(projectRoot, "package.json"), join(folder, "package.json"));
  for (const name of ["dist", "node_modules"]) symlinkSync(join(projectRoot, name), join(folder, name), "junction");
  for (const [path, page] of Object.entries(pages)) {
    mkdirSync(dirname(join(folder, path)), { recursive: true });
    writeFileSync(join(folder, `${path}.ts`), samplesOf(page));
  }
  const compilerOptions = { target: "es2023", module: "nodenext", types: ["node"], strict: true, skipLibCheck: true };
  const files = Object.keys(pages).map((path) => `${path}.ts`);
  writeFileSync(join(folder, "tsconfig.json"), JSON.stringify({ compilerOptions, files }));
  const result = spawnSync("npx tsc --noEmit --pretty false", { cwd: folder, shell: true, encoding: "utf8" });
  return result.status === 0 ? "" : `${result.stdout}${result.stderr}`.replaceAll(".md.ts", ".md") || "tsc failed";
}

test("the TypeScript samples of the README and the docs compile", () => {
  const docs = readdirSync(join(projectRoot, "docs"), { recursive: true }).map((name) => `docs/${name}`);
  const paths = ["README.md", ...docs].filter((path) => path.endsWith(".md") && existsSync(join(projectRoot, path)));
  const pages = Object.fromEntries(paths.map((path) => [path, readFileSync(join(projectRoot, path), "utf8")]));
  // Its samples are files that import each other, and its own test compiles them.
  delete pages["docs/tutorial.md"];
  expect(typeErrors(pages)).toBe("");
});

test("a wrong sample is reported with its page and line", () => {
  const page = '```ts\nimport { connect } from "skald-sagas";\n```\nText\n```ts\nawait connect({ server: 4222 });\n```';
  expect(typeErrors({ "wrong.md": page })).toMatch(/^wrong\.md\(6,\d+\): error TS2322[^\n]*\n$/);
});
