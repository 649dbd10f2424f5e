// Tries an installed Skald from CommonJS, Jest, TypeScript 5 and NestJS. check-package.sh runs it in a copy of
// test/package/project.
import { deepStrictEqual, match, strictEqual } from "node:assert";
import { execFileSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { resolve } from "node:path";
import { Child } from "../dist/broker/child.js";
import { Broker } from "../dist/broker/server.js";

const skald = "node_modules/skald-sagas/dist/cli/main.js";
const tsc = "node_modules/typescript/bin/tsc";
const jest = "node_modules/jest/bin/jest.js";
const broker = await Broker.start({ dataDir: "broker" });
const env = { ...process.env, NATS_URL: broker.url };

function node(title, ...args) {
  console.log(`-- ${title}`);
  execFileSync(process.execPath, args, { env, stdio: "inherit", timeout: 300_000 });
}

function runJest(title, { flags = [], useESM = false, module }) {
  // As by default, nothing in node_modules is transformed.
  const config = {
    roots: ["."],
    testMatch: ["<rootDir>/*.spec.ts"],
    transform: {
      "\\.ts$": ["ts-jest", { useESM, tsconfig: { module, isolatedModules: true, esModuleInterop: true } }],
    },
    extensionsToTreatAsEsm: useESM ? [".ts"] : [],
    moduleNameMapper: { "^\\./(booking|entries)\\.js$": "<rootDir>/$1.ts" },
  };
  node(title, ...flags, jest, "--runInBand", "--config", JSON.stringify(config));
}

async function serveNestModule() {
  console.log("-- skald serve, on a NestJS module");
  const server = new Child(process.execPath, [skald, "serve", "served.ts"], { env });
  try {
    await server.until("skald serve", () => server.stderr.includes('"serving"'));
    const start = [skald, "start", "booking", "--input", '{"seats": 3}', "--wait", "--json"];
    deepStrictEqual(JSON.parse(execFileSync(process.execPath, start, { env })).output, { cents: 3600 });
  } finally {
    await server.stop();
  }
}

try {
  console.log("-- require and import give one copy");
  const require = createRequire(resolve("package.json"));
  writeFileSync("imported.mjs", 'export { SkaldError } from "skald-sagas";');
  strictEqual(require("skald-sagas").SkaldError, require("./imported.mjs").SkaldError);
  match(require("typescript").version, /^5\./);

  // node16 is nodenext as TypeScript knew it before 5.8, when CommonJS could not import an ES module's types.
  for (const module of ["node16", "nodenext"]) {
    node(`TypeScript 5 with module ${module}`, tsc, "--noEmit", "--module", module, "--moduleResolution", module);
  }
  node("TypeScript 5 with module commonjs", tsc);
  const declarations = ["--noEmit", "--strict", "--target", "es2022", "--module", "node16", "--types", "node"];
  node("The declarations themselves", tsc, ...declarations, "types.ts");

  node("NestJS, compiled to CommonJS", "dist/main.js");
  node("The same where require cannot load ES modules", "--no-experimental-require-module", "dist/main.js");
  runJest("Jest", { module: "commonjs" });
  runJest("Jest with ES modules", { flags: ["--experimental-vm-modules"], useESM: true, module: "es2022" });
  await serveNestModule();
} finally {
  await broker.stop();
}
