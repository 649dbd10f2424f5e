// Each misuse is one line of source, which both the compiler and the builder must refuse in words.
import { spawnSync } from "node:child_process";
import { symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { contract, saga } from "skald-sagas";
import { beforeAll, expect, test } from "vitest";
import { z } from "zod";
import { projectRoot, tempDir } from "../support/index.js";

const prelude = `
const E = z.object({});
const { hold, ask, pay, tell } = contract("shop", {
  hold: { input: E, output: z.object({ n: z.number() }), rejects: { no: E }, undoable: true },
  ask: { input: z.object({ n: z.number() }), output: E, rejects: { no: E } },
  pay: { input: E, output: E, rejects: { declined: E } },
  tell: { input: E, output: E },
});
const e = () => ({});
const one = () => ({ n: 1 });
const s = saga("order", { version: 1, input: E });
const held = s.compensable("a", hold, e);
const paid = s.pivot("pay", pay, e);
const told = s.retryable("tell", tell, e);`;

/** The source, the compiler's words and the builder's. Null where that one cannot know. */
const misuses = [
  ['paid.compensable("b", hold, e)', "compensable step cannot follow the pivot", "cannot follow the pivot"],
  ['told.compensable("b", hold, e)', "compensable step cannot follow the pivot", "cannot follow the pivot"],
  ['s.compensable("b", pay, e)', "needs a command declared undoable", "needs a command declared undoable"],
  ['paid.pivot("again", pay, e)', "one pivot at most", "cannot follow another pivot"],
  ['told.pivot("pay", pay, e)', "one pivot at most", "cannot follow another pivot or a retryable step"],
  ['paid.check("c", ask, one)', "a check cannot follow the pivot", "cannot follow the pivot"],
  ['s.retryable("r", pay, e)', "declares no rejections", "declares no rejections"],
  ['s.undoOnly("u", pay, e)', "declares no rejections", "declares no rejections"],
  ['held.undoOnly("u", tell, e)', "must come before every other step", "must come before every other step"],
  ['held.check("a", ask, one)', "two steps cannot have the same name", "two steps are named a"],
  ['held.parallel((g) => g.check("a", ask, one))', "the same name", "two steps are named a"],
  ['held.each("all", () => [1], (i) => i.check("a", ask, one))', "the same name", "two steps are named a"],
  ['s.sleep("z", "1s").sleep("z", "1s")', null, "two steps are named z"],
  ['s.parallel((g) => g.pivot("pay", pay, e))', "must stand alone", "must stand alone"],
  ['s.each("all", () => [1], (i) => i.pivot("pay", pay, e))', "must stand alone", "must stand alone"],
  ['s.parallel((g) => g.saga("kid", paid.returns(), e))', "must stand alone", "must stand alone"],
  ['s.parallel((g) => g.compensable("a", hold, e).retryable("r", tell, e))', "cannot mix", "cannot mix"],
  ['s.parallel((g) => g.retryable("r", tell, e)).compensable("a", hold, e)', "cannot follow", "cannot follow"],
  ['s.parallel((g) => g.undoOnly("u", tell, e))', "before every other step", "before every other step"],
  ['paid.saga("kid", held.returns(), e)', "retryable steps only", "cannot follow the pivot"],
  ['s.saga("kid", paid.returns(), e).compensable("a", hold, e)', "cannot follow", "cannot follow"],
  ['s.saga("kid", held, e)', "SagaDefinition", "ended with .returns()"],
  ['paid.failIf("no", () => true)', "failIf cannot follow the pivot", "cannot follow the pivot"],
  ['paid.firstOf("x", (f) => f.pivot("p", pay, e).pivot("q", pay, e))', "allowed where firstOf", "another pivot"],
  ['s.firstOf("x", (f) => f.pivot("p", pay, e).check("q", ask, one))', "all of one kind", "must be all"],
  [
    's.firstOf("x", (f) => f.pivot("p", pay, e).pivot("q", pay, e)).check("c", ask, one)',
    "cannot follow",
    "cannot follow",
  ],
  ['s.parallel((g) => g.firstOf("x", (f) => f.pivot("p", pay, e).pivot("q", pay, e)))', "allowed where", "stand alone"],
  ['s.firstOf("x", (f) => f.compensable("p", pay, e))', "declared undoable", "declared undoable"],
  ['s.firstOf("x", (f) => f.pivot("p", pay, e, { final: ["maybe"] }))', '"maybe"', "has maybe as final"],
  ['s.compensable("a", hold, e, { accept: ["maybe"] })', '"maybe"', "accepts maybe"],
  ['s.retryable("r", tell, e, { timeout: "1s" })', "'timeout' does not exist", "has no option timeout"],
  ['s.waitFor("ok", E, {})', "'timeout' is missing", "needs a timeout"],
  ['s.check("c", ask, ({ results }) => results.a).compensable("a", hold, e)', "'a' does not exist", null],
  ['s.parallel((g) => g.compensable("a", hold, e).check("c", ask, ({ results }) => results.a))', "'a' does not", null],
  ['s.compensable("a", hold, e, { when: () => true }).check("c", ask, (c) => c.results.a)', "undefined", null],
  ['s.compensable("a", hold, e, { accept: ["no"] }).check("c", ask, (c) => c.results.a)', "undefined", null],
  ['s.waitFor("w", ask.input, { timeout: 1, optional: true }).check("c", ask, (c) => c.results.w)', "undefined", null],
  ['s.check("c", ask, () => ({ n: "1" }))', "'string' is not assignable to type 'number'", null],
  ["s", null, "at least one step"],
  ["s.parallel((g) => g)", null, "needs at least one step"],
  ['s.sleep("a.b", "1s")', null, "must start with a letter"],
  ['s.sleep("z", "30")', null, "must be a duration"],
  ['s.pivot("pay", pay, e, { timeout: 0 })', null, "longer than zero"],
  ['s.parallel((g) => g.sleep("z", 1), { concurrency: 0 })', null, "concurrency must be"],
  ['saga("order", { version: 0, input: E })', null, "version must be"],
  ['s.saga("kid", saga("kid", { version: 1, input: E, deadline: "1s" }).sleep("z", 1).returns(), e)', null, "deadline"],
  ['s.check("c", contract("c", { go: { input: E, output: E, rejects: { timedOut: E } } }).go, e)', null, "own code"],
];

const sound = [
  'paid.firstOf("x", (f) => f.retryable("p", tell, e, { retryFor: "1m" }).retryable("q", tell, e))',
  'held.firstOf("x", (f) => f.check("p", ask, ({ results }) => results.a).check("q", ask, one)).pivot("pay", pay, e)',
  'held.check("c", ask, ({ results }) => results.a).pivot("pay", pay, e).retryable("r", tell, e)',
  's.undoOnly("u", tell, ({ failure }) => (failure.code ? {} : {})).undoOnly("v", tell, e).compensable("a", hold, e)',
  's.parallel((g) => g.compensable("a", hold, e).sleep("z", 1)).check("c", ask, ({ results }) => results.a)',
  's.each("all", () => [1], (i) => i.check("c", ask, ({ item }) => ({ n: item }))).check("c", ask, one)',
  'held.pivot("pay", pay, e).parallel((g) => g.retryable("r", tell, e).saga("kid", told.returns(), e))',
  's.saga("kid", held.returns(({ results }) => results.a), e).check("a", ask, ({ results }) => results.kid)',
];

const build = (source) => new Function("z", "contract", "saga", `${prelude}\n${source}.returns();`)(z, contract, saga);
const errors = new Map();

beforeAll(() => {
  const folder = tempDir();
  for (const name of ["dist", "node_modules"]) symlinkSync(join(projectRoot, name), join(folder, name), "junction");
  const head = `import { z } from "zod";\nimport { contract, saga } from "./dist/index.js";${prelude}`.split("\n");
  const lines = [...head, ...misuses.map(([source]) => source), ...sound];
  writeFileSync(join(folder, "cases.mts"), [...head, ...lines.slice(head.length).map((line) => `${line};`)].join("\n"));
  const command = "npx tsc cases.mts --noEmit --strict --skipLibCheck --module nodenext --types node --pretty false";
  const { stdout } = spawnSync(command, { cwd: folder, shell: true, encoding: "utf8" });
  for (const error of stdout.split(/^(?=\S)/m)) {
    const line = lines[/^cases\.mts\((\d+)/.exec(error)?.[1] - 1];
    errors.set(line, (errors.get(line) ?? "") + error);
  }
});

test.each(misuses.filter(([, words]) => words))("%s does not compile", (source, words) => {
  expect(errors.get(source)).toContain(words);
});

test.each(misuses.filter(([, , words]) => words))("%s is refused at run time", (source, _, words) => {
  expect(() => build(source)).toThrow(words);
});

test("sound definitions compile and build", () => {
  for (const source of sound) build(source);
  expect([...errors].filter(([line]) => !misuses.some(([source]) => source === line))).toEqual([]);
});
