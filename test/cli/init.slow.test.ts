import { mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { expect, test } from "vitest";
import { Child } from "../../src/broker/child.js";
import { cleanUp, linkedProject, projectRoot, skald, tempDir } from "../support/index.js";

test("the new project type-checks, passes its tests and moves money", async () => {
  const cwd = linkedProject();
  expect((await skald(["init"], { cwd }).finished()).code).toBe(0);
  for (const script of ["typecheck", "test"]) {
    const npm = new Child("npm", ["run", script], { cwd });
    cleanUp(() => npm.kill());
    expect((await npm.exited).code, npm.stdout + npm.stderr).toBe(0);
  }
  const dev = skald(["dev", "src/app.ts", "--port", "0"], { cwd });
  await dev.printed("Ctrl-C");
  const [server] = /nats:\/\/[\d.:]+/.exec(dev.stdout);
  const transfer = (to) => {
    const input = JSON.stringify({ from: "checking", to, cents: 2500 });
    return skald(["start", "transfer", "-s", server, "--wait", "--input", input]).finished();
  };
  expect((await transfer("nowhere")).stdout).toContain("compensated: unknownAccount at deposit");
  expect((await transfer("savings")).stdout).toContain('completed {"leftCents":7500}');
});

test("the new project's check passes, and fails once the undo is broken", async () => {
  const cwd = linkedProject();
  await skald(["init"], { cwd }).finished();
  const check = () => skald(["check", "src/checks.ts", "--faults", "1", "--samples", "10"], { cwd }).finished();
  expect(await check()).toMatchObject({ code: 0 });
  const bank = join(cwd, "src/bank.ts");
  writeFileSync(bank, readFileSync(bank, "utf8").replace(/undo: .*/, "undo() {},"));
  expect(await check()).toMatchObject({ code: 1, stdout: expect.stringContaining("checking has 7500 and savings 0") });
});

test("it tells an existing project to install Skald only if that has not got it", async () => {
  const advice = async (cwd) => {
    writeFileSync(join(cwd, "package.json"), "{}");
    return (await skald(["init"], { cwd }).finished()).stdout;
  };
  expect(await advice(tempDir())).toMatch(/npm install '?skald-sagas@/);
  expect(await advice(linkedProject())).toContain("npm install 'libsql@");
});

test("it makes the folder, and depends on the copy of Skald that wrote it", async () => {
  const cwd = tempDir();
  const { stdout } = await skald(["init", "a/My Shop"], { cwd }).finished();
  expect(stdout).toContain("cd 'a/My Shop'");
  expect(readFileSync(join(cwd, "a/My Shop/.gitignore"), "utf8")).toContain(".skald");
  expect(JSON.parse(readFileSync(join(cwd, "a/My Shop/package.json"), "utf8"))).toMatchObject({
    name: "my-shop",
    dependencies: { "skald-sagas": `file:${resolve(projectRoot)}` },
  });
});

test("it keeps a project's own settings", async () => {
  const cwd = tempDir();
  writeFileSync(join(cwd, "package.json"), "{}");
  const { stdout } = await skald(["init", "--json"], { cwd }).finished();
  expect(JSON.parse(stdout)).toEqual({
    written: expect.arrayContaining([join("src", "app.ts")]),
    kept: ["package.json"],
  });
  expect(readFileSync(join(cwd, "package.json"), "utf8")).toBe("{}");
});

test("it writes nothing if a source file is in the way", async () => {
  const cwd = tempDir();
  mkdirSync(join(cwd, "src"));
  writeFileSync(join(cwd, "src/transfer.ts"), "mine");
  const { code, stderr } = await skald(["init"], { cwd }).finished();
  expect([code, stderr]).toEqual([4, expect.stringContaining("transfer.ts exists")]);
  expect(readdirSync(cwd, { recursive: true })).toHaveLength(2);
  expect(readFileSync(join(cwd, "src/transfer.ts"), "utf8")).toBe("mine");
});
