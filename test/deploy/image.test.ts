// No image is built here. These check what the Dockerfile and the manifest would put in one.
import { readFileSync } from "node:fs";
import semver from "semver";
import { expect, test } from "vitest";
import { projectRoot } from "../support/index.js";

const read = (name) => readFileSync(projectRoot + name, "utf8");
const { files, engines } = JSON.parse(read("package.json"));

test("the image holds every folder that the package does", () => {
  const lastStage = read("Dockerfile")
    .split(/^FROM /m)
    .at(-1);
  const copies = [...lastStage.matchAll(/^COPY (--from=\w+ )?(\S+) (\S+)$/gm)];
  expect(copies.map((copy) => copy[3])).toEqual(expect.arrayContaining(files));
  const admitted = read(".dockerignore").split("\n");
  for (const [, stage, source] of copies) if (!stage) expect(admitted).toContain(`!${source.split("/")[0]}`);
});

test("no Node without zlib.crc32 is admitted", () => {
  const versions = ["20.18.0", "20.19.0", "21.7.3", "22.0.0", "22.1.0", "22.2.0", "24.0.0"];
  expect(versions.filter((version) => semver.satisfies(version, engines.node))).toEqual([
    "20.19.0",
    "22.2.0",
    "24.0.0",
  ]);
});
