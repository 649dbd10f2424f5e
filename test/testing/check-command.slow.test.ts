import { spawnSync } from "node:child_process";
import { cpSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { projectRoot, skald, tempDir } from "../support/index.js";

const module = `
import { contract, implement, memory, saga } from "skald-sagas";
import { defineCheck } from "skald-sagas/testing";
import { z } from "zod";

const hall = contract("hall", { book: { input: z.object({ name: z.string() }), output: z.object({}), undoable: true } });

export const seats = defineCheck({
  saga: saga("ticket", { version: 1, input: hall.book.input }).compensable("seat", hall.book, ({ input }) => input).returns(),
  cases: { "one seat": { input: { name: "\\u009b2J" } } },
  setUp() {
    let taken: number = 0;
    const book = { run: () => (taken++, {}), undo: () => { /* bug */ } };
    return {
      participants: [implement(hall, memory(), { book })],
      invariants: (outcomes) => (taken === outcomes.filter((o) => o.status === "completed").length ? [] : ["a seat is lost"]),
    };
  },
});`;

/** A user's project, which reaches the built package through its real exports. */
function project() {
  const cwd = tempDir();
  cpSync(join(projectRoot, "package.json"), join(cwd, "package.json"));
  for (const name of ["dist", "node_modules"]) symlinkSync(join(projectRoot, name), join(cwd, name), "junction");
  writeFileSync(join(cwd, "seats.ts"), module);
  return cwd;
}

const lastLine = (text) => JSON.parse(text.trim().split("\n").at(-1));

test("a violation comes with its story, and a test that fails until the bug is mended", async () => {
  const cwd = project();
  const { code, stdout } = await skald(["check", "seats.ts"], { cwd }).finished();
  expect(code).toBe(1);
  expect(stdout).toContain('ticket: case "one seat" fails after 1 fault:\n  a seat is lost');
  expect(stdout).toContain("FAULT: a cancel comes just before run seat");
  expect(stdout).not.toContain("\u009b");

  writeFileSync(join(cwd, "pasted.test.ts"), /^import.*^\}\);$/ms.exec(stdout)[0]);
  const vitest = () => spawnSync("npx vitest run --no-color", { cwd, shell: true, encoding: "utf8" });
  expect(vitest()).toMatchObject({ status: 1, stderr: expect.stringContaining("a seat is lost") });
  writeFileSync(join(cwd, "seats.ts"), readFileSync(join(cwd, "seats.ts"), "utf8").replace("/* bug */", "taken--;"));
  expect(vitest()).toMatchObject({ status: 0, stdout: expect.stringContaining("1 passed") });

  const mended = await skald(["check", "seats.ts"], { cwd }).finished();
  expect(mended).toMatchObject({
    code: 0,
    stdout: expect.stringMatching(/no violation in .*with 2 faults.*Not covered:/s),
  });
});

test("--json ends with the counts", async () => {
  const failing = await skald(["check", "seats.ts", "--json"], { cwd: project() }).finished();
  expect([failing.code, lastLine(failing.stdout).violations]).toEqual([1, 1]);
  const passing = await skald(["check", "bookstore", "--json", "--faults", "0", "--samples", "10"]).finished();
  expect([passing.code, lastLine(passing.stdout)]).toMatchObject([0, { schedules: 16, violations: 0 }]);
});

test("Ctrl-C reports what was covered, and does not pass for success", async () => {
  const cwd = project();
  writeFileSync(join(cwd, "seats.ts"), module.replace("/* bug */", 'taken--; console.error("undone");'));
  const running = skald(["check", "seats.ts", "--faults", "9"], { cwd });
  await running.printed("undone");
  await running.stop();
  expect(await running.finished()).toMatchObject({ code: 7, stdout: expect.stringContaining("interrupted") });
});

test("a module without a check is refused", async () => {
  const cwd = project();
  writeFileSync(join(cwd, "empty.ts"), "export const n = 1;");
  const result = await skald(["check", "empty.ts"], { cwd }).finished();
  expect(result).toMatchObject({ code: 2, stderr: expect.stringContaining("exports no check") });
});
