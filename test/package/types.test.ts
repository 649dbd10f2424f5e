import { spawnSync } from "node:child_process";
import { cpSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { linkedProject } from "../support/index.js";

test("a saga's definition types its steps, signals, failures and output", () => {
  const cwd = linkedProject();
  cpSync(new URL("project/types.ts", import.meta.url), join(cwd, "types.mts"));
  const command = "npx tsc --noEmit --strict --skipLibCheck --module nodenext --types node types.mts";
  expect(spawnSync(command, { cwd, shell: true, encoding: "utf8" })).toMatchObject({ status: 0, stdout: "" });
});
