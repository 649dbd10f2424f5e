import { spawnSync } from "node:child_process";
import { cpSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { describePostgres, projectRoot, skald, startPostgres, tempDir } from "../support/index.js";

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

const vitest = (cwd) => spawnSync("npx vitest run --no-color", { cwd, shell: true, encoding: "utf8" });
const lastLine = (text) => JSON.parse(text.trim().split("\n").at(-1));

test("a violation comes with its story, and a test that fails until the bug is mended", async () => {
  const cwd = project();
  const { code, stdout } = await skald(["check", "seats.ts"], { cwd }).finished();
  expect(code).toBe(1);
  expect(stdout).toContain('ticket: case "one seat" fails after 1 fault:\n  a seat is lost');
  expect(stdout).toContain("FAULT: a cancel comes just before run seat");
  expect(stdout).not.toContain("\u009b");

  writeFileSync(join(cwd, "pasted.test.ts"), /^import.*^\}\);$/ms.exec(stdout)[0]);
  expect(vitest(cwd)).toMatchObject({ status: 1, stderr: expect.stringContaining("a seat is lost") });
  writeFileSync(join(cwd, "seats.ts"), readFileSync(join(cwd, "seats.ts"), "utf8").replace("/* bug */", "taken--;"));
  expect(vitest(cwd)).toMatchObject({ status: 0, stdout: expect.stringContaining("1 passed") });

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

test.each([
  ["passes", "taken--;"],
  ["fails", "if (++undos < 2) taken--;"],
])("a search that %s gives the same report with any number of workers", async (verdict, undo) => {
  const cwd = project();
  const counting = `let undos = 0; appendFileSync("pids", process.pid + "\\n"); let taken`;
  const source = module.replace("/* bug */", undo).replace("let taken", counting);
  writeFileSync(join(cwd, "seats.ts"), `import { appendFileSync } from "node:fs";${source}`);
  const run = async (workers) => {
    writeFileSync(join(cwd, "pids"), "");
    const args = ["check", "seats.ts", "--json", "--samples", "5", "--workers", workers];
    const { stdout } = await skald(args, { cwd }).finished();
    expect(new Set(readFileSync(join(cwd, "pids"), "utf8").trim().split("\n")).size).toBe(Number(workers));
    return lastLine(stdout);
  };
  const alone = await run("1");
  expect(alone.violations).toBe(verdict === "fails" ? 1 : 0);
  expect(await run("3")).toEqual(alone);
});

test("worlds that disturb each other are searched by one process, and not blamed", async () => {
  const cwd = project();
  const source = module
    .replace("/* bug */", "taken--;")
    .replace("setUp() {", 'setUp() { mkdirSync("only-one");')
    .replace("participants:", 'close: () => setTimeout(5).then(() => rmdirSync("only-one")), participants:');
  const imports = 'import { mkdirSync, rmdirSync } from "node:fs"; import { setTimeout } from "node:timers/promises";';
  writeFileSync(join(cwd, "seats.ts"), imports + source);
  const args = ["check", "seats.ts", "--faults", "1", "--samples", "0", "--workers", "2"];
  expect(await skald(args, { cwd }).finished()).toMatchObject({ code: 0 });
});

const debits = `
import { randomUUID } from "node:crypto";
import { Pool } from "pg";
import { contract, implement, postgres, saga } from "skald-sagas";
import { defineCheck } from "skald-sagas/testing";
import { z } from "zod";

const bank = contract("bank", { debit: { input: z.object({}), output: z.object({}) } });

export const debits = defineCheck({
  saga: saga("pay", { version: 1, input: z.object({}) }).retryable("debit", bank.debit, () => ({})).returns(),
  cases: { one: { input: {} } },
  async setUp() {
    const schema = "check_" + randomUUID().slice(0, 8);
    const pool = new Pool({ connectionString: "URL", options: "-c search_path=" + schema });
    await pool.query("CREATE SCHEMA " + schema + "; CREATE TABLE account AS SELECT 10 AS cents");
    const run = async ({ tx }) => {
      const { rows } = await tx.query("SELECT cents FROM account /* bug */");
      await tx.query("UPDATE account SET cents = $1", [rows[0].cents - 1]);
      return {};
    };
    return {
      participants: [implement(bank, postgres(pool), { debit: { run } })],
      async invariants(outcomes) {
        const { rows } = await pool.query("SELECT cents FROM account");
        return rows[0].cents === 10 - outcomes.length ? [] : ["a debit is lost"];
      },
      close: () => pool.query("DROP SCHEMA " + schema + " CASCADE").then(() => pool.end()),
    };
  },
});`;

describePostgres("on PostgreSQL", () => {
  test("a lost update comes with a test that fails until the row is locked", async () => {
    const cwd = project();
    const source = debits.replace("URL", (await startPostgres()).url);
    writeFileSync(join(cwd, "debits.ts"), source);
    const { code, stdout } = await skald(["check", "debits.ts"], { cwd }).finished();
    expect([code, stdout]).toEqual([1, expect.stringContaining("overlap:\n  a debit is lost")]);

    writeFileSync(join(cwd, "pasted.test.ts"), /^import.*^\}, \w+\);$/ms.exec(stdout)[0]);
    expect(vitest(cwd)).toMatchObject({ status: 1, stderr: expect.stringContaining("a debit is lost") });
    writeFileSync(join(cwd, "debits.ts"), source.replace("/* bug */", "FOR UPDATE"));
    expect(vitest(cwd)).toMatchObject({ status: 0, stdout: expect.stringContaining("1 passed") });
  });
});
