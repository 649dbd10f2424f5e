import { spawnSync } from "node:child_process";
import { expect, test } from "vitest";
import { z } from "zod";
import { contract, implement, isParticipant, memory, postgres, sqlite } from "../../src/index.js";
import { projectRoot } from "../support/index.js";
import { shop } from "./fixtures.js";

const run = () => ({});
const plain = contract("shop", { take: { input: z.any(), output: z.any() } });

test("handlers are typed by their contract and store", () => {
  const options = "--ignoreConfig --noEmit --strict --skipLibCheck --module nodenext --target esnext --types node";
  const command = `npx tsc ${options} test/participants/misuse.ts`;
  const { stdout, status } = spawnSync(command, { cwd: projectRoot, shell: true, encoding: "utf8" });
  expect([stdout, status]).toEqual(["", 0]);
});

test.each([
  ["shop.take needs a handler", shop, {}],
  ["needs an undo function", shop, { take: { run } }],
  ["does not declare it undoable", plain, { take: { run, undo: run } }],
  ["handler for give", plain, { take: { run }, give: { run } }],
  ["has reconcile, which needs outside: true", plain, { take: { run, reconcile: run } }],
  ["reconsile (did you mean reconcile?)", plain, { take: { outside: true, keyLifetime: "12h", run, reconsile: run } }],
  ["needs a function for status", plain, { take: { outside: true, run, status: 1 } }],
  ["shop.take is an outside effect, so it must state keyLifetime", plain, { take: { outside: true, run } }],
  ["keyLifetime of shop.take", plain, { take: { outside: true, run, keyLifetime: "soon" } }],
  ["one participant's contract", plain.take, { run }],
])("JavaScript callers are told: %s", (text, of, handlers) => {
  expect(() => implement(of, memory(), handlers)).toThrow(text);
});

test("a store is required, and checks what it is given", () => {
  expect(() => implement(plain, {}, { take: { run } })).toThrow("needs a store");
  expect(() => sqlite("shop.db")).toThrow("needs an open database");
  expect(() => postgres({ connect() {} })).toThrow("needs a Pool");
});

test("isParticipant knows a participant from its contract", () => {
  expect([implement(plain, memory(), { take: { run } }), plain, null].map(isParticipant)).toEqual([true, false, false]);
});

test("the library's entry point loads no database driver", () => {
  const script = `import { createRequire } from "node:module";
    await import("skald-sagas");
    console.log(Object.keys(createRequire(import.meta.url).cache).join("\\n"));`;
  const { stdout } = spawnSync(process.execPath, ["--input-type=module", "-e", script], { cwd: projectRoot });
  expect(String(stdout)).toMatch(/node_modules.nats/);
  expect(String(stdout)).not.toMatch(/node_modules.(pg|libsql|better-sqlite3)\W/);
});
